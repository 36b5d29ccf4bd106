// Matrix products: against weights that are packed once, and between any two matrices.
#pragma once

#include <algorithm>
#include <vector>

#include "runtime/buffer.h"
#include "runtime/parallel.h"

namespace seqsmith {

template <class T>
struct Matrix {
  T* data = nullptr;
  Index rows = 0, columns = 0, stride = 0;

  T* operator[](Index row) const { return data + row * stride; }
  operator Matrix<const T>() const { return {data, rows, columns, stride}; }
  Matrix top(Index count) const { return {data, count, columns, stride}; }
  Matrix row_range(Index first, Index count) const { return {data + first * stride, count, columns, stride}; }
  Matrix column_range(Index first, Index count) const { return {data + first, rows, count, stride}; }
};

inline Operand rows_of(Matrix<const float> m) { return {m.data, m.rows, m.columns, m.stride, 1}; }
inline Operand columns_of(Matrix<const float> m) { return {m.data, m.columns, m.rows, 1, m.stride}; }

inline Matrix<float> scratch_matrix(Buffer& buffer, Index rows, Index columns) {
  const Index stride = padded_stride(columns);
  Index size;
  if (__builtin_mul_overflow(rows, stride, &size))
    throw std::bad_alloc();  // WebAssembly's sizes have 32 bits
  return {buffer.reserve<float>(size), rows, columns, stride};
}

// Contiguous matrices from the pool, which go back when their owner ends.
class Scratch {
 public:
  ~Scratch() {
    for (auto& buffer : lent_) return_buffer(std::move(buffer));
  }
  Matrix<float> matrix(Index rows, Index columns) {
    return {lent_.emplace_back(borrow_buffer(rows * columns))->data<float>(), rows, columns, columns};
  }
  Matrix<float> zeros(Index rows, Index columns) {
    const Matrix<float> result = matrix(rows, columns);
    std::fill_n(result.data, rows * columns, 0.0f);
    return result;
  }

 private:
  std::vector<std::unique_ptr<Buffer>> lent_;
};

struct ProductOptions {
  const float* bias = nullptr;
  bool accumulate = false;
  bool backwards = false;  // see Product
  Threads threads = {};
};

// Weights in the kernels' layout. Once packed they are only read, so threads may share them.
class PackedWeights {
 public:
  static constexpr Index widest_int8 = 1 << 17;  // beyond it, an int32 sum could overflow

  // Each line of `weights` makes one output.
  void pack(const Kernels& kernels, Format format, const Operand& weights, Threads threads = {});
  void pack(const Kernels& kernels, Matrix<const std::int8_t> weights, const float* scales);

  Index inputs() const { return inputs_; }
  Index outputs() const { return outputs_; }
  // out[rows, outputs] = in[rows, inputs] · weightsᵀ
  void apply(Matrix<const float> in, Matrix<float> out, const ProductOptions& options = {}) const;

 private:
  Word* lay_out(const Kernels& kernels, Format format, Index outputs, Index inputs);

  const Kernels* kernels_ = nullptr;
  Format format_ = Format::fp32;
  Index inputs_ = 0, outputs_ = 0, strip_stride_ = 0;
  Buffer words_;
  std::vector<float> scales_;
  std::vector<std::int32_t> offsets_;
};

// out[i, j] = line i of left · line j of right
void matmul(const Kernels& kernels, Format format, const Operand& left, const Operand& right,
            Matrix<float> out, const ProductOptions& options);

}  // namespace seqsmith
