// A network's parameters by their names in a model file, each with the sum of its gradient or all without.
#pragma once

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <map>

#include "arrays.h"
#include "train/pass.h"

namespace seqsmith::bindings {

using AnyWeights = nb::ndarray<const float, nb::c_contig, nb::device::cpu>;
using Sums = std::vector<Vector<float>>;

class NamedTensors {
 public:
  NamedTensors(const std::vector<std::string>& names, const std::vector<AnyWeights>& tensors,
               const Sums& sums) {
    require(names.size() == tensors.size(), "weights", "has the wrong length");
    require(sums.empty() || sums.size() == tensors.size(), "gradients", "has the wrong length");
    for (std::size_t i = 0; i < names.size(); ++i) {
      require((tensors[i].ndim() == 1 || tensors[i].ndim() == 2) && tensors[i].size() > 0, "weights",
              "must be vectors or matrices, and not empty");
      left_[names[i]] = {&tensors[i], sums.empty()
                                          ? nullptr
                                          : vector(sums[i], "gradients", Index(tensors[i].size())).data()};
    }
  }

  bool has(const std::string& name) const { return left_.contains(name); }

  Index width(const std::string& name) const {
    require(has(name), name.c_str(), "is missing");
    const AnyWeights& tensor = *left_.at(name).first;
    return Index(tensor.shape(tensor.ndim() - 1));
  }

  // `rows` may be `any`.
  void take(const std::string& name, Index rows, Index columns, Matrix<const float>& weight,
            Matrix<float>& gradient) {
    require(width(name) == columns, name.c_str(), "has the wrong shape");
    const auto [tensor, place] = left_.extract(name).mapped();
    weight = {aligned(tensor->data(), name.c_str()), Index(tensor->size()) / columns, columns, columns};
    gradient = {place, weight.rows, columns, columns};
    require(rows == any || rows == weight.rows, name.c_str(), "has the wrong shape");
  }

  void take(const std::string& prefix, Cell cell, Index inputs, Index hidden,
            RecurrentWeights<const float>& layer, RecurrentWeights<float>& d_layer) {
    const Index terms = gate_count(cell) * hidden;
    take(prefix + "input_weight", terms, inputs, layer.input, d_layer.input);
    take(prefix + "input_bias", 1, terms, layer.input_bias, d_layer.input_bias);
    take(prefix + "recurrent_weight", terms, hidden, layer.recurrent, d_layer.recurrent);
    if (cell == Cell::gru)
      take(prefix + "recurrent_bias", 1, terms, layer.recurrent_bias, d_layer.recurrent_bias);
  }

  void finish() const { require(left_.empty(), "weights", "hold a tensor that has no place"); }

 private:
  std::map<std::string, std::pair<const AnyWeights*, float*>> left_;
};

}  // namespace seqsmith::bindings
