// Scaled dot-product attention: for one query, and for a batch of sequences forward and backward.
#pragma once

#include <vector>

#include "layers/linear.h"

namespace seqsmith {

std::vector<const float*> row_pointers(Matrix<const float> rows);

// The keys and values are the first head's columns; the other heads' follow. Writes the blended values to
// `out`, and returns the softmax [heads, keys], which lasts until this thread's next call.
Matrix<const float> attend(const Kernels& kernels, const float* query, const Scattered& keys,
                           const Scattered& values, Index heads, float* out);

// Sequences lie end to end, as in recurrent.h. Each one's queries see its own keys alone.
struct Attention {
  struct Start {
    Index query, key, weight;
  };

  Matrix<const float> queries, keys, values;
  Index heads = 1;
  bool causal = false;  // a sequence's last query sees all of its keys, and each earlier query one fewer
  std::vector<Start> starts{{0, 0, 0}};  // one more than there are sequences

  void add_sequence(Index query_count, Index key_count);
  Index weight_count() const { return starts.back().weight; }
};

// `weights` holds [heads, queries, keys] for each sequence, and is what the backward pass needs.
void attention_forward(const Kernels& kernels, Threads threads, const Attention& attention, float* weights,
                       Matrix<float> output);

void attention_backward(const Kernels& kernels, Threads threads, const Attention& attention,
                        const float* weights, Matrix<const float> d_output, Matrix<float> d_queries,
                        Matrix<float> d_keys, Matrix<float> d_values);

}  // namespace seqsmith
