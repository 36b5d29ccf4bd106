#include "layers/linear.h"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <stdexcept>

namespace seqsmith {
namespace {

// Blocks of a general product: the packed right block and the left one fit a 512 kB cache together.
constexpr Index block_rows = 96, block_columns = 512, block_words = 256;

Index per_word(Format format) { return format == Format::fp32 ? 1 : format == Format::bf16 ? 2 : 4; }

const FormatKernels& kernels_for(const Kernels& kernels, Format format) {
  const FormatKernels& found = kernels.formats[int(format)];
  if (!found.multiply) throw std::invalid_argument("this processor has no bf16 instructions");
  return found;
}

Index strip_stride(const Kernels& kernels, Index words) {
  return padded_stride(round_up(words, kernels.lanes) * kernels.lanes);
}

Operand part(const Operand& whole, Index line, Index lines, Index depth_start, Index depth) {
  return {whole.data + line * whole.line_stride + depth_start * whole.depth_stride, lines, depth,
          whole.line_stride, whole.depth_stride};
}

// Points `product` at `left` as words. Fp32 rows are read where they lie; the rest goes through a buffer
// that is valid until this thread's next call.
void set_left(Product& product, const Kernels& kernels, Format format, const Operand& left) {
  product.rows = left.lines;
  product.words = divide_up(left.depth, per_word(format));
  if (format == Format::fp32 && left.depth_stride == 1) {
    product.left = reinterpret_cast<const Word*>(left.data);
    product.left_stride = left.line_stride;
    return;
  }
  thread_local Buffer word_buffer, scale_buffer;
  const Index stride = padded_stride(product.words);
  Word* words = word_buffer.reserve<std::uint32_t>(left.lines * stride);
  product.left = words;
  product.left_stride = stride;
  if (format != Format::int8) return kernels_for(kernels, format).pack_left(left, words, stride);
  float* scales = scale_buffer.reserve<float>(left.lines);
  kernels.quantise(left, words, stride, scales);
  product.row_scales = scales;
}

// The size of equal blocks, each a multiple of `unit`, that cover `size` without a small remainder.
Index even_block(Index size, Index largest, Index unit) {
  return round_up(divide_up(size, divide_up(size, largest)), unit);
}

void serial_matmul(const Kernels& kernels, Format format, const Operand& left, const Operand& right,
                   float* out, Index out_stride, const float* bias, bool accumulate) {
  thread_local Buffer right_buffer;
  const FormatKernels& loops = kernels_for(kernels, format);
  const Index depth_step = even_block(left.depth, block_words * per_word(format), 32);
  const Index column_step = even_block(right.lines, block_columns, 64);
  Product product{};
  product.out_stride = out_stride;
  product.strip_stride = strip_stride(kernels, depth_step / per_word(format));
  Word* packed = right_buffer.reserve<std::uint32_t>(column_step / kernels.lanes * product.strip_stride);
  product.right = packed;

  for (Index column = 0; column < right.lines; column += column_step) {
    product.columns = std::min(column_step, right.lines - column);
    for (Index start = 0; start < left.depth; start += depth_step) {
      const Index depth = std::min(depth_step, left.depth - start);
      loops.pack_right(part(right, column, product.columns, start, depth), packed, product.strip_stride);
      product.bias = bias && start == 0 ? bias + column : nullptr;
      product.accumulate = accumulate || start > 0;
      for (Index row = 0; row < left.lines; row += block_rows) {
        set_left(product, kernels, format,
                 part(left, row, std::min(block_rows, left.lines - row), start, depth));
        product.out = out + row * out_stride + column;
        loops.multiply(product);
      }
    }
  }
}

}  // namespace

Word* PackedWeights::lay_out(const Kernels& kernels, Format format, Index outputs, Index inputs) {
  kernels_ = &kernels;
  format_ = format;
  outputs_ = outputs;
  inputs_ = inputs;
  strip_stride_ = strip_stride(kernels, divide_up(inputs, per_word(format)));
  return words_.reserve<std::uint32_t>(divide_up(outputs, kernels.lanes) * strip_stride_);
}

void PackedWeights::pack(const Kernels& kernels, Format format, const Operand& weights, Threads threads) {
  const FormatKernels& loops = kernels_for(kernels, format);
  Word* words = lay_out(kernels, format, weights.lines, weights.depth);
  parallel_ranges(threads.worth(8.0 * double(inputs_ * outputs_)), outputs_, 64, [&](Index begin, Index end) {
    loops.pack_right(part(weights, begin, end - begin, 0, inputs_),
                     words + begin / kernels.lanes * strip_stride_, strip_stride_);
  });
}

void PackedWeights::pack(const Kernels& kernels, Matrix<const std::int8_t> weights, const float* scales) {
  if (weights.columns > widest_int8) throw std::invalid_argument("int8 weights are too wide");
  Word* words = lay_out(kernels, Format::int8, weights.rows, weights.columns);
  const Index lanes = kernels.lanes;
  std::fill_n(words, divide_up(outputs_, lanes) * strip_stride_, 0u);
  scales_.assign(scales, scales + outputs_);
  offsets_.resize(std::size_t(outputs_));
  for (Index output = 0; output < outputs_; ++output) {
    const std::int8_t* row = weights[output];
    Word* column = words + output / lanes * strip_stride_ + output % lanes;
    for (Index input = 0; input < inputs_; input += 4)
      std::memcpy(column + input / 4 * lanes, row + input, std::size_t(std::min<Index>(4, inputs_ - input)));
    offsets_[std::size_t(output)] = activation_zero * std::accumulate(row, row + inputs_, 0);
  }
}

void PackedWeights::apply(Matrix<const float> in, Matrix<float> out, const ProductOptions& options) const {
  Product whole{};
  set_left(whole, *kernels_, format_, rows_of(in));
  whole.strip_stride = strip_stride_;
  whole.out_stride = out.stride;
  whole.accumulate = options.accumulate;
  whole.backwards = options.backwards;
  auto multiply_columns = [&](Index begin, Index end) {
    Product product = whole;
    product.columns = end - begin;
    product.right = words_.data<std::uint32_t>() + begin / kernels_->lanes * strip_stride_;
    product.out = out.data + begin;
    if (options.bias) product.bias = options.bias + begin;
    if (format_ == Format::int8) {
      product.column_scales = scales_.data() + begin;
      product.column_offsets = offsets_.data() + begin;
    }
    kernels_->formats[int(format_)].multiply(product);
  };
  if (options.threads.count == 1) return multiply_columns(0, outputs_);
  parallel_ranges(options.threads, outputs_, 64, multiply_columns);
}

void matmul(const Kernels& kernels, Format format, const Operand& left, const Operand& right,
            Matrix<float> out, const ProductOptions& options) {
  if (left.lines == 0 || right.lines == 0) return;
  if (left.depth == 0) {
    for (Index row = 0; row < out.rows; ++row) {
      if (!options.accumulate) std::fill_n(out[row], out.columns, 0.0f);
      if (options.bias) kernels.add(options.bias, out[row], out.columns);
    }
    return;
  }
  // Each thread packs all of one operand, so it is the larger one that is cut.
  const Threads threads =
      options.threads.worth(double(left.lines) * double(right.lines) * double(left.depth));
  if (left.lines >= right.lines) {
    parallel_ranges(threads, left.lines, 8, [&](Index begin, Index end) {
      serial_matmul(kernels, format, part(left, begin, end - begin, 0, left.depth), right, out[begin],
                    out.stride, options.bias, options.accumulate);
    });
  } else {
    parallel_ranges(threads, right.lines, 16, [&](Index begin, Index end) {
      serial_matmul(kernels, format, left, part(right, begin, end - begin, 0, right.depth), out.data + begin,
                    out.stride, options.bias ? options.bias + begin : nullptr, options.accumulate);
    });
  }
}

}  // namespace seqsmith
