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

// Each lane's lowest byte. GCC would take them out one by one.
SEQSMITH_INLINE Bytes lowest_bytes(Words words) {
#if defined(__AVX512F__)
  return Bytes(_mm512_maskz_cvtepi32_epi8(0xffff, __m512i(words)));
#elif defined(__AVX2__)
  const __m256i halves = _mm256_shuffle_epi8(__m256i(words), _mm256_set1_epi32(0x0c080400));
  return Bytes(_mm_unpacklo_epi32(_mm256_castsi256_si128(halves), _mm256_extracti128_si256(halves, 1))[0]);
#else
  return __builtin_convertvector(words, Bytes);
#endif
}

void quantise(const Operand& operand, Word* out, Index row_stride, float* scales) {
  const Operand in = operand;
  constexpr float steps = activation_zero - 1;
  // Several rows at a time, stage by stage, so that no row waits for its own scale.
  constexpr Index together = 8;
  for (Index first = 0; first < in.lines; first += together) {
    const Index count = smaller(together, in.lines - first);
    float factors[together];
    for (Index row = 0; row < count; ++row) {
      // Compared as integers, a NaN is the largest magnitude. It then reaches the product through the scale.
      auto larger = [](Ints a, Ints b) { return a > b ? a : b; };
      const float* values = in.data + (first + row) * in.line_stride;
      Ints peaks{};
      for_each_vector(
          in.depth, [&](Index i, auto at) { peaks = larger(peaks, Ints(at.load(values + i)) & 0x7fffffff); });
      const float peak = Floats(spread(peaks, larger))[0];
      factors[row] = peak > 1e-30f ? steps / peak : 0.0f;
      // An infinite scale would saturate gates at random, and so pass for a result.
      scales[first + row] = peak < __builtin_inff() ? peak / steps : __builtin_nanf("");
    }
    for (Index row = 0; row < count; ++row) {
      const float* values = in.data + (first + row) * in.line_stride;
      Word* words = out + (first + row) * row_stride;
      const Floats factor = splat(factors[row]);
      for_each_vector(in.depth, [&](Index i, auto at) {
        const Bytes bytes =
            lowest_bytes(Words(multiply_add(at.load(values + i), factor, splat(rounder + activation_zero))));
        __builtin_memcpy(words + std::size_t(i) / 4, &bytes, sizeof bytes);
      });
    }
  }
}

}  // namespace
}  // namespace seqsmith
