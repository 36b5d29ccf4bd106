#include "models/seq2seq/side.h"

#include <algorithm>

#include "text/normalisation.h"
#include "text/tokens.h"

namespace seqsmith {
namespace {

std::string concatenated(const std::vector<std::string>& pieces) {
  std::string text;
  for (const std::string& piece : pieces) text += piece;
  return text;
}

std::string as_output(std::string text) {
  std::ranges::replace(text, '\r', ' ');
  return to_nfc(strip(text));
}

}  // namespace

Side::Side(const Json& stored)
    : vocabulary(stored), decomposes(Fields(stored, Fault::model).truth("decompose")) {
  if (vocabulary.newline() < 0 || vocabulary.unit() == Unit::byte)
    throw Error(Fault::model, "one of its vocabularies lacks an end symbol, or is of the wrong kind");
}

std::string Side::prepared(std::string_view line, Unit unit, bool decomposes) {
  const std::string parts = decomposes ? to_nfd(line) : std::string(line);
  // With a space before it, a first word is the same symbol as anywhere else.
  if (unit != Unit::symbols)
    return sentence(unit == Unit::character || parts.empty() ? "" : " ", parts, "\n");
  std::vector<Token> runs;
  split_at_spaces(parts, runs);
  std::string text;
  for (const Token& run : runs) text.append(" ").append(run.text);
  return text + '\n';
}

void Side::encode(std::string_view line, Symbols& ids, Unseen* unseen) const {
  Unseen spaced;
  vocabulary.encode(prepared(line, vocabulary.unit(), decomposes), ids, unseen ? &spaced : nullptr);
  for (const std::string& symbol : spaced.symbols()) unseen->add(is_blank(symbol) ? symbol : strip(symbol));
}

std::vector<std::string> Side::pieces(std::string_view line) const {
  std::string text = prepared(line, vocabulary.unit(), decomposes);
  text.pop_back();
  if (vocabulary.unit() != Unit::subword) return vocabulary.split(text);
  Symbols ids;
  vocabulary.encode(text, ids);
  return spell(ids);
}

std::vector<std::string> Side::spell(std::span<const std::int32_t> ids) const {
  std::vector<std::string> pieces;
  Utf8Decoder decoder;
  for (const std::int32_t id : ids) {
    if (vocabulary.unit() == Unit::subword) {
      pieces.push_back(decoder.add(vocabulary.spellings()[std::size_t(id)], false));
    } else {
      const bool is_spaced = id == Vocabulary::unknown && vocabulary.unit() != Unit::character;
      pieces.push_back((is_spaced ? " " : "") + vocabulary.symbols()[std::size_t(id)]);
    }
  }
  return pieces;
}

std::string Side::decode(std::span<const std::int32_t> ids) const {
  return as_output(vocabulary.unit() == Unit::subword ? vocabulary.decode(ids) : concatenated(spell(ids)));
}

Alignment::Alignment(const Side* source_side, std::string_view line, const Side& target_side,
                     std::span<const std::int32_t> ids, Attention weights)
    : target(target_side.spell(ids)), attention(std::move(weights)) {
  if (source_side) source = source_side->pieces(line);
  source.resize(std::min<std::size_t>(source.size(), Side::most_symbols));
  for (const std::vector<float>& row : attention) {
    // The source's end draws much attention, and stands for no symbol.
    const auto read = std::span(row).first(source.empty() ? row.size() : std::min(source.size(), row.size()));
    links.push_back(std::size_t(std::ranges::max_element(read) - read.begin()));
  }
}

std::string Alignment::copy_unknown(std::span<const std::int32_t> ids) {
  const std::string text = concatenated(source);
  const std::vector<std::string_view> words = split_pieces(Unit::word, text);
  std::vector<std::size_t> starts{0};
  for (const std::string& piece : source) starts.push_back(starts.back() + piece.size());
  for (std::size_t step = 0; step < ids.size() && !words.empty(); ++step) {
    if (ids[step] != Vocabulary::unknown) continue;
    // Spaces, and the first bytes of a character, belong to the word that follows.
    const char* letter = strip_start(std::string_view(text).substr(starts[links[step]])).data();
    const auto after =
        std::ranges::partition_point(words, [&](std::string_view word) { return word.data() <= letter; });
    target[step] = sentence(" ", strip(after[-1]));
  }
  return output();
}

std::string Alignment::output() const { return as_output(concatenated(target)); }

Json Alignment::to_json() const {
  Json::Array rows;
  for (const std::vector<float>& row : attention) rows.push_back(Json::array_of(row));
  return Json::Object{{"source", Json::array_of(source)},
                      {"target", Json::array_of(target)},
                      {"attention", std::move(rows)},
                      {"links", Json::array_of(links)}};
}

}  // namespace seqsmith
