// What the passes that take a batch from its symbols to a gradient in one call are made of.
#pragma once

#include "train/recurrent.h"

namespace seqsmith {

// Vectors are matrices of one row. Only a GRU has the last.
template <class T>
struct RecurrentWeights {
  Matrix<T> input, input_bias, recurrent, recurrent_bias;
};

struct Mask {
  float rate;
  std::uint64_t key;
};

// Layers forward and back, in memory that lasts as long as it does.
class Pass {
 protected:
  struct Layer {
    Cell cell;
    const RecurrentWeights<const float>& weights;
    Mask mask;  // of the recurrent weights
    std::span<const std::int64_t> lengths;
    bool reverse;
  };

  Pass(const Kernels& kernels, Format format, Threads threads)
      : kernels_(kernels), format_(format), threads_(threads) {}

  void multiply(const Operand& left, const Operand& right, Matrix<float> out, bool accumulate,
                const float* bias = nullptr) const;
  // Adds to the gradients of a linear layer's weights and bias.
  void learn(Matrix<const float> d_out, Matrix<const float> in, Matrix<float> d_weights,
             Matrix<float> d_bias = {}) const;
  // `values` is contiguous, and begins at `first` within the whole that is masked.
  void drop(Mask mask, Matrix<float> values, Index first = 0) const;

  Matrix<float> input_terms(const RecurrentWeights<const float>& weights, Matrix<const float> inputs);
  // See recurrent_forward. `states` is [sequences, (h, c)]. Terms that no `ids` look up are overwritten.
  Recurrence recur(const Layer& layer, Matrix<float> terms, const std::int64_t* ids, Matrix<float> states,
                   bool saves, Matrix<float> outputs);
  // Sets the gradient of the recurrent weights, which must be 0 before. Returns that of each position's
  // terms.
  Matrix<float> recur_back(Recurrence recurrence, Mask mask, Matrix<const float> d_outputs,
                           const RecurrentWeights<float>& gradients);

  const Kernels& kernels_;
  Format format_;
  Threads threads_;
  Scratch scratch_;
};

// Contiguous sums of gradients. Those of weights that a network lacks are null.
using Views = std::vector<Matrix<float>*>;
inline void add_views(RecurrentWeights<float>& layer, Views& views) {
  views.insert(views.end(), {&layer.input, &layer.input_bias, &layer.recurrent, &layer.recurrent_bias});
}

// Into how many blocks to cut the rows for that many threads.
Index block_count(Index rows, Index threads);
// Its first row and its count, so that each has as many positions. `offsets` are the rows' starts, and an
// end.
std::pair<Index, Index> rows_of_block(std::span<const Index> offsets, Index block, Index blocks);

// Each job's views are pointed at zeros of its own, so the threads meet only when these are added to the
// sums. Returns the sum of the jobs' losses. If one throws, nothing is added.
double run_apart(const Kernels& kernels, Threads threads, const std::vector<Views>& jobs,
                 const std::function<double(Index, Threads)>& work);

}  // namespace seqsmith
