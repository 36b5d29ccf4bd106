// A language model's loss and gradient over a batch, in one call.
#pragma once

#include "models/lm/ngrams.h"
#include "train/pass.h"

namespace seqsmith {

// Vectors are matrices of one row. What a network lacks is null.
template <class T>
struct LanguageWeights {
  Matrix<T> embedding;  // with none, the input is one-hot
  std::vector<RecurrentWeights<T>> layers;
  Matrix<T> projection, output, output_bias;  // with no `output`, the embedding takes its place
  Matrix<T> gates, gate_bias;                 // of the n-grams
};

struct LanguageBatch {
  Matrix<const std::int64_t> symbols;  // [rows, steps + 1]; a row ends at its first negative one
  Matrix<float> states;                // [rows, layers · (h, c)], updated
  Matrix<float> contexts;              // [rows, orders], updated
  Matrix<const bool> counted;  // [rows, steps], unless null: whether the n-grams' counts include the target
};

struct LanguagePass {
  const Kernels& kernels;
  Format format;
  Cell cell;
  LanguageWeights<const float> weights;
  const Ngrams* ngrams;
  float dropout, weight_dropout;
  const std::uint64_t* keys;  // of each layer's two masks: that of its weights, then that of its output

  // Returns the summed loss. Its gradient is added to `sums`, unless null; if this throws, nothing is.
  double run(Threads threads, const LanguageBatch& batch, const LanguageWeights<float>* sums) const;
};

}  // namespace seqsmith
