#include "text/unicode.h"

#include <algorithm>
#include <array>
#include <cstdio>
#include <utility>

namespace seqsmith {
namespace {

#include "text/unicode_tables.inc"

// A run is its first code point, and in the low bits its record.
constexpr int record_bits = 11, block_bits = 6;
constexpr char32_t indexed = 0x20000;

// The run in which each block of code points begins.
constexpr auto first_runs = [] {
  std::array<std::uint16_t, (indexed >> block_bits) + 1> firsts{};
  for (std::uint32_t block = 0, run = 0; block < firsts.size(); ++block) {
    while (runs[run + 1] >> record_bits <= block << block_bits) ++run;
    firsts[block] = std::uint16_t(run);
  }
  return firsts;
}();

constexpr const Properties& search(char32_t code) {
  const std::uint32_t* first = runs + first_runs[std::min(code, indexed) >> block_bits];
  const std::uint32_t* last =
      code < indexed ? runs + first_runs[(code >> block_bits) + 1] + 1 : std::end(runs);
  const std::uint32_t mask = (1 << record_bits) - 1;
  return records[std::upper_bound(first, last, code << record_bits | mask)[-1] & mask];
}

// What a valid character would take, of one that starts so.
std::size_t size_after(unsigned char lead) {
  return lead < 0xc2 || lead > 0xf4 ? 0 : 2 + (lead >= 0xe0) + (lead >= 0xf0);
}

bool is_whole(std::string_view bytes, Character character) {
  return character.code < 0x80 || character.end - character.start == size_after(bytes[character.start]);
}

Character strict_character_at(std::string_view bytes, std::size_t start) {
  return bytes[start] & 0x80 ? decode_long(bytes, start, false) : character_at(bytes, start);
}

}  // namespace

constinit const std::array<Properties, 256> latin_properties = [] {
  std::array<Properties, 256> table{};
  for (char32_t code = 0; code < table.size(); ++code) table[code] = search(code);
  return table;
}();

const Properties& search_properties(char32_t code) { return search(code); }

char32_t to_upper(char32_t code) {
  if (code < 0x80) return 'a' <= code && code <= 'z' ? code - 32 : code;
  if (code == U'ς') return U'Σ';
  if (properties(code).category != Category::Ll) return code;
  // Records are in the order of their first code points, so Å is found before the ångström sign.
  for (const Properties& record : records) {
    const auto capital = char32_t(std::int32_t(code) - record.to_lower);
    if (record.category == Category::Lu && record.to_lower && capital <= 0x10ffff &&
        properties(capital).to_lower == record.to_lower)
      return capital;
  }
  return code;
}

std::string_view Properties::category_name() const {
  constexpr std::string_view names = "LuLlLtLmLoMnMcMeNdNlNoPcPdPsPePiPfPoSmScSkSoZsZlZpCcCfCsCoCn";
  return names.substr(2 * std::size_t(category), 2);
}

std::string_view Properties::script() const { return scripts[script_number]; }

const Mapping* find_decomposition(char32_t code) {
  const Mapping* found = std::partition_point(std::begin(decompositions), std::end(decompositions),
                                              [&](const Mapping& own) { return own.whole < code; });
  return found != std::end(decompositions) && found->whole == code ? found : nullptr;
}

const Mapping* find_composition(char32_t first, char32_t second) {
  const Mapping* found = std::partition_point(
      std::begin(compositions), std::end(compositions),
      [&](const Mapping& own) { return std::pair(own.first, own.second) < std::pair(first, second); });
  return found != std::end(compositions) && found->first == first && found->second == second ? found
                                                                                             : nullptr;
}

// Where the bytes are not valid, it takes the longest start of a valid character, or else one byte.
Character decode_long(std::string_view text, std::size_t start, bool allows_surrogates) {
  const auto lead = static_cast<unsigned char>(text[start]);
  const std::size_t size = size_after(lead);
  if (!size) return {replacement, start, start + 1};
  // The second byte's range rules out overlong forms, and code points past U+10FFFF.
  unsigned least = lead == 0xe0 ? 0xa0 : lead == 0xf0 ? 0x90 : 0x80;
  unsigned most = lead == 0xf4 ? 0x8f : lead == 0xed && !allows_surrogates ? 0x9f : 0xbf;
  char32_t code = lead & 0x7f >> size;
  for (std::size_t place = start + 1; place < start + size; ++place, least = 0x80, most = 0xbf) {
    const unsigned byte = place < text.size() ? static_cast<unsigned char>(text[place]) : 0;
    if (byte < least || byte > most) return {replacement, start, place};
    code = code << 6 | (byte & 0x3f);
  }
  return {code, start, start + size};
}

Character character_before(std::string_view text, std::size_t end) {
  std::size_t start = end - 1;
  while (start > 0 && end - start < 4 && is_continuation(text[start])) --start;
  const Character found = character_at(text, start);
  return found.end == end ? found : Character{replacement, end - 1, end};
}

void append_long(std::string& text, char32_t code) {
  const int following = 1 + (code >= 0x800) + (code >= 0x10000);
  text += char(0xff80 >> following | code >> 6 * following);
  for (int left = following - 1; left >= 0; --left) text += char(0x80 | (code >> 6 * left & 0x3f));
}

bool is_ascii(std::string_view text) {
  unsigned char bits = 0;
  for (const char byte : text) bits |= static_cast<unsigned char>(byte);
  return bits < 0x80;
}

bool is_utf8(std::string_view bytes) {
  for (std::size_t start = 0; start < bytes.size();) {
    const Character character = strict_character_at(bytes, start);
    if (!is_whole(bytes, character)) return false;
    start = character.end;
  }
  return true;
}

std::size_t count_characters(std::string_view text) {
  return text.size() - std::size_t(std::count_if(text.begin(), text.end(), is_continuation));
}

std::string Utf8Decoder::add(std::string_view bytes, bool is_last) {
  std::string all = std::exchange(held_, {}).append(bytes), text;
  if (is_utf8(all)) return all;
  for (std::size_t start = 0; start < all.size();) {
    const Character character = strict_character_at(all, start);
    if (!is_last && character.end == all.size() && all.size() - start < size_after(all[start])) {
      held_ = all.substr(start);
    } else {
      append(text, character.code);
    }
    start = character.end;
  }
  return text;
}

std::string raw_bytes(std::string_view text) {
  if (text.find('\xed') == text.npos) return std::string(text);
  std::string bytes;
  for (const Character character : Characters{text}) {
    if (0xdc80 <= character.code && character.code <= 0xdcff) {
      bytes += char(character.code);
    } else {
      append(bytes, is_surrogate(character.code) ? replacement : character.code);
    }
  }
  return bytes;
}

std::string quote(std::string_view text) {
  const char mark = text.find('\'') != text.npos && text.find('"') == text.npos ? '"' : '\'';
  std::string shown(1, mark);
  for (int count = 0; const auto [code, start, end] : Characters{text}) {
    if (++count > 80) return shown + "...";
    if (code == char32_t(mark) || code == '\\') {
      shown += {'\\', char(code)};
    } else if (code == '\n' || code == '\r' || code == '\t') {
      shown += {'\\', code == '\n' ? 'n' : code == '\r' ? 'r' : 't'};
    } else if (code != ' ' && properties(code).category >= Category::Zs) {
      char escape[12];
      std::snprintf(escape, sizeof escape,
                    code < 0x100     ? "\\x%02x"
                    : code < 0x10000 ? "\\u%04x"
                                     : "\\U%08x",
                    unsigned(code));
      shown += escape;
    } else {
      append(shown, code);
    }
  }
  return shown + mark;
}

}  // namespace seqsmith
