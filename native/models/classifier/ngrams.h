// A linear model over hashed n-grams, with TF-IDF's weights and norm folded into its rows.
#pragma once

#include "io/fields.h"
#include "layers/dense.h"
#include "text/ngrams.h"

namespace seqsmith {

// A known word's row includes its character n-grams, which are therefore looked up only for unknown words.
class NgramIndex {
 public:
  static constexpr int shortest_run = 2;

  // Rows with their factors, whose sum is divided by the root of `square`.
  struct Bag {
    std::vector<std::int32_t> rows;
    std::vector<float> factors;
    float square = 0;
    float familiarity = 0;  // the share of its words' square that is of known words
  };

  // `stored` is the header's `ngrams`.
  NgramIndex(Fields stored, std::vector<Key> keys, std::vector<float> squares);

  const std::vector<Key>& keys() const { return keys_; }
  bool has(Key key) const { return rows_.find(key) != KeyMap::missing; }
  float square(Index row) const { return squares_[std::size_t(row)]; }
  // Its factors are already divided.
  void look_up(std::span<const Token> text, Bag& bag) const;
  // Returns whether it is known. `word` is read only for the kind `word`.
  bool add(const Ngram& ngram, std::string_view word, Bag& bag) const;

  const float unknown_word, unknown_run;  // what these add to the square

 private:
  std::vector<Key> keys_;
  std::vector<float> squares_;
  KeyMap rows_;
};

class NgramModel {
 public:
  NgramModel(const Json& stored, const Tensors& tensors, Index labels);

  // Writes each label's score, and returns the text's familiarity.
  float score(std::span<const Token> text, float* out) const;
  void sum(const NgramIndex::Bag& bag, float* out) const;

  const NgramIndex index;
  const Table weights;
  const std::vector<float> bias;

 private:
  const Kernels& kernels_;
};

}  // namespace seqsmith
