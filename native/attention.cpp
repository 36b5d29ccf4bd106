#include "attention.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace seqsmith {
namespace {

float sharpness(Index size) { return 1 / std::sqrt(float(size)); }

// One head of one sequence.
struct Head {
  Attention::Start start;
  Index queries, keys, offset, size;
  bool causal;

  Index visible(Index query) const { return causal ? keys - queries + query + 1 : keys; }
  Scattered of(const std::vector<const float*>& rows, Index first, Index count) const {
    return {rows.data() + first, count, offset, size};
  }
};

template <class Job>
void for_each_head(const Attention& attention, Threads threads, Job job) {
  const Index size = attention.queries.columns / attention.heads,
              sequences = Index(attention.starts.size()) - 1;
  // Short rows run at a fraction of a matrix product's speed.
  threads = threads.worth(8 * double(attention.weight_count()) * double(size));
  parallel_for(threads, sequences, [&](Index sequence) {
    const auto first = attention.starts[std::size_t(sequence)],
               next = attention.starts[std::size_t(sequence + 1)];
    Head head{first, next.query - first.query, next.key - first.key, 0, size, attention.causal};
    for (; head.offset < attention.queries.columns; head.offset += size) {
      job(head);
      head.start.weight += head.queries * head.keys;
    }
  });
}

}  // namespace

std::vector<const float*> row_pointers(Matrix<const float> rows) {
  std::vector<const float*> pointers(std::size_t(rows.rows));
  for (Index row = 0; row < rows.rows; ++row) pointers[std::size_t(row)] = rows[row];
  return pointers;
}

void attend(const Kernels& kernels, const float* query, const Scattered& keys, const Scattered& values,
            float* weights, float* out) {
  kernels.dots(query, keys, weights);
  const float sum = kernels.exponentiate(weights, weights, keys.count, sharpness(keys.size)).sum;
  kernels.scale(weights, keys.count, 1 / sum, 0);
  kernels.blend(weights, 1, values, out);
}

void Attention::add_sequence(Index query_count, Index key_count) {
  const Start last = starts.back();
  starts.push_back(
      {last.query + query_count, last.key + key_count, last.weight + heads * query_count * key_count});
}

void attention_forward(const Kernels& kernels, Threads threads, const Attention& attention, float* weights,
                       Matrix<float> output) {
  const auto keys = row_pointers(attention.keys), values = row_pointers(attention.values);
  for_each_head(attention, threads, [&](const Head& head) {
    for (Index query = 0; query < head.queries; ++query) {
      const Index row = head.start.query + query, seen = head.visible(query);
      float* own = weights + head.start.weight + query * head.keys;
      attend(kernels, attention.queries[row] + head.offset, head.of(keys, head.start.key, seen),
             head.of(values, head.start.key, seen), own, output[row] + head.offset);
      std::fill(own + seen, own + head.keys, 0.0f);
    }
  });
}

void attention_backward(const Kernels& kernels, Threads threads, const Attention& attention,
                        const float* weights, Matrix<const float> d_output, Matrix<float> d_queries,
                        Matrix<float> d_keys, Matrix<float> d_values) {
  const auto keys = row_pointers(attention.keys), values = row_pointers(attention.values);
  const auto queries = row_pointers(attention.queries), d_outputs = row_pointers(d_output);
  for_each_head(attention, threads, [&](const Head& head) {
    thread_local Buffer buffer;
    const Matrix<const float> softmax{weights + head.start.weight, head.queries, head.keys, head.keys};
    const Matrix<float> d_scores = scratch_matrix(buffer, head.queries, head.keys);
    const float factor = sharpness(head.size);
    for (Index query = 0; query < head.queries; ++query) {
      const Index row = head.start.query + query, seen = head.visible(query);
      float* d = d_scores[query];
      kernels.dots(d_output[row] + head.offset, head.of(values, head.start.key, seen), d);
      const float mean = std::inner_product(d, d + seen, softmax[query], 0.0f);
      for (Index key = 0; key < seen; ++key) d[key] = (d[key] - mean) * softmax[query][key] * factor;
      std::fill(d + seen, d + head.keys, 0.0f);
      kernels.blend(d, 1, head.of(keys, head.start.key, seen), d_queries[row] + head.offset);
    }
    for (Index key = 0; key < head.keys; ++key) {
      const Index row = head.start.key + key;
      kernels.blend(d_scores.data + key, d_scores.stride, head.of(queries, head.start.query, head.queries),
                    d_keys[row] + head.offset);
      kernels.blend(softmax.data + key, softmax.stride, head.of(d_outputs, head.start.query, head.queries),
                    d_values[row] + head.offset);
    }
  });
}

}  // namespace seqsmith
