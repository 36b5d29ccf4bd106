#include "layers/dense.h"

#include <algorithm>
#include <stdexcept>

#include "runtime/pause.h"

namespace seqsmith {

void require_shape(const Weights& weights, Index rows, Index columns) {
  const bool fits = rows > 0 && columns > 0 && weights.rows() == rows && weights.columns() == columns &&
                    (weights.bias.empty() || Index(weights.bias.size()) == rows) &&
                    (weights.values.data || Index(weights.scales.size()) == rows);
  if (!fits) throw std::invalid_argument("the shapes of the weights do not fit together");
}

Matrix<const float> in_fp32(const Weights& weights, Buffer& buffer) {
  if (weights.values.data) return weights.values;
  const Matrix<float> values = scratch_matrix(buffer, weights.rows(), weights.columns());
  for (Index row = 0; row < values.rows; ++row) {
    for (Index column = 0; column < values.columns; ++column)
      values[row][column] = float(weights.quantised[row][column]) * weights.scales[std::size_t(row)];
  }
  return values;
}

Dense::Dense(const Kernels& kernels, const Weights& source) : bias_(source.bias.begin(), source.bias.end()) {
  if (source.values.data) {
    weights_.pack(kernels, Format::fp32, rows_of(source.values));
  } else {
    weights_.pack(kernels, source.quantised, source.scales.data());
  }
}

Matrix<float> Dense::apply(Matrix<const float> in, Buffer& out, bool backwards) const {
  const Matrix<float> result = scratch_matrix(out, in.rows, outputs());
  write(in, result, backwards);
  return result;
}

void Dense::write(Matrix<const float> in, Matrix<float> out, bool backwards) const {
  Pauses::offer();
  weights_.apply(in, out, {.bias = bias(), .backwards = backwards});
}

void Dense::add(Matrix<const float> in, Matrix<float> out) const {
  Pauses::offer();
  weights_.apply(in, out, {.bias = bias(), .accumulate = true});
}

Table::Table(const Weights& source, float factor) : columns_(source.columns()) {
  Buffer buffer;
  const Matrix<const float> rows = in_fp32(source, buffer);
  values_.reserve(std::size_t(rows.rows * columns_));
  for (Index row = 0; row < rows.rows; ++row) {
    for (Index column = 0; column < columns_; ++column) values_.push_back(rows[row][column] * factor);
  }
}

const Weights& Tensors::matrix(const std::string& name, Index rows, Index columns) const {
  const auto found = matrices.find(name);
  if (found == matrices.end()) throw std::invalid_argument("there is no matrix " + name);
  require_shape(found->second, rows, columns);
  return found->second;
}

std::vector<float> Tensors::vector(const std::string& name, Index size) const {
  const auto found = vectors.find(name);
  if (found == vectors.end() || Index(found->second.size()) != size)
    throw std::invalid_argument("there is no vector " + name + " of the right length");
  return {found->second.begin(), found->second.end()};
}

Dense Tensors::dense(const std::string& prefix, Index outputs, Index inputs) const {
  Weights weights = matrix(prefix + "weight", outputs, inputs);
  const auto bias =
      vectors.contains(prefix + "bias") ? vector(prefix + "bias", outputs) : std::vector<float>{};
  weights.bias = bias;
  return {kernels, weights};
}

void rectify(Matrix<float> values) {
  for (Index row = 0; row < values.rows; ++row) {
    std::transform(values[row], values[row] + values.columns, values[row],
                   [](float value) { return std::max(value, 0.0f); });
  }
}

}  // namespace seqsmith
