#include "text/vocabulary.h"

#include <algorithm>

#include "io/encodings.h"
#include "text/unicode.h"

namespace seqsmith {
namespace {

constexpr std::size_t unseen_named = 20;

std::string byte_symbol(unsigned char value) {
  constexpr std::string_view digits = "0123456789ABCDEF";
  return value < 0x80 ? std::string(1, char(value))
                      : std::string{'<', '0', 'x', digits[value >> 4], digits[value & 15], '>'};
}

bool is_space(char32_t code) { return properties(code).is(Trait::space); }
bool is_mark(char32_t code) { return properties(code).is_mark() || code == 0x200c || code == 0x200d; }
bool is_apostrophe(char32_t code) { return code == '\'' || code == U'\u2019'; }

// Digits count, and Han characters do not: each is a word.
bool is_letter(char32_t code) {
  const bool is_han = code == 0x3005 || code == 0x3007 || (0x3400 <= code && code <= 0x4dbf) ||
                      (0x4e00 <= code && code <= 0x9fff) || (0xf900 <= code && code <= 0xfaff) ||
                      (0x20000 <= code && code <= 0x3ffff);
  const Properties& own = properties(code);
  return (own.is_letter() || own.is(Trait::numeric)) && !is_han;
}

std::size_t end_of_piece(Unit unit, std::string_view text, std::size_t start) {
  auto at = [&](std::size_t place) {
    return place < text.size() ? character_at(text, place) : Character{' ', place, place};
  };
  Character first = at(start);
  if (unit == Unit::character) return first.end;
  if (first.code == ' ' && !is_space(at(first.end).code)) first = at(first.end);
  if (is_space(first.code)) return first.end;
  const bool is_word = is_letter(first.code);
  auto goes_on = [&](Character next) {
    if (unit == Unit::symbols) return !is_space(next.code);
    const bool joins =
        is_word && (is_letter(next.code) || (is_apostrophe(next.code) && is_letter(at(next.end).code)));
    return joins || is_mark(next.code);
  };
  Character next = at(first.end);
  while (goes_on(next)) next = at(next.end);
  return next.start;
}

template <class Visit>
void for_each_piece(Unit unit, std::string_view text, Visit visit) {
  for (std::size_t start = 0, end; start < text.size(); start = end) {
    end = end_of_piece(unit, text, start);
    visit(text.substr(start, end - start));
  }
}

void require(bool condition, const char* fault) {
  if (!condition) throw std::invalid_argument(fault);
}

}  // namespace

Unit unit_in(Fields& stored) {
  return Unit(stored.choice("unit", {"char", "byte", "word", "symbols", "subword"}));
}

std::vector<std::string_view> split_pieces(Unit unit, std::string_view text) {
  std::vector<std::string_view> pieces;
  for_each_piece(unit, text, [&](std::string_view piece) { pieces.push_back(piece); });
  return pieces;
}

void Unseen::add(std::string_view symbol) {
  if (std::exchange(seen_[symbol], 0) == StringMap::missing) symbols_.emplace_back(symbol);
}

std::string Unseen::named() const {
  std::string text = "the model has never seen ";
  for (std::size_t i = 0; i < std::min(symbols_.size(), unseen_named); ++i)
    text += sentence(i ? ", " : "", quote(symbols_[i]));
  return symbols_.size() > unseen_named ? sentence(text, " and ", symbols_.size() - unseen_named, " more")
                                        : text;
}

Vocabulary::Vocabulary(const Json& stored)
    : unit_name_(stored["unit"]), symbols_{"<unk>"}, spellings_{"\xef\xbf\xbd"} {
  auto damaged = [](std::string_view cause) {
    return Error(Fault::model, sentence("the model's vocabulary is damaged: ", cause,
                                        ". Copy the model again, or train it again"));
  };
  try {
    read({stored, Fault::model});
  } catch (const std::invalid_argument& error) {
    throw damaged(error.what());
  } catch (const Error&) {
    throw damaged("it needs a known unit, and a list of symbols or a subword model");
  }
  const auto found = std::find(symbols_.begin(), symbols_.end(), "\n");
  if (found != symbols_.end()) newline_ = std::int32_t(found - symbols_.begin());
}

void Vocabulary::read(Fields stored) {
  unit_ = unit_in(stored);
  if (unit_ != Unit::subword) {
    for (const Json& symbol : stored.texts("symbols")) add(symbol.text());
    return require(size() > 1, "it has no symbols");
  }
  const std::optional<std::string> model = from_base64(stored.any("model").text());
  require(model.has_value(), "the subword model is not in Base64");
  for (const Subwords::Piece& piece : std::span(subwords_.emplace(*model).pieces()).subspan(1)) {
    symbols_.push_back(piece.symbol);
    spellings_.push_back(piece.spelling);
  }
}

void Vocabulary::add(std::string_view symbol) {
  const auto id = std::int32_t(size());
  require(is_utf8(symbol), "a symbol holds a lone surrogate");
  require(!symbol.empty() && (symbol == "\n" || symbol.find('\n') == symbol.npos),
          "a symbol is empty or spans lines");
  require(std::exchange(by_text_[symbol], id) == StringMap::missing, "a symbol is listed twice");
  symbols_.emplace_back(symbol);
  spellings_.emplace_back(symbol);
  if (unit_ != Unit::character && unit_ != Unit::byte) return;
  char32_t code = 0;
  if (unit_ == Unit::character) {
    require(count_characters(symbol) == 1, "a symbol is not one character");
    code = character_at(symbol, 0).code;
  } else {
    while (code < 256 && byte_symbol(static_cast<unsigned char>(code)) != symbol) ++code;
    require(code < 256, "a symbol is not a byte");
    spellings_.back().assign(1, char(code));
  }
  by_code_.resize(std::max<std::size_t>({by_code_.size(), code + 1, 256}));
  by_code_[code] = id;
}

void Vocabulary::encode(std::string_view text, Symbols& ids, Unseen* unseen) const {
  auto add_id = [&](std::int32_t id, auto symbol) {
    ids.push_back(id);
    if (id == unknown && unseen) unseen->add(symbol());
  };
  if (unit_ == Unit::byte) {
    for (const unsigned char byte : raw_bytes(text))
      add_id(by_code_[byte], [&] { return byte_symbol(byte); });
  } else if (unit_ == Unit::character) {
    for (const Character own : Characters{text})
      add_id(own.code < by_code_.size() ? by_code_[own.code] : unknown,
             [&] { return text.substr(own.start, own.end - own.start); });
  } else if (unit_ == Unit::subword) {
    std::size_t start = 0;
    for (const Character own : Characters{text}) {
      if (!is_surrogate(own.code)) continue;
      subwords_->encode(text.substr(start, own.start - start), ids);
      add_id(unknown, [&] { return text.substr(own.start, own.end - own.start); });
      start = own.end;
    }
    subwords_->encode(text.substr(start), ids);
  } else {
    for_each_piece(unit_, text, [&](std::string_view piece) {
      add_id(by_text_.find(piece, unknown), [&] { return piece; });
    });
  }
}

std::vector<std::string> Vocabulary::split(std::string_view text) const {
  std::vector<std::string> pieces;
  if (unit_ == Unit::byte) {
    for (const unsigned char byte : raw_bytes(text)) pieces.push_back(byte_symbol(byte));
  } else if (unit_ == Unit::subword) {
    Symbols ids;
    encode(text, ids);
    for (const std::int32_t id : ids) pieces.push_back(symbols_[std::size_t(id)]);
  } else {
    for_each_piece(unit_, text, [&](std::string_view piece) { pieces.emplace_back(piece); });
  }
  return pieces;
}

std::string Vocabulary::spell(std::span<const std::int32_t> ids) const {
  std::string bytes;
  for (const std::int32_t id : ids) bytes += spellings_[std::size_t(id)];
  return bytes;
}

std::string Vocabulary::decode(std::span<const std::int32_t> ids) const {
  return Utf8Decoder().add(spell(ids), true);
}

}  // namespace seqsmith
