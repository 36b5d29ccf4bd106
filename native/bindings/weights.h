// Weights on their way from a model file to a model.
#pragma once

#include "bindings/arrays.h"
#include "dense.h"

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

}  // namespace seqsmith::bindings
