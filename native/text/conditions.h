// What an output depends on besides its source: a language, a dialect, the features of a word form.
#pragma once

#include "text/vocabulary.h"

namespace seqsmith {

// A condition has a cell for each column, with tabs between. A cell is a set of symbols, split at `;`, and an
// empty one is the symbol "".
class Conditions {
 public:
  // From a header's list of [column, symbol]; null for a model without any.
  explicit Conditions(const Json& stored);

  Index size() const { return std::ssize(symbols_); }
  Index columns() const { return columns_; }
  bool operator==(const Conditions& other) const { return symbols_ == other.symbols_; }
  Json to_json() const;

  // Sorted ids. A single cell may hold the symbols of all columns. The columns that `overriding` names are
  // taken from it. Throws Error for an unknown symbol, and for a column that has several and gets none.
  Symbols encode(std::string_view condition, std::string_view overriding = {}) const;

 private:
  Symbols named_in(std::string_view condition) const;
  std::string choices(std::optional<Index> column) const;

  std::vector<std::pair<Index, std::string>> symbols_;
  StringMap ids_;  // by column, tab and symbol
  Index columns_ = 0;
};

}  // namespace seqsmith
