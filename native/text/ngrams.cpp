#include "text/ngrams.h"

#include <algorithm>

#include "runtime/pause.h"
#include "text/normalisation.h"

namespace seqsmith {
namespace {

using Kind = Ngram::Kind;
using Hash = std::uint64_t;

// Only a text's first stems are paired, since their pairs grow with the square.
constexpr std::size_t stem_length = 4, most_stems = 24;
constexpr std::size_t longest_run = 5, longest_word = 256;

// FNV-1a, over code points.
constexpr Hash empty = 0xcbf29ce484222325;
Hash extended(Hash hash, char32_t code) { return (hash ^ code) * 0x100000001b3; }

Key key_of(Kind kind, Hash first, Hash second = 0) {
  Hash hash = (first * 0x9e3779b97f4a7c15 + second) * 4 + Hash(kind);
  hash = (hash ^ hash >> 32) * 0xbf58476d1ce4e5b9;
  return Key(hash >> 32);
}

void for_each_folded(std::string_view word, auto visit) {
  if (is_ascii(word)) {
    for (const char letter : word) visit(char32_t('A' <= letter && letter <= 'Z' ? letter + 32 : letter));
  } else {
    const std::string form = folded(word);
    for (const Character character : Characters{form}) visit(character.code);
  }
}

struct Hashes {
  explicit Hashes(std::string_view word) {
    for_each_folded(word, [&, count = std::size_t(0)](char32_t code) mutable {
      whole = extended(whole, code);
      if (++count <= stem_length) stem = whole;
    });
  }
  Hash whole = empty, stem = empty;
};

}  // namespace

Key word_key(std::string_view word) { return key_of(Kind::word, Hashes(word).whole); }

bool is_word(std::string_view token) { return properties(character_at(token, 0).code).is(Trait::word); }

void find_ngrams(std::span<const Token> text, std::vector<Ngram>& found) {
  found.clear();
  if (text.empty()) return;
  Hash stems[most_stems], before = empty;
  std::size_t count = 0;
  for (std::uint32_t place = 0; const Token& token : text) {
    if (place % 4096 == 4095) Pauses::offer();
    const Hashes own(token.text);
    found.push_back({key_of(Kind::word, own.whole), Kind::word, place++});
    found.push_back({key_of(Kind::bigram, std::exchange(before, own.whole), own.whole), Kind::bigram, 0});
    if (count < most_stems && is_word(token.text) &&
        std::find(stems, stems + count, own.stem) == stems + count)
      stems[count++] = own.stem;
  }
  found.push_back({key_of(Kind::bigram, before, empty), Kind::bigram, 0});
  std::ranges::sort(found, {}, [](const Ngram& own) { return Hash(own.key) << 32 | own.token; });
  auto are_equal = [](const Ngram& a, const Ngram& b) { return a.key == b.key; };
  found.erase(std::unique(found.begin(), found.end(), are_equal), found.end());
  for (std::size_t second = 1; second < count; ++second) {
    for (std::size_t first = 0; first < second; ++first) {
      const auto [low, high] = std::minmax(stems[first], stems[second]);
      found.push_back({key_of(Kind::pair, low, high), Kind::pair, 0});
    }
  }
}

void find_character_ngrams(std::string_view word, int shortest, std::vector<Key>& found) {
  char32_t codes[longest_word + 2] = {' '};
  std::size_t size = 1;
  for_each_folded(word, [&](char32_t code) {
    if (size <= longest_word) codes[size++] = code;
  });
  codes[size++] = ' ';
  found.clear();
  for (std::size_t start = 0; start < size; ++start) {
    Hash hash = empty;
    for (std::size_t end = start; end < std::min(size, start + longest_run);) {
      hash = extended(hash, codes[end++]);
      if (end - start >= std::size_t(shortest)) found.push_back(key_of(Kind::characters, hash));
    }
  }
  std::ranges::sort(found);
  found.erase(std::unique(found.begin(), found.end()), found.end());
}

}  // namespace seqsmith
