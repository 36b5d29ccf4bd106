// Threaded operations on the rows of a matrix, for training.
#pragma once

#include "layers/linear.h"

namespace seqsmith {

// What each row should predict: `weights` on the symbols `ids`, and `uniform` shared among all symbols.
struct SoftTargets {
  Matrix<const std::int64_t> ids;
  Matrix<const float> weights;
  const float* uniform;
};

struct Losses {
  double trained, plain;  // against the soft targets, and against `targets`
};

// Returns the summed cross-entropies, and turns `logits` into the gradient of the first.
// With no soft targets the two are the same.
Losses cross_entropy(const Kernels& kernels, Threads threads, Matrix<float> logits,
                     const std::int64_t* targets, const SoftTargets* soft = nullptr);

// out[ids[row]] += in[row], in the order of the rows. With no ids, all go to row 0.
void add_rows(const Kernels& kernels, Threads threads, Matrix<const float> in, const std::int64_t* ids,
              Matrix<float> out);

// out[row] = the sum of the rows of `table` that ids[row] names.
void gather_sums(const Kernels& kernels, Threads threads, Matrix<const float> table,
                 Matrix<const std::int64_t> ids, Matrix<float> out);

// Its gradient: adds in[row] to each row of `table` that ids[row] names.
void scatter_sums(const Kernels& kernels, Matrix<const float> in, Matrix<const std::int64_t> ids,
                  Matrix<float> table);

double norm(const Kernels& kernels, Threads threads, const float* values, Index size);

void adam(const Kernels& kernels, Threads threads, const AdamStep& step, const float* gradient, float* mean,
          float* square, float* weight, Index size);

// The same key gives the same mask, whatever the threads and the instruction set. `first` is the
// place of `in` within the whole that is masked.
void dropout(const Kernels& kernels, Threads threads, const float* in, float* out, Index size, float rate,
             std::uint64_t key, Index first = 0);

}  // namespace seqsmith
