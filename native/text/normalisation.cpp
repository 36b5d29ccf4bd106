#include "text/normalisation.h"

#include <algorithm>
#include <vector>

namespace seqsmith {
namespace {

// A Hangul syllable is numbered by its leading consonant, its vowel, and its trailing consonant if any.
constexpr char32_t first_syllable = 0xac00, first_lead = 0x1100, first_vowel = 0x1161, no_trail = 0x11a7;
constexpr char32_t leads = 19, vowels = 21, trails = 28, syllables = leads * vowels * trails;

struct Part {
  char32_t code;
  int combining_class;
};

void decompose(char32_t code, std::vector<Part>& parts) {
  const Properties& own = properties(code);
  if (const char32_t number = code - first_syllable; number < syllables) {
    parts.push_back({first_lead + number / (vowels * trails), 0});
    parts.push_back({first_vowel + number / trails % vowels, 0});
    if (number % trails) parts.push_back({no_trail + number % trails, 0});
  } else if (own.is(Trait::changes_in_nfd)) {
    const Mapping& mapping = *find_decomposition(code);
    decompose(mapping.first, parts);
    if (mapping.second) decompose(mapping.second, parts);
  } else {
    parts.push_back({code, own.combining_class});
  }
}

// 0 if they make no character.
char32_t combined(char32_t first, char32_t second) {
  if (first - first_lead < leads && second - first_vowel < vowels)
    return first_syllable + ((first - first_lead) * vowels + second - first_vowel) * trails;
  if (const char32_t number = first - first_syllable; number < syllables && number % trails == 0)
    return second - no_trail - 1 < trails - 1 ? first + second - no_trail : 0;
  const Mapping* mapping = find_composition(first, second);
  return mapping ? mapping->whole : 0;
}

void put_marks_in_order(std::vector<Part>& parts) {
  auto is_starter = [](Part part) { return part.combining_class == 0; };
  auto comes_first = [](Part a, Part b) { return a.combining_class < b.combining_class; };
  for (auto first = parts.begin(); first != parts.end();) {
    first = std::find_if_not(first, parts.end(), is_starter);
    const auto last = std::find_if(first, parts.end(), is_starter);
    if (last - first > 1) std::stable_sort(first, last, comes_first);
    first = last;
  }
}

void compose(std::vector<Part>& parts) {
  Part* starter = nullptr;
  Part* next = parts.data();
  for (const Part part : parts) {
    const bool is_reached =
        starter && (starter == next - 1 || next[-1].combining_class < part.combining_class);
    if (const char32_t whole = is_reached ? combined(starter->code, part.code) : 0) {
      starter->code = whole;
      continue;
    }
    if (part.combining_class == 0) starter = next;
    *next++ = part;
  }
  parts.resize(std::size_t(next - parts.data()));
}

// Only the stretches that may change are taken apart. Each begins at a character that nothing before it
// joins.
std::string in_form(std::string_view text, bool composes) {
  if (is_ascii(text)) return std::string(text);
  std::string result;
  std::vector<Part> parts;
  std::size_t done = 0, stretch = 0;
  bool may_change = false;
  auto end_stretch = [&](std::size_t end) {
    if (may_change) {
      parts.clear();
      for (const Character own : Characters{text.substr(0, end), stretch}) decompose(own.code, parts);
      put_marks_in_order(parts);
      if (composes) compose(parts);
      result += text.substr(done, stretch - done);
      for (const Part part : parts) append(result, part.code);
      done = end;
    }
    stretch = end;
    may_change = false;
  };
  for (int before = 0; const Character character : Characters{text}) {
    const Properties& own = properties(character.code);
    const bool is_unsettled = own.is(composes ? Trait::may_change_in_nfc : Trait::changes_in_nfd);
    if (own.combining_class == 0 && !is_unsettled) end_stretch(character.start);
    may_change |= is_unsettled || (own.combining_class && own.combining_class < before);
    before = own.combining_class;
  }
  end_stretch(text.size());
  return result.append(text.substr(done));
}

bool is_cased_from(std::string_view text, std::size_t start) {
  for (const Character character : Characters{text, start}) {
    const Properties& own = properties(character.code);
    if (!own.is(Trait::case_ignorable)) return own.is(Trait::cased);
  }
  return false;
}

}  // namespace

std::string to_nfc(std::string_view text) { return in_form(text, true); }
std::string to_nfd(std::string_view text) { return in_form(text, false); }

std::string to_lower(std::string_view text) {
  if (is_ascii(text)) {
    std::string lower(text);
    for (char& byte : lower) byte = char(byte + latin_properties[std::size_t(byte)].to_lower);
    return lower;
  }
  std::string lower;
  for (bool follows_cased = false; const auto [code, start, end] : Characters{text}) {
    const Properties& own = properties(code);
    const bool is_final_sigma = code == U'\u03a3' && follows_cased && !is_cased_from(text, end);
    append(lower, is_final_sigma ? U'\u03c2' : char32_t(code + own.to_lower));
    if (code == U'\u0130') append(lower, U'\u0307');  // İ keeps its dot
    if (!own.is(Trait::case_ignorable)) follows_cased = own.is(Trait::cased);
  }
  return lower;
}

std::string without_byte_order_marks(std::string_view text) {
  constexpr std::string_view mark = "\xef\xbb\xbf";
  std::string kept;
  for (std::size_t found; (found = text.find(mark)) != text.npos; text.remove_prefix(found + mark.size()))
    kept += text.substr(0, found);
  return kept.append(text);
}

std::string normalise(std::string_view text) {
  std::string plain = without_byte_order_marks(text);
  if (plain.find('\r') != plain.npos) {
    std::size_t size = 0;
    for (const char byte : plain) {
      while (byte == '\n' && size && plain[size - 1] == '\r') --size;
      plain[size++] = byte;
    }
    plain.resize(size);
  }
  return is_ascii(plain) ? plain : to_nfc(plain);
}

std::string one_line(std::string_view text) {
  std::string normal = normalise(text), line;
  normal.resize(normal.find_last_not_of('\0') + 1);
  for (bool was_break = false; const char byte : strip(normal)) {
    const bool is_break = byte == '\r' || byte == '\n';
    if (!is_break || !was_break) line += is_break ? ' ' : byte;
    was_break = is_break;
  }
  return line;
}

std::string_view strip_start(std::string_view text) {
  for (const Character character : Characters{text}) {
    if (!properties(character.code).is(Trait::space)) return text.substr(character.start);
  }
  return text.substr(text.size());
}

std::string_view strip_end(std::string_view text) {
  while (!text.empty()) {
    const Character last = character_before(text, text.size());
    if (!properties(last.code).is(Trait::space)) break;
    text = text.substr(0, last.start);
  }
  return text;
}

}  // namespace seqsmith
