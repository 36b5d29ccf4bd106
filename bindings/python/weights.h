// Weights on their way from a model file to a model.
#pragma once

#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>

#include "arrays.h"
#include "kernels/dispatch.h"
#include "layers/dense.h"

namespace seqsmith::bindings {

// Keeps the arrays of one linear layer alive until a model has packed them.
struct Linear {
  std::optional<Grid<const float>> values;
  std::optional<Grid<const std::int8_t>> quantised;
  std::optional<Vector<const float>> scales, bias;

  Weights view() const {
    require(!bias || bias->size() > 0, "bias", "has the wrong length");
    return {matrix(values, "weight"), matrix(quantised, "weight"), vector(scales, "scales"),
            vector(bias, "bias")};
  }
};

using Matrices = std::map<std::string, Linear>;
using Vectors = std::map<std::string, Vector<const float>>;

inline Tensors tensors_of(const Matrices& matrices, const Vectors& vectors) {
  Tensors tensors{active_kernels(), {}, {}};
  for (const auto& [name, linear] : matrices) tensors.matrices[name] = linear.view();
  for (const auto& [name, values] : vectors) tensors.vectors[name] = vector(values, "vector");
  return tensors;
}

}  // namespace seqsmith::bindings
