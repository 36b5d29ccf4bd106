// An edit transducer's loss and gradient over a batch, in one call.
#pragma once

#include "train/pass.h"

namespace seqsmith {

// Of one member. Vectors are matrices of one row.
template <class T>
struct TransducerWeights {
  Matrix<T> source, actions, conditions;     // embeddings; the last may be null
  std::vector<RecurrentWeights<T>> encoder;  // ahead and back, for each layer
  std::vector<RecurrentWeights<T>> decoder;
  Matrix<T> readout, readout_bias, output, output_bias;
};

struct TransducerBatch {
  Matrix<const std::int64_t> sources;
  std::span<const std::int64_t> lengths;
  Matrix<const std::int64_t> actions;  // a row ends at its first negative one
  Matrix<const float> conditions;      // [rows, conditions], of 0 and 1
};

struct TransducerPass {
  const Kernels& kernels;
  Format format;
  std::vector<TransducerWeights<const float>> members;
  std::int32_t start;  // the action that is read first
  float dropout, weight_dropout, smoothing;
  std::uint64_t key;  // of all masks

  // Returns the summed loss, as the mean of the members', and adds its gradient to `sums`.
  double run(Threads threads, const TransducerBatch& batch,
             const std::vector<TransducerWeights<float>>& sums) const;
};

}  // namespace seqsmith
