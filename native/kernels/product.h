// The matrix product, in tiles whose sums stay in registers.
#pragma once

#include "kernels/formats.h"

namespace seqsmith {
namespace {

constexpr int tile_strips = registers / 8;
// One row needs this many independent sums to hide the latency of a multiply-add.
constexpr int single_row_strips = 8;

template <class Access>
SEQSMITH_INLINE Floats to_floats(const Product&, Index, Index, Floats sums, Access) {
  return sums;
}

template <class Access>
SEQSMITH_INLINE Floats to_floats(const Product& p, Index row, Index column, Ints sums, Access access) {
  const Ints centred = sums - Ints(access.load(p.column_offsets + column));
  return __builtin_convertvector(centred, Floats) *
         (access.load(p.column_scales + column) * p.row_scales[row]);
}

template <class Sums, class Access>
SEQSMITH_INLINE void write_sums(const Product& p, Index row, Index column, Sums sums, Access access) {
  float* out = p.out + row * p.out_stride + column;
  Floats values = to_floats(p, row, column, sums, access);
  if (p.bias) values += access.load(p.bias + column);
  if (p.accumulate) values += access.load(out);
  access.store(out, values);
}

template <class F, int rows, int strips>
[[gnu::noinline]] void multiply_tile(const Product& product, Index row, Index strip) {
  const Word* left = product.left + row * product.left_stride;
  const Word* right = product.right + strip * product.strip_stride;
  typename F::Sums sums[rows][strips] = {};
  for (Index word = 0; word < product.words; ++word) {
    Words columns[strips];
    SEQSMITH_UNROLL
    for (int s = 0; s < strips; ++s)
      columns[s] = Words(Whole{}.load(right + s * product.strip_stride + word * lanes));
    SEQSMITH_UNROLL
    for (int r = 0; r < rows; ++r) {
      const Words repeated = left[r * product.left_stride + word] + Words{};
      SEQSMITH_UNROLL
      for (int s = 0; s < strips; ++s) sums[r][s] = F::accumulate(sums[r][s], repeated, columns[s]);
    }
  }

  const Product p = product;  // a copy, or each store would force its fields to be read again
  const Index last_column = (strip + strips - 1) * lanes;
  const Part last{int(smaller(lanes, p.columns - last_column))};
  SEQSMITH_UNROLL
  for (int r = 0; r < rows; ++r) {
    SEQSMITH_UNROLL
    for (int s = 0; s < strips; ++s) {
      if (s < strips - 1 || last.count == lanes) {
        write_sums(p, row + r, (strip + s) * lanes, sums[r][s], Whole{});
      } else {
        write_sums(p, row + r, last_column, sums[r][s], last);
      }
    }
  }
}

// Turns the tile's size into template arguments.
template <class F, int most_rows, int most_strips>
SEQSMITH_INLINE void multiply_any_tile(const Product& p, Index row, Index rows, Index strip, Index strips) {
  if constexpr (most_rows > 1) {
    if (rows < most_rows)
      return multiply_any_tile<F, most_rows - 1, most_strips>(p, row, rows, strip, strips);
  }
  if constexpr (most_strips > 1) {
    if (strips < most_strips)
      return multiply_any_tile<F, most_rows, most_strips - 1>(p, row, rows, strip, strips);
  }
  multiply_tile<F, most_rows, most_strips>(p, row, strip);
}

// A panel of the right operand is fetched once, and stays in cache while all rows pass over it.
template <class F, int most_rows, int most_strips>
void multiply_panels(const Product& p) {
  const Index strips = (p.columns + lanes - 1) / lanes;
  const Index panels = (strips + most_strips - 1) / most_strips;
  const Index tiles = (p.rows + most_rows - 1) / most_rows;
  // Rows are shared evenly: a last tile of one or two would run far below full speed.
  const Index even_rows = p.rows / tiles, taller_tiles = p.rows % tiles;
  for (Index panel = 0; panel < panels; ++panel) {
    const Index strip = (p.backwards ? panels - 1 - panel : panel) * most_strips;
    for (Index tile = 0, row = 0; tile < tiles; ++tile) {
      const Index rows = even_rows + (tile < taller_tiles);
      multiply_any_tile<F, most_rows, most_strips>(p, row, rows, strip, strips - strip);
      row += rows;
    }
  }
}

template <class F>
void multiply(const Product& p) {
  if (p.rows == 1) {
    multiply_panels<F, 1, single_row_strips>(p);
  } else if (p.rows > 1) {
    multiply_panels<F, F::tile_rows, tile_strips>(p);
  }
}

}  // namespace
}  // namespace seqsmith
