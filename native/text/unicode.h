// UTF-8, and the properties of code points. The tables are the core's own, so that every platform and every
// Python gives a model the same features.
//
// Text is UTF-8 in which a lone surrogate may stand, as three bytes: Python and JavaScript have such strings.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

namespace seqsmith {

// clang-format off
enum class Category : std::uint8_t {
  Lu, Ll, Lt, Lm, Lo, Mn, Mc, Me, Nd, Nl, No, Pc, Pd, Ps, Pe, Pi, Pf, Po, Sm, Sc, Sk, So, Zs, Zl, Zp, Cc, Cf, Cs,
  Co, Cn
};
// clang-format on

// Grapheme_Cluster_Break
enum class Break : std::uint8_t { other, control, extend, zwj, regional, prepend, spacing, L, V, T, LV, LVT };

enum class Trait {
  space,
  numeric,
  cased,
  case_ignorable,
  changes_in_nfd,
  may_change_in_nfc,
  word,      // \w of Unicode's regular expressions
  unspaced,  // of a script that is written without spaces
  pictographic,
  conjunct_consonant,
  conjunct_linker,
  conjunct_extend,
};

struct Properties {
  Category category;
  Break cluster_break;
  std::uint8_t combining_class;
  std::uint16_t script_number, traits;
  std::int32_t to_lower;  // is added to the code point

  bool is(Trait trait) const { return traits >> int(trait) & 1; }
  bool is_letter() const { return category <= Category::Lo; }
  bool is_mark() const { return Category::Mn <= category && category <= Category::Me; }
  std::string_view category_name() const;
  std::string_view script() const;  // the first word of a letter's name
};

extern const std::array<Properties, 256> latin_properties;
const Properties& search_properties(char32_t code);

inline const Properties& properties(char32_t code) {
  return code < 256 ? latin_properties[code] : search_properties(code);
}

// The capital whose lower case this is, or else the same.
char32_t to_upper(char32_t code);

struct Mapping {
  char32_t whole, first, second;  // `second` may be 0
};
// One step of canonical decomposition, or null. Neither function knows Hangul.
const Mapping* find_decomposition(char32_t code);
const Mapping* find_composition(char32_t first, char32_t second);

inline constexpr char32_t replacement = 0xfffd;
constexpr bool is_surrogate(char32_t code) { return 0xd800 <= code && code < 0xe000; }
constexpr bool is_continuation(char byte) { return (byte & 0xc0) == 0x80; }

struct Character {
  char32_t code;  // `replacement` where the bytes are not valid
  std::size_t start, end;
};

Character decode_long(std::string_view text, std::size_t start, bool allows_surrogates);

inline Character character_at(std::string_view text, std::size_t start) {
  const auto lead = static_cast<unsigned char>(text[start]);
  return lead < 0x80 ? Character{lead, start, start + 1} : decode_long(text, start, true);
}
Character character_before(std::string_view text, std::size_t end);

// for (const Character character : Characters{text})
struct Characters {
  std::string_view text;
  std::size_t start = 0;
  Character current = {};

  Characters begin() const { return ++Characters{text, 0, {0, 0, start}}; }
  std::nullptr_t end() const { return nullptr; }
  bool operator!=(std::nullptr_t) const { return start < text.size(); }
  Character operator*() const { return current; }
  Characters& operator++() {
    if ((start = current.end) < text.size()) current = character_at(text, start);
    return *this;
  }
};

void append_long(std::string& text, char32_t code);
inline void append(std::string& text, char32_t code) {
  code < 0x80 ? text.push_back(char(code)) : append_long(text, code);
}

bool is_ascii(std::string_view text);
bool is_utf8(std::string_view bytes);  // with no surrogate
std::size_t count_characters(std::string_view text);

// Makes text of bytes that arrive in parts. It holds a character back until it is whole.
class Utf8Decoder {
 public:
  std::string add(std::string_view bytes, bool is_last);

 private:
  std::string held_;
};

// U+DC80 to U+DCFF become the bytes that Python escapes so, and other surrogates `replacement`.
std::string raw_bytes(std::string_view text);

// For messages: in quotes, with what cannot be printed spelt out, and cut after 80 characters.
std::string quote(std::string_view text);

}  // namespace seqsmith
