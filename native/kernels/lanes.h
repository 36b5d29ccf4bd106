// Reductions across a vector's lanes. They only blend and swap, which costs far less than a free permutation.
#pragma once

#include <utility>

#include "kernels/vectors.h"

namespace seqsmith {
namespace {

using AllLanes = std::make_integer_sequence<int, lanes>;

// Each lane changes places with the one `distance` away.
template <int distance, class Vector, int... lane>
SEQSMITH_INLINE Vector swapped(Vector values, std::integer_sequence<int, lane...>) {
  return __builtin_shufflevector(values, values, (lane ^ distance)...);
}

// Runs of `distance` lanes, from a and b in turn.
template <int distance, int... lane>
SEQSMITH_INLINE Floats alternate(Floats a, Floats b, std::integer_sequence<int, lane...>) {
  return __builtin_shufflevector(a, b, (lane & distance ? lanes + lane : lane)...);
}

// Combines all lanes, pairwise, and leaves the result in each.
template <int distance = lanes / 2, class Vector, class Combine>
SEQSMITH_INLINE Vector spread(Vector values, Combine combine) {
  values = combine(values, swapped<distance>(values, AllLanes{}));
  if constexpr (distance > 1) return spread<distance / 2>(values, combine);
  return values;
}

// Lane i of the result is the sum of the lanes of block[i]: a transposition that adds as it goes.
template <int distance = lanes / 2>
SEQSMITH_INLINE Floats totals(Floats (&block)[lanes]) {
  SEQSMITH_UNROLL
  for (int i = 0; i < distance; ++i) {
    const Floats a = block[i], b = block[i + distance];
    block[i] = alternate<distance>(a, b, AllLanes{}) +
               swapped<distance>(alternate<distance>(b, a, AllLanes{}), AllLanes{});
  }
  if constexpr (distance > 1) return totals<distance / 2>(block);
  return block[0];
}

}  // namespace
}  // namespace seqsmith
