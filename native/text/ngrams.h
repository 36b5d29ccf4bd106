// The hashed n-grams of a text's words and of a word's characters, in any letter case. See docs/formats.md.
#pragma once

#include "text/tokens.h"

namespace seqsmith {

using Key = std::uint32_t;

// Numbers by key.
class KeyMap {
 public:
  static constexpr std::int32_t missing = StringMap::missing;

  std::int32_t find(Key key) const { return numbers_.find(bytes_of(key)); }
  std::int32_t& operator[](Key key) { return numbers_[bytes_of(key)]; }
  std::size_t size() const { return numbers_.size(); }

 private:
  static std::string_view bytes_of(const Key& key) {
    return {reinterpret_cast<const char*>(&key), sizeof key};
  }

  StringMap numbers_;
};

struct Ngram {
  enum class Kind : std::uint8_t { word, bigram, pair, characters };

  Key key;
  Kind kind;
  std::uint32_t token;  // a word's place in its text
};

Key word_key(std::string_view word);
bool is_word(std::string_view token);  // rather than a mark

// The distinct words, bigrams with the text's two ends, and pairs of stems in any order and at any distance.
void find_ngrams(std::span<const Token> text, std::vector<Ngram>& found);
// The distinct runs of `shortest` to 5 characters in the word, with a space before and after it.
void find_character_ngrams(std::string_view word, int shortest, std::vector<Key>& found);

}  // namespace seqsmith
