#include "models/seq2seq/alphabet.h"

#include "text/normalisation.h"

namespace seqsmith {
namespace {

// What Unicode does not decompose, or only for compatibility.
constexpr std::pair<char32_t, std::u32string_view> plain_forms[] = {
    {U'ß', U"ss"}, {U'æ', U"ae"}, {U'œ', U"oe"}, {U'ø', U"o"},  {U'ł', U"l"},  {U'đ', U"d"},   {U'ð', U"d"},
    {U'þ', U"th"}, {U'ı', U"i"},  {U'ħ', U"h"},  {U'ŋ', U"ng"}, {U'ĳ', U"ij"}, {U'ſ', U"s"},   {U'ς', U"σ"},
    {U'ş', U"ș"},  {U'ţ', U"ț"},  {U'ﬀ', U"ff"}, {U'ﬁ', U"fi"}, {U'ﬂ', U"fl"}, {U'ﬃ', U"ffi"}, {U'ﬄ', U"ffl"},
    {U'’', U"'"},  {U'‘', U"'"},  {U'ʼ', U"'"},  {U'´', U"'"},  {U'`', U"'"},  {U'“', U"\""},  {U'”', U"\""},
    {U'‐', U"-"},  {U'‑', U"-"},  {U'–', U"-"},  {U'—', U"-"}};

char32_t lower_of(char32_t code) { return char32_t(std::int32_t(code) + properties(code).to_lower); }
bool is_capital(char32_t code) { return lower_of(code) != code; }
bool is_small(char32_t code) { return properties(code).category == Category::Ll && code != U'ß'; }

// tasks/seq2seq/casing.py counts the same. A single capital is both in upper and in title case.
bool is_in(Case wanted, std::string_view line) {
  Index capitals = 0, small = 0;
  bool opens_with_capital = false;
  for (const Character own : Characters{line}) {
    opens_with_capital |= capitals + small == 0 && is_capital(own.code);
    capitals += is_capital(own.code);
    small += is_small(own.code);
  }
  const bool is_title = opens_with_capital && capitals == 1;
  const bool fits[] = {!capitals, !small, is_title, capitals && small && !is_title};
  return fits[int(wanted)];
}

}  // namespace

bool is_punctuation(char32_t code) {
  const Category category = properties(code).category;
  const bool is_spoken = std::u32string_view(U"%&@#§‰").find(code) != std::u32string_view::npos;
  return (Category::Pc <= category && category <= Category::Po && !is_spoken) || code == '`';
}

Alphabet::Alphabet(const Side& source, const Json& cases, bool copies, bool drops_marks)
    : copies_(copies), drops_marks_(drops_marks) {
  if (source.vocabulary.unit() == Unit::character) {
    for (const std::string& symbol : std::span(source.vocabulary.symbols()).subspan(1))
      letters_.push_back(character_at(symbol, 0).code);
    std::ranges::sort(letters_);
  }
  if (!cases.is_null() && !are_texts(cases)) throw Error(Fault::model, "its cases are malformed");
  for (const Json& name : cases.items())
    cases_.push_back(Case(Fields(Json::Object{{"cases", name}}, Fault::model)
                              .choice("cases", {"lower", "upper", "title", "mixed"})));
  const bool has_capitals = std::ranges::any_of(letters_, is_capital);
  if (cases.is_null() && has_capitals != std::ranges::any_of(letters_, is_small))
    cases_ = {has_capitals ? Case::upper : Case::lower};
}

std::string Alphabet::recased(std::string_view line) const {
  if (cases_.empty() || cases_[0] == Case::mixed ||
      std::ranges::any_of(cases_, [&](Case own) { return is_in(own, line); }))
    return std::string(line);
  // Turkish pairs I with ı, and İ with i.
  const bool is_turkish = knows(U'ı') || knows(U'İ');
  std::string changed;
  bool has_begun = false, is_in_word = false;
  for (const auto [code, start, end] : Characters{line}) {
    const char32_t small = code == U'İ' ? 'i' : code == 'I' && is_turkish ? U'ı' : lower_of(code);
    const char32_t capital = small == 'i' && is_turkish ? U'İ' : small == U'ı' ? 'I' : to_upper(small);
    // In title case, a later word keeps the capital that it has.
    const bool is_initial = !has_begun || (!is_in_word && is_capital(code));
    const bool raises = cases_[0] == Case::upper || (cases_[0] == Case::title && is_initial);
    const bool is_final = code == U'Σ' && is_in_word &&
                          (end == line.size() || !properties(character_at(line, end).code).is_letter());
    append(changed, raises && is_small(small) ? capital : is_final ? U'ς' : small);
    is_in_word = properties(code).is_letter() || properties(code).is_mark();
    has_begun |= is_small(small);
  }
  return changed;
}

std::optional<std::string> Alphabet::in_any_case(char32_t code) const {
  for (const char32_t form : {code, lower_of(code), to_upper(code)}) {
    if (!knows(form)) continue;
    std::string letter;
    append(letter, form);
    return letter;
  }
  return {};
}

std::optional<std::string> Alphabet::stand_in(char32_t code) const {
  if (auto letter = in_any_case(code)) return letter;
  if (0xff01 <= code && code <= 0xff5e) return stand_in(code - 0xfee0);  // full width
  const Properties& own = properties(code);
  if (own.is(Trait::space) && knows(' ')) return " ";
  for (const auto& [letter, form] : plain_forms) {
    if (letter != lower_of(code) || (copies_ && form.size() > 1)) continue;
    if (!std::ranges::all_of(form, [&](char32_t part) { return in_any_case(part).has_value(); })) continue;
    std::string spelt;
    for (const char32_t part : form) spelt += *in_any_case(is_capital(code) ? to_upper(part) : part);
    return spelt;
  }
  if (const Mapping* parts = find_decomposition(code)) {
    if (auto base = stand_in(parts->first)) return base;
  }
  const bool is_silent = own.is_mark() || own.category == Category::Cf ||
                         (drops_marks_ && (is_punctuation(code) || own.is(Trait::space)));
  return is_silent && !copies_ ? std::optional<std::string>("") : std::nullopt;
}

std::string Alphabet::read(const Side& source, std::string_view line,
                           std::vector<Stranger>& strangers) const {
  std::string text = recased(line);
  if (source.vocabulary.unit() == Unit::word) return text;  // unknown words are common
  if (source.vocabulary.unit() != Unit::character) {
    Symbols ids;
    source.encode(text, ids);
    if (!std::ranges::count(ids, Vocabulary::unknown)) return text;
    const std::vector<std::string> pieces = source.pieces(text);
    for (std::size_t position = 0; position < pieces.size(); ++position) {
      if (ids[position] == Vocabulary::unknown)
        strangers.push_back({std::string(strip(pieces[position])), {}, position});
    }
    return text;
  }
  if (source.decomposes) text = to_nfd(text);
  std::string known;
  for (std::size_t position = 0; const auto [code, start, end] : Characters{text}) {
    std::string letters = text.substr(start, end - start);
    if (!knows(code))
      letters = strangers.emplace_back(Stranger{letters, stand_in(code), position}).read_as.value_or(letters);
    known += letters;
    position += count_characters(letters);
  }
  if (!known.empty()) return known;
  for (std::size_t position = 0; Stranger& own : strangers) own = {own.symbol, {}, position++};
  return text;
}

}  // namespace seqsmith
