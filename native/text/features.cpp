#include "text/features.h"

#include <algorithm>

#include "runtime/pause.h"
#include "text/normalisation.h"

namespace seqsmith {
namespace {

constexpr int form_slot = 0, kind_slot = 1, pair_slot = 2, first_prefix = 2;
constexpr int longest_shape = 40;
constexpr std::size_t longest_looked_for = 16;

// Such as Xxx for "London", or dd.dd for "1999.99".
std::string shape_of(std::string_view word) {
  std::string shape;
  char32_t before = 0;
  for (int count = 0, run = 0; const Character character : Characters{word}) {
    if (++count > longest_shape) break;
    char32_t kind = character.code;
    // clang-format off
    switch (properties(kind).category) {
      case Category::Mn: case Category::Mc: continue;
      case Category::Lu: case Category::Lt: kind = 'X'; break;
      case Category::Lo: case Category::Lm: kind = 'o'; break;
      case Category::Ll: kind = 'x'; break;
      case Category::Nd: kind = 'd'; break;
      case Category::So: kind = '*'; break;
      default: break;
    }
    // clang-format on
    run = kind == before ? run + 1 : 1;
    if (run <= 2) append(shape, before = kind);
  }
  return shape;
}

std::string kind_of(std::string_view character, bool is_spaced) {
  const Properties& own = properties(character.empty() ? 0 : character_at(character, 0).code);
  return sentence(is_spaced ? " " : "", own.category_name(), own.script(), own.is(Trait::numeric) ? "#" : "");
}

}  // namespace

Features::Features(Fields stored)
    : by_word_(stored.choice("unit", {"char", "word"})),
      spacing_(stored.truth("spacing")),
      prefixes_(stored.whole("prefixes", 0, longest_affix, 3)),
      suffixes_(stored.whole("suffixes", 0, longest_affix, 4)) {
  const Json::Array& names = stored.texts("names");
  names_ = std::ssize(names);
  StringMap slot_named;
  for (Index slot = 0; slot < slots(); ++slot) slot_named[slot_name(slot)] = std::int32_t(slot);
  for (auto row = std::int32_t(slots()); const Json& name : names) {
    const std::size_t start = name.text().find(':') + 1;
    const std::string_view value = name.text().substr(start);
    const std::int32_t slot = slot_named.find(name.text().substr(0, start));
    if (slot != StringMap::missing) rows_[std::size_t(slot)][value] = row;
    if (slot == form_slot && !value.empty() && properties(character_at(value, 0).code).is(Trait::unspaced))
      longest_unspaced_ = std::clamp(count_clusters(value), longest_unspaced_, longest_looked_for);
    ++row;
  }
  if (!stored.has("vector_words")) return;
  for (const Json& word : stored.texts("vector_words"))
    vector_rows_[word.text()] = std::int32_t(++vector_words_);
}

std::string Features::slot_name(Index slot) const {
  if (slot < first_prefix) return slot == form_slot ? "w:" : "k:";
  if (!by_word_) return "b:";
  const Index length = slot - first_prefix + 1;
  return length <= prefixes_ ? sentence("p", length, ":") : sentence("s", length - prefixes_, ":");
}

// Calls visit(slot, value), and returns the token's form.
template <class Visit>
std::string Features::describe(const Token& token, Visit visit) const {
  const std::string composed = to_nfc(token.text);
  std::string lower = to_lower(composed);
  const std::string_view form = lower;
  visit(form_slot, form);
  visit(kind_slot, by_word_ ? shape_of(composed) : kind_of(composed, spacing_ && token.is_spaced));
  if (!by_word_) return lower;
  const auto first_suffix = std::size_t(first_prefix + prefixes_);
  // An affix that is the whole word would only repeat it.
  for (std::size_t slot = first_prefix, end = 0; slot < first_suffix; ++slot) {
    if (end < form.size()) end = character_at(form, end).end;
    visit(int(slot), form.substr(0, end < form.size() ? end : 0));
  }
  for (std::size_t slot = first_suffix, start = form.size(); slot < std::size_t(slots()); ++slot) {
    if (start > 0) start = character_before(form, start).start;
    visit(int(slot), form.substr(start > 0 ? start : form.size()));
  }
  return lower;
}

std::vector<std::string> Features::names_of(const Token& token) const {
  std::vector<std::string> names;
  describe(token,
           [&](int slot, std::string_view value) { names.push_back(sentence(slot_name(slot), value)); });
  return names;
}

std::string Features::look_up(const Token& token, std::int32_t* row) const {
  std::string form = describe(token, [&](int slot, std::string_view value) {
    row[slot] = rows_[std::size_t(slot)].find(value, slot);
  });
  if (vector_words_)
    row[slots()] = vector_rows_.find(to_nfc(as_character(token.text).text), vector_rows_.find(form, 0));
  return form;
}

std::vector<std::int32_t> Features::encode(const Tokens& tokens) const {
  const auto width = std::size_t(columns());
  std::vector<std::int32_t> ids(tokens.all.size() * width);
  StringMap firsts;  // where each word came first
  tokens.for_each_text([&](std::size_t, std::size_t place, std::span<const Token> text) {
    std::string before;
    for (const Token& token : text) {
      if (place % 1024 == 1023) Pauses::offer();
      std::int32_t* row = &ids[place * width];
      if (!by_word_) {
        std::string form = look_up(token, row);
        if (&token != &text.front())
          (row - width)[pair_slot] = rows_[pair_slot].find(before += form, pair_slot);
        if (&token == &text.back()) row[pair_slot] = rows_[pair_slot].find(form, pair_slot);
        before = std::move(form);
      } else if (std::int32_t& first = firsts[token.text]; first == StringMap::missing) {
        first = std::int32_t(place);
        look_up(token, row);
      } else {
        std::copy_n(&ids[std::size_t(first) * width], width, row);
      }
      ++place;
    }
  });
  return ids;
}

}  // namespace seqsmith
