#include "layers/attention.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace seqsmith {
namespace {

struct Sequence {
  Attention::Start start;
  Index queries, keys, head_size;
  bool causal;

  Index visible(Index query) const { return causal ? keys - queries + query + 1 : keys; }
  Index first_weight(Index head) const { return start.weight + head * queries * keys; }
};

template <class Job>
void for_each_sequence(const Attention& attention, Threads threads, Job job) {
  const Index size = attention.queries.columns / attention.heads;
  // Short rows run at a fraction of a matrix product's speed.
  threads = threads.worth(8 * double(attention.weight_count()) * double(size));
  parallel_for(threads, Index(attention.starts.size()) - 1, [&](Index sequence) {
    const auto first = attention.starts[std::size_t(sequence)],
               next = attention.starts[std::size_t(sequence + 1)];
    job(Sequence{first, next.query - first.query, next.key - first.key, size, attention.causal});
  });
}

}  // namespace

std::vector<const float*> row_pointers(Matrix<const float> rows) {
  std::vector<const float*> pointers(std::size_t(rows.rows));
  for (Index row = 0; row < rows.rows; ++row) pointers[std::size_t(row)] = rows[row];
  return pointers;
}

Matrix<const float> attend(const Kernels& kernels, const float* query, const Scattered& keys,
                           const Scattered& values, Index heads, float* out) {
  thread_local Buffer buffer;
  const Matrix<float> weights = scratch_matrix(buffer, heads, keys.count);
  kernels.attend({query, keys, values, heads, weights.data, weights.stride, out});
  return weights;
}

void Attention::add_sequence(Index query_count, Index key_count) {
  const Start last = starts.back();
  starts.push_back(
      {last.query + query_count, last.key + key_count, last.weight + heads * query_count * key_count});
}

void attention_forward(const Kernels& kernels, Threads threads, const Attention& attention, float* weights,
                       Matrix<float> output) {
  const auto keys = row_pointers(attention.keys), values = row_pointers(attention.values);
  for_each_sequence(attention, threads, [&](const Sequence& s) {
    for (Index query = 0; query < s.queries; ++query) {
      const Index row = s.start.query + query, seen = s.visible(query);
      const Matrix<const float> softmax =
          attend(kernels, attention.queries[row], {keys.data() + s.start.key, seen, 0, s.head_size},
                 {values.data() + s.start.key, seen, 0, s.head_size}, attention.heads, output[row]);
      for (Index head = 0; head < attention.heads; ++head) {
        float* own = weights + s.first_weight(head) + query * s.keys;
        std::fill(std::copy_n(softmax[head], seen, own), own + s.keys, 0.0f);
      }
    }
  });
}

void attention_backward(const Kernels& kernels, Threads threads, const Attention& attention,
                        const float* weights, Matrix<const float> d_output, Matrix<float> d_queries,
                        Matrix<float> d_keys, Matrix<float> d_values) {
  const auto keys = row_pointers(attention.keys), values = row_pointers(attention.values);
  const auto queries = row_pointers(attention.queries), d_outputs = row_pointers(d_output);
  auto backward = [&](const Sequence& s, Index head) {
    thread_local Buffer buffer;
    const Index offset = head * s.head_size;
    auto part = [&](const std::vector<const float*>& rows, Index first, Index count) {
      return Scattered{rows.data() + first, count, offset, s.head_size};
    };
    const Matrix<const float> softmax{weights + s.first_weight(head), s.queries, s.keys, s.keys};
    const Matrix<float> d_scores = scratch_matrix(buffer, s.queries, s.keys);
    const float sharpness = 1 / std::sqrt(float(s.head_size));
    for (Index query = 0; query < s.queries; ++query) {
      const Index row = s.start.query + query, seen = s.visible(query);
      float* d = d_scores[query];
      kernels.dots(d_output[row] + offset, part(values, s.start.key, seen), d);
      const float mean = std::inner_product(d, d + seen, softmax[query], 0.0f);
      for (Index key = 0; key < seen; ++key) d[key] = (d[key] - mean) * softmax[query][key] * sharpness;
      std::fill(d + seen, d + s.keys, 0.0f);
      kernels.blend(d, 1, part(keys, s.start.key, seen), d_queries[row] + offset);
    }
    for (Index key = 0; key < s.keys; ++key) {
      const Index row = s.start.key + key;
      kernels.blend(d_scores.data + key, d_scores.stride, part(queries, s.start.query, s.queries),
                    d_keys[row] + offset);
      kernels.blend(softmax.data + key, softmax.stride, part(d_outputs, s.start.query, s.queries),
                    d_values[row] + offset);
    }
  };
  for_each_sequence(attention, threads, [&](const Sequence& sequence) {
    for (Index head = 0; head < attention.heads; ++head) backward(sequence, head);
  });
}

}  // namespace seqsmith
