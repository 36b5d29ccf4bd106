// One recurrent layer over a batch of sequences, forward and backward, for training.
//
// Sequences lie end to end with no padding: a "position" is a row of the [positions, ·] arrays, and
// sequence b owns the next lengths[b] of them.
#pragma once

#include <span>

#include "layers/linear.h"

namespace seqsmith {

struct Recurrence {
  Cell cell;
  Matrix<const float> weights;  // [gates · hidden, hidden]
  std::span<const std::int64_t> lengths;
  bool reverse;
  // The states going forward, their gradients going back: [sequences, hidden], updated in place.
  // `c` is read by the LSTM alone.
  Matrix<float> h, c;
  // Written going forward unless null. Going back, `gates` becomes the gradient of the input terms, and
  // a GRU's `kept` that of its recurrent candidate term.
  Matrix<float> gates;       // [positions, gates · hidden]
  Matrix<float> kept;        // [positions, hidden]
  Matrix<float> previous_h;  // [positions, hidden]
};

// A position's input term is row ids[position] of `terms` or, with no ids, its own row.
void recurrent_forward(const Kernels& kernels, Format format, Threads threads, const Recurrence& layer,
                       Matrix<const float> terms, const std::int64_t* ids, const float* recurrent_bias,
                       Matrix<float> output);

void recurrent_backward(const Kernels& kernels, Format format, Threads threads, const Recurrence& layer,
                        Matrix<const float> d_output);

}  // namespace seqsmith
