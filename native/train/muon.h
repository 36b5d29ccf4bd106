// Muon's update of one matrix: Nesterov momentum, made nearly orthogonal by Newton-Schulz iteration.
#pragma once

#include "layers/linear.h"

namespace seqsmith {

// weight = weight · shrink - step · the orthogonalised direction
struct MuonStep {
  float gradient_scale, momentum, step, shrink;
};

// The three are contiguous and of one shape. `gradient` is overwritten.
struct MuonMatrix {
  MuonStep step;
  Matrix<float> gradient;
  float* velocity;
  Matrix<float> weight;
};

void muon(const Kernels& kernels, Format format, Threads threads, std::vector<MuonMatrix> matrices);

}  // namespace seqsmith
