// The widest vectors of the instruction set that this file is compiled for.
//
// All of kernels/ has internal linkage and uses no inline function of the standard library: the linker
// keeps one copy of those, and might keep the one with instructions that the machine lacks.
#pragma once

#if defined(__AVX2__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#elif defined(__wasm_simd128__)
#include <wasm_simd128.h>
#endif

#include "kernels/kernels.h"

#define SEQSMITH_INLINE [[gnu::always_inline]] inline
#define SEQSMITH_UNROLL _Pragma("GCC unroll 16")

namespace seqsmith {
namespace {

#if defined(__AVX512F__)
constexpr int lanes = 16, registers = 32;
#elif defined(__AVX2__)
constexpr int lanes = 8, registers = 16;
#elif defined(__aarch64__)
constexpr int lanes = 4, registers = 32;
#else
constexpr int lanes = 4, registers = 16;
#endif

typedef float Floats __attribute__((vector_size(4 * lanes)));
typedef std::int32_t Ints __attribute__((vector_size(4 * lanes)));
typedef std::uint32_t Words __attribute__((vector_size(4 * lanes)));

constexpr Index smaller(Index a, Index b) { return a < b ? a : b; }

SEQSMITH_INLINE Floats splat(float value) { return value - Floats{}; }

SEQSMITH_INLINE Ints lane_numbers() {
  Ints numbers{};
  SEQSMITH_UNROLL
  for (int lane = 0; lane < lanes; ++lane) numbers[lane] = lane;
  return numbers;
}

// Fused only here: the build forbids the compiler to fuse, so every copy of a loop rounds alike.
SEQSMITH_INLINE Floats multiply_add(Floats a, Floats b, Floats c) {
#if defined(__AVX512F__)
  return _mm512_fmadd_ps(a, b, c);
#elif defined(__AVX2__)
  return _mm256_fmadd_ps(a, b, c);
#elif defined(__aarch64__)
  return vfmaq_f32(c, a, b);
#else
  return a * b + c;
#endif
}

SEQSMITH_INLINE Floats square_root(Floats values) {
#if defined(__AVX512F__)
  return _mm512_maskz_sqrt_ps(0xffff, values);
#elif defined(__AVX2__)
  return _mm256_sqrt_ps(values);
#else
  for (int lane = 0; lane < lanes; ++lane) values[lane] = __builtin_sqrtf(values[lane]);
  return values;
#endif
}

// Loads and stores of a whole vector of 32-bit values.
struct Whole {
  Floats load(const void* from) const {
    Floats values;
    __builtin_memcpy(&values, from, sizeof values);
    return values;
  }
  void store(void* to, Floats values) const { __builtin_memcpy(to, &values, sizeof values); }
  Floats pad(Floats values, float) const { return values; }
};

// The same for the first `count` lanes; the others load as 0 and their memory is not touched.
struct Part {
  int count;

  Floats load(const void* from) const {
#if defined(__AVX512F__)
    return _mm512_maskz_loadu_ps(__mmask16((1u << count) - 1), from);
#elif defined(__AVX2__)
    return _mm256_maskload_ps(static_cast<const float*>(from), __m256i(lane_numbers() < count));
#else
    Floats values{};
    __builtin_memcpy(&values, from, 4 * unsigned(count));
    return values;
#endif
  }
  void store(void* to, Floats values) const {
#if defined(__AVX512F__)
    _mm512_mask_storeu_ps(to, __mmask16((1u << count) - 1), values);
#else
    __builtin_memcpy(to, &values, 4 * unsigned(count));
#endif
  }
  Floats pad(Floats values, float filler) const { return lane_numbers() < count ? values : splat(filler); }
};

// Calls body(start, Whole or Part) for each vector of `size` elements.
template <class Body>
[[gnu::flatten]] inline void for_each_vector(Index size, Body body) {
  Index start = 0;
  for (; start + lanes <= size; start += lanes) body(start, Whole{});
  if (start < size) body(start, Part{int(size - start)});
}

// The lanes of a and b in turn: from their lower halves, or from their upper.
template <int half>
SEQSMITH_INLINE Floats interleave(Floats a, Floats b) {
#define SEQSMITH_PAIR(i) half + i, half + i + lanes
#define SEQSMITH_PAIRS(i) SEQSMITH_PAIR(i), SEQSMITH_PAIR(i + 1)
#if defined(__AVX512F__)
  return __builtin_shufflevector(a, b, SEQSMITH_PAIRS(0), SEQSMITH_PAIRS(2), SEQSMITH_PAIRS(4),
                                 SEQSMITH_PAIRS(6));
#elif defined(__AVX2__)
  return __builtin_shufflevector(a, b, SEQSMITH_PAIRS(0), SEQSMITH_PAIRS(2));
#else
  return __builtin_shufflevector(a, b, SEQSMITH_PAIRS(0));
#endif
}

SEQSMITH_INLINE void transpose(Floats (&block)[lanes]) {
  SEQSMITH_UNROLL
  for (int round = 0; round < __builtin_ctz(lanes); ++round) {
    Floats next[lanes];
    SEQSMITH_UNROLL
    for (int i = 0; i < lanes / 2; ++i) {
      next[2 * i] = interleave<0>(block[i], block[i + lanes / 2]);
      next[2 * i + 1] = interleave<lanes / 2>(block[i], block[i + lanes / 2]);
    }
    SEQSMITH_UNROLL
    for (int i = 0; i < lanes; ++i) block[i] = next[i];
  }
}

// Folds all lanes into one, pairwise.
template <class Combine>
SEQSMITH_INLINE float fold(Floats values, Combine combine) {
  SEQSMITH_UNROLL
  for (int round = 0; round < __builtin_ctz(lanes); ++round)
    values = combine(interleave<0>(values, values), interleave<lanes / 2>(values, values));
  return values[0];
}

// These two pass on a NaN in `values`, so that a diverged run is seen to be one.
SEQSMITH_INLINE Floats at_least(Floats values, Floats floor) { return floor > values ? floor : values; }
SEQSMITH_INLINE Floats at_most(Floats values, Floats ceiling) { return ceiling < values ? ceiling : values; }

// Adding this leaves the nearest whole number in a float's lowest bits.
constexpr float rounder = 12582912.0f;  // 1.5 · 2^23
constexpr float exp_limit = 87.0f;

// 2^n · exp(r), with |r| <= ln(2) / 2 and Taylor's series for exp(r). Relative error under 3e-7.
// One is a long chain of dependent operations, so several go through each stage together.
template <int count>
SEQSMITH_INLINE void exponentials(Floats (&x)[count]) {
  Floats shifted[count], series[count];
  auto each = [](auto stage) {
    SEQSMITH_UNROLL
    for (int i = 0; i < count; ++i) stage(i);
  };
  each([&](int i) { x[i] = at_most(at_least(x[i], splat(-exp_limit)), splat(exp_limit)); });
  each([&](int i) { shifted[i] = multiply_add(x[i], splat(1.44269504f), splat(rounder + 127)); });
  each([&](int i) {
    const Floats n = shifted[i] - (rounder + 127);
    // ln(2) in two parts; the first times n is exact.
    x[i] = multiply_add(n, splat(2.12194440e-4f), multiply_add(n, splat(-0.693359375f), x[i]));
    series[i] = splat(1 / 720.0f);
  });
  constexpr float terms[] = {1 / 120.0f, 1 / 24.0f, 1 / 6.0f, 0.5f, 1, 1};
  SEQSMITH_UNROLL
  for (const float term : terms) each([&](int i) { series[i] = multiply_add(x[i], series[i], splat(term)); });
  each([&](int i) { x[i] = series[i] * Floats(Words(shifted[i]) << 23); });
}

SEQSMITH_INLINE Floats exponential(Floats x) {
  Floats one[] = {x};
  exponentials(one);
  return one[0];
}

// Of exp(-x), and of exp(2x).
SEQSMITH_INLINE Floats sigmoid_from(Floats power) { return 1.0f / (1.0f + power); }
SEQSMITH_INLINE Floats tanh_from(Floats power) { return 1.0f - 2.0f / (1.0f + power); }

SEQSMITH_INLINE Floats sigmoid(Floats x) { return sigmoid_from(exponential(-x)); }
SEQSMITH_INLINE Floats tanh(Floats x) { return tanh_from(exponential(x + x)); }

}  // namespace
}  // namespace seqsmith
