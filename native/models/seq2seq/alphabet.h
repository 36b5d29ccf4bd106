// Brings a source, as people type it, to the case and the letters that a model was trained on.
#pragma once

#include <algorithm>

#include "models/seq2seq/side.h"

namespace seqsmith {

enum class Case { lower, upper, title, mixed };

// Without the marks that are spoken, such as % and &.
bool is_punctuation(char32_t code);

// A symbol of a source that the model has never seen.
struct Stranger {
  std::string symbol;
  std::optional<std::string> read_as;  // none for the unknown symbol
  std::size_t position;                // among the symbols that are read
};

class Alphabet {
 public:
  // `cases` are those of the training data, the commonest first; null if the header has none. A model that
  // `copies` keeps a position for each stranger. One that `drops_marks` has no use for unknown punctuation.
  Alphabet(const Side& source, const Json& cases, bool copies, bool drops_marks);

  // In the commonest case, unless the model knows its own.
  std::string recased(std::string_view line) const;
  std::string read(const Side& source, std::string_view line, std::vector<Stranger>& strangers) const;

 private:
  std::optional<std::string> stand_in(char32_t code) const;
  std::optional<std::string> in_any_case(char32_t code) const;
  bool knows(char32_t code) const { return std::ranges::binary_search(letters_, code); }

  std::vector<char32_t> letters_;
  std::vector<Case> cases_;
  bool copies_, drops_marks_;
};

}  // namespace seqsmith
