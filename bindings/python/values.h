// Python's strings and values as the core's, and a call to a model.
#pragma once

#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/vector.h>

#include "arrays.h"
#include "models/model.h"

namespace seqsmith::bindings {

// A str. Unlike nanobind's own strings, it may hold lone surrogates.
struct Text : std::string {};

std::string text_of(nb::handle text);
nb::object to_str(std::string_view text);
nb::list to_strs(const auto& texts) {
  nb::list list;
  for (const std::string_view text : texts) list.append(to_str(text));
  return list;
}

// The named tuple that takes the place of an object, or of each in a list; and the forms of its fields.
struct Form {
  Form(nb::handle kind, const nb::kwargs& inner);

  nb::object type;
  std::vector<std::pair<std::string, std::shared_ptr<const Form>>> fields;
};

Json to_json(nb::handle value, int depth = 0);
nb::object to_python(const Json& value, const Form* form = nullptr);

// A copy, which Python may keep.
template <class T>
nb::object to_array(std::vector<T> values, std::initializer_list<std::size_t> shape = {}) {
  const std::size_t size = values.size();
  values.reserve(1);  // NumPy takes no null
  auto* kept = new std::vector<T>(std::move(values));
  const nb::capsule owner(kept, [](void* own) noexcept { delete static_cast<std::vector<T>*>(own); });
  using Array = nb::ndarray<nb::numpy, T>;
  return (shape.size() ? Array(kept->data(), shape, owner) : Array(kept->data(), {size}, owner)).cast();
}

template <class T>
nb::object to_array(std::span<T> values) {
  return to_array(std::vector<std::remove_const_t<T>>(values.begin(), values.end()));
}

template <class T>
nb::object to_array(Matrix<T> rows) {
  std::vector<std::remove_const_t<T>> values;
  for (Index row = 0; row < rows.rows; ++row)
    values.insert(values.end(), rows[row], rows[row] + rows.columns);
  return to_array(std::move(values), {std::size_t(rows.rows), std::size_t(rows.columns)});
}

void copy_from(nb::handle array, Matrix<float> out);

// Keeps a Python object alive for code that runs without the GIL.
using Held = std::shared_ptr<nb::object>;
Held hold(nb::object object);

// Runs work(inputs) without the GIL, and returns what it delivers.
nb::list run_call(const nb::list& inputs, Call& call, const Form* form,
                  const std::function<void(const Json::Array&)>& work);

// Binds a model's method as method(inputs, call, form) -> results.
template <class Kind>
void bind_answering(auto& type, const char* name, void (Kind::*method)(const Json::Array&, Call&) const) {
  auto answer = [method](const Kind& model, const nb::list& inputs, Call& call, const Form* form) {
    return run_call(inputs, call, form, [&](const Json::Array& given) { (model.*method)(given, call); });
  };
  type.def(name, answer, nb::arg("inputs"), nb::arg("call"), nb::arg("form").none());
}

}  // namespace seqsmith::bindings

template <>
struct nanobind::detail::type_caster<seqsmith::bindings::Text> {
  NB_TYPE_CASTER(seqsmith::bindings::Text, const_name("str"))

  bool from_python(handle source, uint8_t, cleanup_list*) noexcept {
    if (!PyUnicode_Check(source.ptr())) return false;
    try {
      value = {seqsmith::bindings::text_of(source)};
    } catch (const std::exception&) {
      return false;
    }
    return true;
  }
};
