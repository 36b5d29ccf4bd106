// A model file's tensors, and the layers that inference makes of them.
#pragma once

#include <map>
#include <span>
#include <string>

#include "layers/linear.h"

namespace seqsmith {

// A linear layer as a model file holds it: fp32, or int8 with a scale for each row.
struct Weights {
  Matrix<const float> values;
  Matrix<const std::int8_t> quantised;
  std::span<const float> scales, bias;

  Index rows() const { return values.data ? values.rows : quantised.rows; }
  Index columns() const { return values.data ? values.columns : quantised.columns; }
};

// Throws std::invalid_argument unless the weights, their scales and their bias have this shape.
void require_shape(const Weights& weights, Index rows, Index columns);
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

// Tensors by name. Each method throws std::invalid_argument if one is missing or has another shape.
struct Tensors {
  const Kernels& kernels;
  std::map<std::string, Weights> matrices;
  std::map<std::string, std::span<const float>> vectors;

  const Weights& matrix(const std::string& name, Index rows, Index columns) const;
  std::vector<float> vector(const std::string& name, Index size) const;
  // `prefix` + "weight" and, if there is one, `prefix` + "bias".
  Dense dense(const std::string& prefix, Index outputs, Index inputs) const;
};

void rectify(Matrix<float> values);

}  // namespace seqsmith
