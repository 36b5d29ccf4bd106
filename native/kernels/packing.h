// Rearranges operands into the layouts that a Product reads.
#pragma once

#include "kernels/formats.h"
#include "kernels/lanes.h"

namespace seqsmith {
namespace {

// The left operand is stored line by line, the right in strips of `lanes` lines.
enum class Side { left, right };

// Packs a square of `lanes` lines by `lanes` words. `access` is Part at the operand's edges.
template <class F, Side side, bool depth_is_contiguous, class Access>
SEQSMITH_INLINE void pack_square(const Operand& source, Index line, Index word, Word* out, Index stride,
                                 Access line_access, Access word_access) {
  constexpr bool inside = __is_same(Access, Whole);
  const Index depth = word * F::per_word;
  const Index lines_left = source.lines - line, depth_left = source.depth - depth;
  const float* corner = source.data + line * source.line_stride + depth * source.depth_stride;

  Floats square[lanes];
  SEQSMITH_UNROLL
  for (int i = 0; i < lanes; ++i) {
    square[i] = Floats{};
    if constexpr (depth_is_contiguous) {
      if (inside || i < lines_left)
        square[i] = F::along(corner + i * source.line_stride, depth_left, word_access);
    } else if (inside || i * F::per_word < depth_left) {
      square[i] = F::across(corner + i * F::per_word * source.depth_stride, source.depth_stride,
                            inside ? F::per_word : depth_left - i * F::per_word, line_access);
    }
  }
  if constexpr (depth_is_contiguous == (side == Side::right)) transpose(square);
  SEQSMITH_UNROLL
  for (int i = 0; i < lanes; ++i) {
    if constexpr (side == Side::left) {
      if (inside || i < lines_left) Whole{}.store(out + (line + i) * stride + word, square[i]);
    } else {
      Whole{}.store(out + line / lanes * stride + (word + i) * lanes, square[i]);
    }
  }
}

// `out` has room for the words rounded up to whole vectors; the excess is zeroed.
template <class F, Side side, bool depth_is_contiguous>
void pack_squares(const Operand& source, Word* out, Index stride) {
  const Index words = (source.depth + F::per_word - 1) / F::per_word;
  // The inner loop follows the source's memory.
  const Index outer_end = depth_is_contiguous ? source.lines : words;
  const Index inner_end = depth_is_contiguous ? words : source.lines;
  for (Index outer = 0; outer < outer_end; outer += lanes) {
    for (Index inner = 0; inner < inner_end; inner += lanes) {
      const Index line = depth_is_contiguous ? outer : inner, word = depth_is_contiguous ? inner : outer;
      if (line + lanes <= source.lines && (word + lanes) * F::per_word <= source.depth) {
        pack_square<F, side, depth_is_contiguous>(source, line, word, out, stride, Whole{}, Whole{});
      } else {
        pack_square<F, side, depth_is_contiguous>(source, line, word, out, stride,
                                                  Part{int(smaller(lanes, source.lines - line))},
                                                  Part{int(smaller(lanes, words - word))});
      }
    }
  }
}

template <class F, Side side>
void pack(const Operand& source, Word* out, Index stride) {
  if (source.depth_stride == 1) {
    pack_squares<F, side, true>(source, out, stride);
  } else {
    pack_squares<F, side, false>(source, out, stride);
  }
}

typedef std::uint8_t Bytes __attribute__((vector_size(lanes)));

// Each lane's lowest byte. Without AVX-512, a compiler would take them out one by one.
SEQSMITH_INLINE Bytes lowest_bytes(Words words) {
#if defined(__AVX2__) && !defined(__AVX512F__)
  const __m256i halves = _mm256_shuffle_epi8(__m256i(words), _mm256_set1_epi32(0x0c080400));
  return Bytes(_mm_unpacklo_epi32(_mm256_castsi256_si128(halves), _mm256_extracti128_si256(halves, 1))[0]);
#else
  return __builtin_convertvector(words, Bytes);
#endif
}

float quantise(const float* row, Index size, Word* out) {
  // Compared as integers, a NaN is the largest magnitude. It then reaches the product through the scale.
  auto larger = [](Ints a, Ints b) { return a > b ? a : b; };
  Ints peaks{};
  for_each_vector(
      size, [&](Index i, auto access) { peaks = larger(peaks, Ints(access.load(row + i)) & 0x7fffffff); });
  const float peak = Floats(spread(peaks, larger))[0];
  constexpr float steps = activation_zero - 1;
  const Floats factor = splat(peak > 1e-30f ? steps / peak : 0.0f);
  for_each_vector(size, [&](Index i, auto access) {
    const Floats shifted = multiply_add(access.load(row + i), factor, splat(rounder + activation_zero));
    const Bytes bytes = lowest_bytes(Words(shifted));
    __builtin_memcpy(out + std::size_t(i) / 4, &bytes, sizeof bytes);
  });
  // An infinite scale would saturate gates at random, and so pass for a result.
  return peak < __builtin_inff() ? peak / steps : __builtin_nanf("");
}

}  // namespace
}  // namespace seqsmith
