// How each number format turns floats into words, and multiplies words.
#pragma once

#include "kernels/vectors.h"

namespace seqsmith {
namespace {

struct Fp32 {
  using Sums = Floats;
  static constexpr int per_word = 1, tile_rows = 6;

  // The words of `lanes` neighbours in memory, or of the first `count` of them.
  template <class Access>
  static Floats along(const float* from, Index, Access access) {
    return access.load(from);
  }
  // One word from each of `lanes` lines, whose next values lie `stride` further on.
  template <class Access>
  static Floats across(const float* from, Index, Index, Access access) {
    return access.load(from);
  }
  static Sums accumulate(Sums sums, Words left, Words right) {
    return multiply_add(Floats(left), Floats(right), sums);
  }
};

#if defined(__AVX512BF16__)
struct Bf16 {
  using Sums = Floats;
  static constexpr int per_word = 2, tile_rows = 6;

  static Floats along(const float* from, Index, Whole whole) {
    return Floats(_mm512_cvtne2ps_pbh(whole.load(from + lanes), whole.load(from)));
  }
  static Floats along(const float* from, Index count, Part) {
    const Floats low = Part{int(smaller(count, lanes))}.load(from);
    const Floats high =
        count > lanes ? Part{int(smaller(count - lanes, lanes))}.load(from + lanes) : Floats{};
    return Floats(_mm512_cvtne2ps_pbh(high, low));
  }
  template <class Access>
  static Floats across(const float* from, Index stride, Index count, Access access) {
    const Floats even = access.load(from), odd = count > 1 ? access.load(from + stride) : Floats{};
    return Floats(_mm512_cvtne2ps_pbh(interleave<lanes / 2>(even, odd), interleave<0>(even, odd)));
  }
  static Sums accumulate(Sums sums, Words left, Words right) {
    return _mm512_dpbf16_ps(sums, __m512bh(right), __m512bh(left));
  }
};
#endif

// Activations in [1, 127] on the left, signed weights on the right.
struct Int8 {
  using Sums = Ints;
#if defined(__AVX512VNNI__) || defined(__ARM_FEATURE_DOTPROD)
  static constexpr int tile_rows = 6;
#else
  static constexpr int tile_rows = 4;  // leaves registers for the intermediate products
#endif

  static Sums accumulate(Sums sums, Words left, Words right) {
#if defined(__AVX512VNNI__)
    return Ints(_mm512_dpbusd_epi32(__m512i(sums), __m512i(left), __m512i(right)));
#elif defined(__AVX2__)
    const __m256i pairs = _mm256_maddubs_epi16(__m256i(left), __m256i(right));
    return sums + Ints(_mm256_madd_epi16(pairs, _mm256_set1_epi16(1)));
#elif defined(__ARM_FEATURE_DOTPROD)
    return vdotq_s32(sums, int8x16_t(left), int8x16_t(right));
#elif defined(__wasm_simd128__)
    const v128_t even =
        wasm_i32x4_dot_i16x8(v128_t(left & 0x00ff00ff), wasm_i16x8_shr(v128_t(right << 8), 8));
    const v128_t odd =
        wasm_i32x4_dot_i16x8(wasm_u16x8_shr(v128_t(left), 8), wasm_i16x8_shr(v128_t(right), 8));
    return sums + Ints(even) + Ints(odd);
#else
    typedef std::int16_t Shorts __attribute__((vector_size(4 * lanes)));
    const Shorts even = (Shorts(left) & 0xff) * (Shorts(right << 8) >> 8);
    const Shorts odd = (Shorts(left) >> 8) * (Shorts(right) >> 8);
    const Words pairs = Words(even + odd);
    return sums + (Ints(pairs << 16) >> 16) + (Ints(pairs) >> 16);
#endif
  }
};

}  // namespace
}  // namespace seqsmith
