// What a network is told of each token: a few features, each a row of its embedding. See docs/formats.md.
#pragma once

#include <array>

#include "io/fields.h"
#include "text/tokens.h"

namespace seqsmith {

class Features {
 public:
  static constexpr Index longest_affix = 6, most_slots = 2 + 2 * longest_affix;

  // From the header's `features`.
  explicit Features(Fields stored);

  bool by_word() const { return by_word_; }
  Index slots() const { return by_word_ ? 2 + prefixes_ + suffixes_ : 3; }
  Index names() const { return names_; }
  Index rows() const { return slots() + names_; }  // the first stand for each slot's unknown values
  Index vector_words() const { return vector_words_; }
  Index columns() const { return slots() + (vector_words_ > 0); }

  // Of a word's own form, or StringMap::missing. Commoner words have lower rows.
  std::int32_t row_of(std::string_view form) const { return rows_[0].find(form); }
  // In clusters, of the known words in scripts without spaces.
  std::size_t longest_unspaced() const { return longest_unspaced_; }

  // [tokens, columns]
  std::vector<std::int32_t> encode(const Tokens& tokens) const;
  // As "slot:value", known or not: those that do not depend on a neighbour.
  std::vector<std::string> names_of(const Token& token) const;

 private:
  std::string slot_name(Index slot) const;
  template <class Visit>
  std::string describe(const Token& token, Visit visit) const;
  std::string look_up(const Token& token, std::int32_t* row) const;

  bool by_word_, spacing_;
  Index prefixes_, suffixes_;  // of a word: one of each length up to these
  Index names_, vector_words_ = 0;
  std::array<StringMap, most_slots> rows_;  // by value
  StringMap vector_rows_;
  std::size_t longest_unspaced_ = 1;
};

}  // namespace seqsmith
