// Attention and its two halves, over rows that may lie anywhere.
#pragma once

#include "kernels/lanes.h"

namespace seqsmith {
namespace {

// A vector's worth of rows, from `first` on. The last row stands in for any that are missing.
struct RowBlock {
  const float* rows[lanes];

  SEQSMITH_INLINE RowBlock(const Scattered& s, Index first) {
    SEQSMITH_UNROLL
    for (int i = 0; i < lanes; ++i) rows[i] = s.rows[smaller(first + i, s.count - 1)] + s.offset;
  }

  SEQSMITH_INLINE Floats dots(const float* vector, Index first_column, Index size) const {
    Floats sums[lanes] = {};
    for_each_vector(size, [&](Index done, auto at) {
      const Index column = first_column + done;
      const Floats values = at.load(vector + column);
      SEQSMITH_UNROLL
      for (int i = 0; i < lanes; ++i) sums[i] = multiply_add(values, at.load(rows[i] + column), sums[i]);
    });
    return totals(sums);
  }
};

[[gnu::flatten]] void dots(const float* vector, const Scattered& scattered, float* out) {
  const Scattered s = scattered;
  for_each_vector(s.count, [&](Index first, auto results) {
    results.store(out + first, RowBlock(s, first).dots(vector, 0, s.size));
  });
}

template <int vectors, class Access>
SEQSMITH_INLINE void blend_columns(const float* weights, Index stride, const Scattered& s, Index column,
                                   float* out, Access at) {
  Floats sums[vectors] = {};
  for (Index row = 0; row < s.count; ++row) {
    const Floats weight = splat(weights[row * stride]);
    const float* values = s.rows[row] + s.offset + column;
    SEQSMITH_UNROLL
    for (int i = 0; i < vectors; ++i) sums[i] = multiply_add(weight, at.load(values + i * lanes), sums[i]);
  }
  SEQSMITH_UNROLL
  for (int i = 0; i < vectors; ++i) at.store(out + column + i * lanes, sums[i]);
}

void blend(const float* weights, Index stride, const Scattered& scattered, float* out) {
  const Scattered s = scattered;
  constexpr int together = 4;  // independent sums hide the latency of a multiply-add
  Index done = 0;
  for (; done + together * lanes <= s.size; done += together * lanes)
    blend_columns<together>(weights, stride, s, done, out, Whole{});
  for_each_vector(s.size - done, [&](Index column, auto at) {
    blend_columns<1>(weights, stride, s, done + column, out, at);
  });
}

// Each stage serves all heads before the next begins: one head's work is a chain of waits, and they overlap.
[[gnu::flatten]] void attend(const Query& query) {
  const Query q = query;
  const Index count = q.keys.count, size = q.keys.size;
  const float sharpness = 1 / __builtin_sqrtf(float(size));
  auto for_each_head = [&](auto body) {
    for (Index head = 0; head < q.heads; ++head) body(head * size, q.weights + head * q.weight_stride);
  };
  constexpr Whole whole;

  for (Index first = 0; first < count; first += lanes) {
    const RowBlock keys(q.keys, first);
    const Part real{int(smaller(lanes, count - first))};
    for_each_head([&](Index column, float* scores) {
      whole.store(scores + first, real.pad(keys.dots(q.query, column, size), -__builtin_inff()));
    });
  }
  for_each_head([&](Index, float* scores) {
    Floats peaks = whole.load(scores);
    for (Index i = lanes; i < count; i += lanes) peaks = at_least(peaks, whole.load(scores + i));
    peaks = spread(peaks, at_least);
    for (Index i = 0; i < count; i += lanes)
      whole.store(scores + i, (whole.load(scores + i) - peaks) * sharpness);
  });
  for_each_head([&](Index, float* scores) {
    for (Index i = 0; i < count; i += lanes) {
      const Floats exponent = whole.load(scores + i);
      whole.store(scores + i, exponent < -exp_limit ? Floats{} : exponential(exponent));
    }
  });
  for_each_head([&](Index, float* weights) {
    Floats sums{};
    for (Index i = 0; i < count; i += lanes) sums += whole.load(weights + i);
    const Floats factor = 1 / spread(sums, [](Floats a, Floats b) { return a + b; });
    for (Index i = 0; i < count; i += lanes) whole.store(weights + i, whole.load(weights + i) * factor);
  });
  for_each_head([&](Index column, float* weights) {
    blend(weights, 1, {q.values.rows, count, q.values.offset + column, size}, q.out + column);
  });
}

}  // namespace
}  // namespace seqsmith
