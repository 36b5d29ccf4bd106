// Matrix products in each format.
#include "checks.h"

namespace seqsmith {
namespace {

void check_product(const Kernels& kernels, Format format, Index rows, Index columns, Index depth) {
  for (const int layout : {0, 1, 2, 3}) {
    Array a = layout & 1 ? Array(depth, rows) : Array(rows, depth);
    Array b = layout & 2 ? Array(depth, columns) : Array(columns, depth);
    const Operand left = layout & 1 ? columns_of(a.view()) : rows_of(a.view());
    const Operand right = layout & 2 ? columns_of(b.view()) : rows_of(b.view());
    Array bias(1, columns), old(rows, columns), out = old;
    matmul(kernels, format, left, right, out.view(), {.bias = bias[0], .accumulate = true});
    const double tolerance = (format == Format::bf16 ? 5e-3 : 1e-6) * std::sqrt(double(depth));
    for (Index row = 0; row < rows; ++row) {
      for (Index column = 0; column < columns; ++column) {
        double sum = double(old[row][column]) + bias[0][column];
        for (Index i = 0; i < depth; ++i) {
          sum += double(left.data[row * left.line_stride + i * left.depth_stride]) *
                 right.data[column * right.line_stride + i * right.depth_stride];
        }
        expect_near(out[row][column], sum, tolerance, "product");
      }
    }
  }
}

// Inputs are whole numbers that peak at 63, so quantising them loses nothing and the sums are exact.
// The first rows of both sides hold the extremes, whose pairs would saturate an int16 if any did.
void check_int8_product(const Kernels& kernels, Index rows, Index columns, Index depth) {
  Array in(rows, depth, 63), out(rows, columns), drawn(columns, depth, 127);
  for (float& value : in.values) value = std::round(value);
  for (Index row = 0; row < rows; ++row) std::fill_n(in[row], row < 2 ? depth : 1, row % 2 ? -63.0f : 63.0f);
  std::vector<std::int8_t> weights(drawn.values.begin(), drawn.values.end());
  std::fill_n(weights.begin(), depth, -128);
  if (columns > 1) std::fill_n(weights.begin() + depth, depth, 127);
  const std::vector<float> scales(columns, 0.5f);

  PackedWeights packed;
  packed.pack(kernels, {weights.data(), columns, depth, depth}, scales.data());
  packed.apply(in.view(), out.view());
  for (Index row = 0; row < rows; ++row) {
    for (Index column = 0; column < columns; ++column) {
      const double sum = std::inner_product(in[row], in[row] + depth, &weights[column * depth], 0.0);
      expect_near(out[row][column], sum / 2, 0, "int8 product");
    }
  }
  in[0][depth / 2] = NAN;
  packed.apply(in.view(), out.view());
  expect_near(std::isnan(out[0][0]), true, 0, "a NaN passes through an int8 product");
}

}  // namespace

void check_products(const Kernels& kernels) {
  const Index shapes[][3] = {{1, 1, 1}, {1, 131, 67}, {7, 17, 3}, {13, 65, 33}, {2, 515, 5}, {99, 3, 259}};
  for (const auto& [rows, columns, depth] : shapes) {
    check_product(kernels, Format::fp32, rows, columns, depth);
    if (kernels.formats[int(Format::bf16)].multiply)
      check_product(kernels, Format::bf16, rows, columns, depth);
    check_int8_product(kernels, rows, columns, depth);
  }
}

}  // namespace seqsmith
