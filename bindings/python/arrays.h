// Checked views of Python's arrays. Nothing reaches a kernel without passing through here.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>

#include <algorithm>
#include <span>
#include <stdexcept>
#include <string>

#include "layers/linear.h"

namespace seqsmith::bindings {

namespace nb = nanobind;

template <class T>
using Vector = nb::ndarray<T, nb::ndim<1>, nb::c_contig, nb::device::cpu>;
template <class T>
using Grid = nb::ndarray<T, nb::ndim<2>, nb::device::cpu>;
using WithoutGil = nb::call_guard<nb::gil_scoped_release>;

// An array argument that is never converted: results written to a silent copy would be lost.
constexpr auto operator""_array(const char* name, std::size_t) { return nb::arg(name).noconvert(); }

inline void require(bool condition, const char* name, const char* complaint) {
  if (!condition) throw std::invalid_argument(std::string(name) + " " + complaint);
}

template <class T>
T* aligned(T* data, const char* name) {
  require(reinterpret_cast<std::uintptr_t>(data) % alignof(T) == 0, name, "is not aligned");
  return data;
}

inline constexpr Index any = -1;

template <class T>
std::span<T> vector(const Vector<T>& array, const char* name, Index size = any) {
  require(size == any || Index(array.size()) == size, name, "has the wrong length");
  return {aligned(array.data(), name), array.size()};
}

template <class T>
std::span<T> vector(const std::optional<Vector<T>>& array, const char* name, Index size = any) {
  return array ? vector(*array, name, size) : std::span<T>{};
}

// Rows may lie apart, but each is contiguous and none overlaps the next.
template <class T>
Matrix<T> matrix(const Grid<T>& array, const char* name, Index rows = any, Index columns = any) {
  Matrix<T> view{aligned(array.data(), name), Index(array.shape(0)), Index(array.shape(1)), array.stride(0)};
  require((rows == any || view.rows == rows) && (columns == any || view.columns == columns), name,
          "has the wrong shape");
  if (view.rows <= 1 || view.columns == 0) view.stride = view.columns;
  require((array.size() == 0 || view.columns == 1 || array.stride(1) == 1) && view.stride >= view.columns,
          name, "must have contiguous rows");
  return view;
}

template <class T>
Matrix<T> matrix(const std::optional<Grid<T>>& array, const char* name, Index rows = any,
                 Index columns = any) {
  return array ? matrix(*array, name, rows, columns) : Matrix<T>{};
}

template <class T>
std::span<T> indexes(std::span<T> values, const char* name, Index limit) {
  require(std::all_of(values.begin(), values.end(), [&](Index value) { return 0 <= value && value < limit; }),
          name, "holds an index that is out of range");
  return values;
}

template <class T>
Matrix<T> indexes(Matrix<T> values, const char* name, Index limit) {
  for (Index row = 0; row < values.rows; ++row)
    indexes(std::span(values[row], std::size_t(values.columns)), name, limit);
  return values;
}

inline std::span<const std::int64_t> lengths_of(const Vector<const std::int64_t>& array, Index total) {
  const auto lengths = vector(array, "lengths");
  for (const Index length : lengths) {
    require(0 <= length && length <= total, "lengths", "do not add up to the number of positions");
    total -= length;
  }
  require(total == 0, "lengths", "do not add up to the number of positions");
  return lengths;
}

inline int thread_count(int count) {
  require(count >= 1, "threads", "must be at least 1");
  return count;
}

void bind_training(nb::module_& module);
void bind_lm_training(nb::module_& module);
void bind_transducer_training(nb::module_& module);
void bind_text(nb::module_& module);
void bind_models(nb::module_& module);
void bind_lm(nb::module_& module);
void bind_seq2seq(nb::module_& module);
void bind_labelling(nb::module_& module);
void bind_ngrams(nb::module_& module);

}  // namespace seqsmith::bindings
