// Muon's update of one matrix: Nesterov momentum, made nearly orthogonal by Newton-Schulz iteration.
#pragma once

#include "layers/linear.h"

namespace seqsmith {

// weight = weight · shrink - step · the orthogonalised direction
struct MuonStep {
  float gradient_scale, momentum, step, shrink;
};

// The three matrices are contiguous and of one shape. `gradient` is overwritten.
void muon(const Kernels& kernels, Format format, Threads threads, const MuonStep& step,
          Matrix<float> gradient, float* velocity, Matrix<float> weight);

}  // namespace seqsmith
