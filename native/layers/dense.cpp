#include "layers/dense.h"

#include <algorithm>
#include <utility>

#include "runtime/error.h"
#include "runtime/pause.h"
#include "text/unicode.h"

namespace seqsmith {

namespace {

Error faulty(std::string_view name, std::string_view fault) {
  return {Fault::model, sentence("its tensor ", quote(name), " ", fault)};
}

std::string described(std::string_view type, const auto& shape) {
  return sentence(type, " ", Json::array_of(shape).dump());
}

template <class T>
std::vector<std::uint32_t> widened(std::string_view bytes) {
  const T* first = reinterpret_cast<const T*>(bytes.data());
  return {first, first + bytes.size() / sizeof(T)};
}

}  // namespace

Weights Weights::column_range(Index first, Index count) const {
  return {values.data ? values.column_range(first, count) : values,
          quantised.data ? quantised.column_range(first, count) : quantised, scales,
          first ? std::span<const float>{} : bias};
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

const Tensor& Tensors::find(const std::string& name) const {
  const auto found = tensors_.find(name);
  if (found == tensors_.end()) throw faulty(name, "is missing");
  taken_.insert(name);
  return found->second;
}

const char* Tensors::take(const std::string& name, std::string_view type,
                          std::initializer_list<Index> shape) const {
  const Tensor& tensor = find(name);
  if (tensor.type != type ||
      !std::ranges::equal(tensor.shape, shape, [](auto a, auto b) { return std::cmp_equal(a, b); }))
    throw faulty(name, sentence("is ", described(tensor.type, tensor.shape),
                                ", where its architecture needs ", described(type, shape)));
  if (type == "float32" && !tensor.is_finite()) throw faulty(name, "holds numbers that are not finite");
  return tensor.bytes.data();
}

Weights Tensors::matrix(const std::string& name, Index rows, Index columns) const {
  const std::string scales = name + std::string(scale_suffix);
  if (!tensors_.contains(scales))
    return {{reinterpret_cast<const float*>(take(name, "float32", {rows, columns})), rows, columns, columns},
            {},
            {},
            {}};
  if (columns > PackedWeights::widest_int8) throw faulty(name, "is too wide for int8");
  const auto* values = reinterpret_cast<const std::int8_t*>(take(name, "int8", {rows, columns}));
  return {{}, {values, rows, columns, columns}, floats(scales, rows), {}};
}

std::span<const float> Tensors::floats(const std::string& name, Index size) const {
  return {reinterpret_cast<const float*>(take(name, "float32", {size})), std::size_t(size)};
}

std::vector<float> Tensors::vector(const std::string& name, Index size) const {
  const std::span<const float> values = floats(name, size);
  return {values.begin(), values.end()};
}

std::vector<std::uint32_t> Tensors::counts(const std::string& name, int most_bytes) const {
  if (const Tensor& tensor = find(name); tensor.shape.size() == 1) {
    if (tensor.type == "uint8") return widened<std::uint8_t>(tensor.bytes);
    if (tensor.type == "uint16" && most_bytes >= 2) return widened<std::uint16_t>(tensor.bytes);
    if (tensor.type == "uint32" && most_bytes >= 4) return widened<std::uint32_t>(tensor.bytes);
  }
  throw faulty(name, "is no vector of unsigned numbers");
}

std::string_view Tensors::optional_bytes(const std::string& name) const {
  if (!tensors_.contains(name)) return {};
  const Tensor& tensor = find(name);
  if (tensor.type != "uint8" || tensor.shape.size() != 1) throw faulty(name, "is no vector of bytes");
  return tensor.bytes;
}

Weights Tensors::linear(const std::string& prefix, Index outputs, Index inputs, bool has_bias) const {
  Weights weights = matrix(prefix + "weight", outputs, inputs);
  if (has_bias) weights.bias = floats(prefix + "bias", outputs);
  return weights;
}

Dense Tensors::dense(const std::string& prefix, Index outputs, Index inputs, bool has_bias) const {
  return {kernels, linear(prefix, outputs, inputs, has_bias)};
}

void Tensors::finish() const {
  for (const auto& [name, tensor] : tensors_) {
    if (!taken_.contains(name)) throw faulty(name, "is unexpected");
  }
}

void rectify(Matrix<float> values) {
  for (Index row = 0; row < values.rows; ++row) {
    std::transform(values[row], values[row] + values.columns, values[row],
                   [](float value) { return std::max(value, 0.0f); });
  }
}

}  // namespace seqsmith
