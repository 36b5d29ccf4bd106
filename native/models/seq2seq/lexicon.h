// Entries that are answered exactly. They stay compressed in memory; docs/formats.md has the layout.
#pragma once

#include "io/varint.h"
#include "models/seq2seq/alphabet.h"

namespace seqsmith {

class Lexicon {
 public:
  struct Entry {
    std::string word;
    std::string condition;  // its ids, with spaces between; empty if it holds for all
    std::string output;
    double weight = 1;  // among the word's variants
  };

  // Throws Error if they are damaged.
  explicit Lexicon(std::string bytes = {});
  // With later entries, which replace those of the words that the model reads alike.
  Lexicon with(std::vector<Entry> later, const Alphabet& alphabet) const;

  const std::string& bytes() const { return bytes_; }
  Index size() const { return size_; }
  // A word's variants, the likeliest first.
  std::vector<Entry> find(std::string_view word, const Symbols& condition, const Alphabet& alphabet) const;

  static std::string condition_of(const Symbols& ids);

 private:
  class Cursor;

  std::string bytes_;
  std::vector<std::string> pieces_;
  std::vector<std::size_t> blocks_;  // where an entry shares nothing with the one before
  Index size_ = 0;
};

}  // namespace seqsmith
