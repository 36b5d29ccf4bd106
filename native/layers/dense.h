// A model file's tensors, and the layers that inference makes of them.
#pragma once

#include <set>
#include <span>
#include <string>

#include "io/model_file.h"
#include "layers/linear.h"

namespace seqsmith {

// A linear layer as a model file holds it: fp32, or int8 with a scale for each row.
struct Weights {
  Matrix<const float> values;
  Matrix<const std::int8_t> quantised;
  std::span<const float> scales, bias;

  Index rows() const { return values.data ? values.rows : quantised.rows; }
  Index columns() const { return values.data ? values.columns : quantised.columns; }
  // The part that reads these inputs. Only the first part has the bias.
  Weights column_range(Index first, Index count) const;
};

Matrix<const float> in_fp32(const Weights& weights, Buffer& buffer);

class Dense {
 public:
  Dense(const Kernels& kernels, const Weights& source);

  Index outputs() const { return weights_.outputs(); }
  // See Product for `backwards`.
  Matrix<float> apply(Matrix<const float> in, Buffer& out, bool backwards = false) const;
  void write(Matrix<const float> in, Matrix<float> out, bool backwards = false) const;
  void add(Matrix<const float> in, Matrix<float> out) const;

 private:
  const float* bias() const { return bias_.empty() ? nullptr : bias_.data(); }

  PackedWeights weights_;
  std::vector<float> bias_;
};

// Rows to look up, in fp32.
class Table {
 public:
  Table(const Weights& source, float factor);

  Index rows() const { return Index(values_.size()) / columns_; }
  Index columns() const { return columns_; }
  const float* operator[](Index row) const { return values_.data() + row * columns_; }

 private:
  std::vector<float> values_;
  Index columns_;
};

// Hands out a model file's tensors. Each method throws Error if one is missing, is not finite, or has another
// type or shape. So no size in a header is allocated before the file has shown that it holds as much.
class Tensors {
 public:
  Tensors(const Kernels& own_kernels, const TensorMap& tensors) : kernels(own_kernels), tensors_(tensors) {}

  // In fp32, or in int8 if it has scales.
  Weights matrix(const std::string& name, Index rows, Index columns) const;
  std::span<const float> floats(const std::string& name, Index size) const;
  std::vector<float> vector(const std::string& name, Index size) const;
  // Of any length, and stored in up to `most_bytes` each.
  std::vector<std::uint32_t> counts(const std::string& name, int most_bytes) const;
  // Empty if there is no such tensor.
  std::string_view optional_bytes(const std::string& name) const;
  // `prefix` + "weight", and `prefix` + "bias".
  Weights linear(const std::string& prefix, Index outputs, Index inputs, bool has_bias = true) const;
  Dense dense(const std::string& prefix, Index outputs, Index inputs, bool has_bias = true) const;

  // Refuses a tensor that nothing has asked for.
  void finish() const;

  const Kernels& kernels;

 private:
  const Tensor& find(const std::string& name) const;
  const char* take(const std::string& name, std::string_view type, std::initializer_list<Index> shape) const;

  const TensorMap& tensors_;
  mutable std::set<std::string, std::less<>> taken_;
};

void rectify(Matrix<float> values);

}  // namespace seqsmith
