// What the checks share: random arrays, a tolerant comparison, and a recurrent cell in double precision.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <deque>
#include <numeric>
#include <random>
#include <vector>

#include "io/model_file.h"
#include "kernels/dispatch.h"
#include "train/recurrent.h"

namespace seqsmith {

void check_products(const Kernels& kernels);
void check_layers(const Kernels& kernels);
void check_generation(const Kernels& kernels);
void check_language_training(const Kernels& kernels);
void check_labelling(const Kernels& kernels);

using Doubles = std::vector<double>;

inline int failures = 0;
inline std::mt19937 generator(1);

inline void expect_near(double found, double wanted, double tolerance, const char* what) {
  if (std::abs(found - wanted) <= tolerance * (1 + std::abs(wanted))) return;
  if (++failures <= 20) std::fprintf(stderr, "%s: %.9g, not %.9g\n", what, found, wanted);
}

// Allocated to the exact size, so that a sanitizer sees any access past the end.
struct Array {
  Index rows, columns;
  std::vector<float> values;

  Array(Index row_count, Index column_count, float bound = 1)
      : rows(row_count), columns(column_count), values(rows * columns) {
    std::uniform_real_distribution<float> uniform(-bound, bound);
    for (float& value : values) value = uniform(generator);
  }
  Matrix<float> view() { return {values.data(), rows, columns, columns}; }
  float* operator[](Index row) { return view()[row]; }
};

// Random tensors, as a model file would hold them.
struct RandomTensors {
  std::deque<Array> arrays;
  TensorMap map;

  Array& matrix(const std::string& name, Index rows, Index columns, float bound = 1) {
    return add(name, {std::uint64_t(rows), std::uint64_t(columns)}, Array(rows, columns, bound));
  }
  // The bias is zero, so that the plain loops need none.
  void bias(const std::string& name, Index size) { add(name, {std::uint64_t(size)}, Array(1, size, 0)); }
  Array& linear(const std::string& prefix, Index outputs, Index inputs, float bound = 1,
                bool has_bias = true) {
    if (has_bias) bias(prefix + "bias", outputs);
    return matrix(prefix + "weight", outputs, inputs, bound);
  }

 private:
  Array& add(const std::string& name, std::vector<std::uint64_t> shape, Array given) {
    Array& array = arrays.emplace_back(std::move(given));
    map[name] = {"float32",
                 std::move(shape),
                 {reinterpret_cast<const char*>(array.values.data()), array.values.size() * sizeof(float)}};
    return array;
  }
};

inline double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

// One time step by PyTorch's equations. `state` is h, then c.
inline void advance(Cell cell, Array& weights, const double* input, double* state) {
  const Index n = weights.columns;
  Doubles recurrent;
  for (Index row = 0; row < weights.rows; ++row)
    recurrent.push_back(std::inner_product(state, state + n, weights[row], 0.0));
  for (Index u = 0; u < n; ++u) {
    auto term = [&](int gate) { return input[gate * n + u] + recurrent[gate * n + u]; };
    double &h = state[u], &c = state[n + u];
    if (cell == Cell::lstm) {
      c = sigmoid(term(1)) * c + sigmoid(term(0)) * std::tanh(term(2));
      h = sigmoid(term(3)) * std::tanh(c);
    } else if (cell == Cell::gru) {
      const double candidate = std::tanh(input[2 * n + u] + sigmoid(term(0)) * recurrent[2 * n + u]);
      h = candidate + sigmoid(term(1)) * (h - candidate);
    } else {
      h = std::tanh(term(0));
    }
  }
}

}  // namespace seqsmith
