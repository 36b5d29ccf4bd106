// Loops over one array.
#pragma once

#include "kernels/vectors.h"

namespace seqsmith {
namespace {

SEQSMITH_INLINE float total(Floats values) {
  return fold(values, [](Floats a, Floats b) { return a + b; });
}

Exponentials exponentiate(const float* in, float* out, Index size, float sharpness) {
  constexpr float lowest = -__builtin_inff();
  Floats peaks = splat(lowest);
  for_each_vector(size, [&](Index i, auto at) { peaks = at_least(peaks, at.pad(at.load(in + i), lowest)); });
  const float largest = fold(peaks, at_least);
  Floats sums{};
  for_each_vector(size, [&](Index i, auto at) {
    const Floats exponent = (at.pad(at.load(in + i), lowest) - largest) * sharpness;
    const Floats values = exponent < -exp_limit ? Floats{} : exponential(exponent);
    at.store(out + i, values);
    sums += values;
  });
  return {largest, total(sums)};
}

void scale(float* values, Index size, float factor, float shift) {
  for_each_vector(size,
                  [&](Index i, auto at) { at.store(values + i, at.load(values + i) * factor + shift); });
}

float sum(const float* values, Index size) {
  Floats sums{};
  for_each_vector(size, [&](Index i, auto at) { sums += at.load(values + i); });
  return total(sums);
}

void squash(float* values, Index size) {
  for_each_vector(size, [&](Index i, auto at) { at.store(values + i, tanh(at.load(values + i))); });
}

// x · Φ(x). The normal's tail is 1 / (2 p^16), with p a polynomial (Abramowitz and Stegun, 26.2.19).
void gelu(float* values, Index size) {
  for_each_vector(size, [&](Index i, auto at) {
    const Floats x = at.load(values + i), distance = Floats(Ints(x) & 0x7fffffff);
    constexpr float terms[] = {4.88906e-5f, 3.80036e-5f, 0.0032776263f, 0.0211410061f, 0.0498673470f, 1};
    Floats p = splat(5.3830e-6f);
    SEQSMITH_UNROLL
    for (const float term : terms) p = multiply_add(p, distance, splat(term));
    SEQSMITH_UNROLL
    for (int round = 0; round < 4; ++round) p *= p;
    at.store(values + i, multiply_add(distance / p, splat(-0.5f), at_least(x, Floats{})));
  });
}

// Layer normalisation.
void normalise(const float* in, float* out, Index size, const float* gain, const float* bias, float epsilon) {
  const float mean = sum(in, size) / float(size);
  Floats squares{};
  for_each_vector(size, [&](Index i, auto at) {
    const Floats centred = at.pad(at.load(in + i) - mean, 0);
    squares = multiply_add(centred, centred, squares);
  });
  const float factor = 1 / __builtin_sqrtf(total(squares) / float(size) + epsilon);
  for_each_vector(size, [&](Index i, auto at) {
    at.store(out + i, multiply_add((at.load(in + i) - mean) * factor, at.load(gain + i), at.load(bias + i)));
  });
}

void maximum(const float* in, float* out, Index size) {
  for_each_vector(size, [&](Index i, auto at) {
    const Floats value = at.load(in + i);
    at.store(out + i, value != value ? value : at_least(at.load(out + i), value));
  });
}

void add(const float* in, float* out, Index size) {
  for_each_vector(size, [&](Index i, auto at) { at.store(out + i, at.load(out + i) + at.load(in + i)); });
}

void adam(const AdamStep& step, const float* gradient, float* mean, float* square, float* weight,
          Index size) {
  const AdamStep s = step;
  for_each_vector(size, [&](Index i, auto at) {
    const Floats g = at.load(gradient + i) * s.gradient_scale;
    const Floats old_mean = at.load(mean + i), old_square = at.load(square + i);
    const Floats m = old_mean + (g - old_mean) * s.mean_weight;
    const Floats v = old_square + (g * g - old_square) * s.square_weight;
    at.store(mean + i, m);
    at.store(square + i, v);
    at.store(weight + i, at.load(weight + i) * s.shrink - s.step * m / (square_root(v) + s.epsilon));
  });
}

void dropout(const float* in, float* out, Index size, float rate, std::uint64_t key, std::uint32_t first) {
  const auto threshold = std::int32_t(rate * float(1 << 24));
  const float factor = 1 / (1 - rate);
  const Words offsets = Words(lane_numbers()) + first + std::uint32_t(key);
  for_each_vector(size, [&](Index i, auto at) {
    // The key's upper half enters midway, so that two keys never give shifted copies of one mask.
    Words hash = (offsets + std::uint32_t(i)) * 0x9e3779b1u;
    hash = (hash ^ (hash >> 16) ^ std::uint32_t(key >> 32)) * 0x85ebca6bu;
    hash = (hash ^ (hash >> 13)) * 0xc2b2ae35u;
    at.store(out + i, Ints(hash >> 8) < threshold ? Floats{} : at.load(in + i) * factor);
  });
}

}  // namespace
}  // namespace seqsmith
