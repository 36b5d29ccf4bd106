// The two halves of attention, over rows that may lie anywhere.
#pragma once

#include "kernels/vectors.h"

namespace seqsmith {
namespace {

// Lane i of the result is the sum of the lanes of block[i]: a transposition that adds as it goes.
SEQSMITH_INLINE Floats totals(Floats (&block)[lanes]) {
  SEQSMITH_UNROLL
  for (int round = 1; round <= __builtin_ctz(lanes); ++round) {
    const int half = lanes >> round;
    SEQSMITH_UNROLL
    for (int i = 0; i < half; ++i)
      block[i] = interleave<0>(block[i], block[i + half]) + interleave<lanes / 2>(block[i], block[i + half]);
  }
  return block[0];
}

void dots(const float* vector, const Scattered& scattered, float* out) {
  const Scattered s = scattered;
  for_each_vector(s.count, [&](Index first, auto results) {
    const float* rows[lanes];
    SEQSMITH_UNROLL
    for (int i = 0; i < lanes; ++i) rows[i] = s.rows[smaller(first + i, s.count - 1)] + s.offset;
    Floats sums[lanes] = {};
    for_each_vector(s.size, [&](Index column, auto at) {
      const Floats values = at.load(vector + column);
      SEQSMITH_UNROLL
      for (int i = 0; i < lanes; ++i) sums[i] = multiply_add(values, at.load(rows[i] + column), sums[i]);
    });
    results.store(out + first, totals(sums));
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

}  // namespace
}  // namespace seqsmith
