// One step of a CRF: over all pairs of tags, or over all tags in double precision.
#pragma once

#include "kernels/vectors.h"

namespace seqsmith {
namespace {

typedef double Doubles __attribute__((vector_size(4 * lanes)));
typedef std::uint64_t Longs __attribute__((vector_size(4 * lanes)));

// Calls body(start, Whole or Part) for each vector of `size` doubles.
template <class Body>
SEQSMITH_INLINE void for_each_doubles(Index size, Body body) {
  for_each_vector(2 * size, [&](Index start, auto at) { body(start / 2, at); });
}

void best_steps(const float* before, const float* moves, Index stride, float* out, Index size) {
  for_each_vector(size, [&](Index to, auto at) {
    // Four at a time, so that none waits for the one before.
    const Floats never = splat(-__builtin_inff());
    Floats best[4] = {never, never, never, never};
    auto offer = [&](Index from, int chain) {
      best[chain] = at_least(best[chain], before[from] + at.load(moves + from * stride + to));
    };
    Index from = 0;
    for (; from + 4 <= size; from += 4) {
      SEQSMITH_UNROLL
      for (int chain = 0; chain < 4; ++chain) offer(from + chain, chain);
    }
    for (; from < size; ++from) offer(from, 0);
    at.store(out + to, at_least(at_least(best[0], best[1]), at_least(best[2], best[3])));
  });
}

void mix(const double* weights, const double* matrix, double* out, Index size) {
  for_each_doubles(size, [&](Index column, auto at) {
    auto term = [&](Index row) { return weights[row] * Doubles(at.load(matrix + row * size + column)); };
    Doubles sum{};
    Index row = 0;
    for (; row + 4 <= size; row += 4) sum += (term(row) + term(row + 1)) + (term(row + 2) + term(row + 3));
    for (; row < size; ++row) sum += term(row);
    at.store(out + column, Floats(sum));
  });
}

// As `exponential`, with a relative error under 1e-15.
void raise(double* values, Index size, double least) {
  constexpr double shift = 0x1.8p52 + 1023;
  for_each_doubles(size, [&](Index start, auto at) {
    const Doubles given = Doubles(at.load(values + start)), x = least > given ? least - Doubles{} : given;
    const Doubles shifted = x * 1.4426950408889634 + shift, n = shifted - shift;
    const Doubles r = (x - n * 0.693145751953125) - n * 1.4286068203094173e-6;
    Doubles series = 1 - Doubles{};
    SEQSMITH_UNROLL
    for (int order = 13; order > 0; --order) series = series * (r * (1.0 / order)) + 1;
    at.store(values + start,
             Floats(given == -__builtin_inf() ? Doubles{} : series * Doubles(Longs(shifted) << 52)));
  });
}

}  // namespace
}  // namespace seqsmith
