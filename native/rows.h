// Threaded operations on the rows of a matrix, for training.
#pragma once

#include "linear.h"

namespace seqsmith {

// Returns the summed cross-entropy, and turns `logits` into its gradient.
double cross_entropy(const Kernels& kernels, Threads threads, Matrix<float> logits,
                     const std::int64_t* targets);

// out[ids[row]] += in[row], in the order of the rows. With no ids, all go to row 0.
void add_rows(const Kernels& kernels, Threads threads, Matrix<const float> in, const std::int64_t* ids,
              Matrix<float> out);

void adam(const Kernels& kernels, Threads threads, const AdamStep& step, const float* gradient, float* mean,
          float* square, float* weight, Index size);

// The same key gives the same mask, whatever the threads and the instruction set.
void dropout(const Kernels& kernels, Threads threads, const float* in, float* out, Index size, float rate,
             std::uint64_t key);

}  // namespace seqsmith
