#include "values.h"

#include <nanobind/stl/string.h>

#include <cmath>

namespace seqsmith::bindings {
namespace {

using Kind = Json::Kind;

constexpr int deepest = 100;

nb::object checked(PyObject* made) {
  if (!made) throw nb::python_error();
  return nb::steal(made);
}

// Results hold no cycles, so the collections that their making would set off could free nothing.
struct WithoutCollector {
  const bool was_on = PyGC_Disable();
  ~WithoutCollector() {
    if (was_on) PyGC_Enable();
  }
};

Json whole_of(nb::handle value) {
  const double rounded = PyLong_AsDouble(value.ptr());
  if (rounded == -1 && PyErr_Occurred())
    return PyErr_Clear(), Json("a number that is too large", Kind::foreign);
  return std::abs(rounded) < 1e15 ? Json(std::int64_t(rounded))
                                  : Json::whole(text_of(nb::str(nb::int_(value))));
}

nb::object to_named_tuple(const Json& value, const Form& form) {
  const nb::object fields = checked(PyTuple_New(std::ssize(form.fields)));
  for (Py_ssize_t place = 0; const auto& [name, inner] : form.fields)
    PyTuple_SET_ITEM(fields.ptr(), place++, to_python(value[name], inner.get()).release().ptr());
  // Its own __new__ is Python, and would take longer than a small model does.
  return checked(PyTuple_Type.tp_new(reinterpret_cast<PyTypeObject*>(form.type.ptr()),
                                     nb::make_tuple(fields).ptr(), nullptr));
}

}  // namespace

std::string text_of(nb::handle text) {
  PyObject* const own = text.ptr();
  if (PyUnicode_IS_ASCII(own))
    return {static_cast<const char*>(PyUnicode_DATA(own)), std::size_t(PyUnicode_GET_LENGTH(own))};
  const nb::object bytes = checked(PyUnicode_AsEncodedString(own, "utf-8", "surrogatepass"));
  return {PyBytes_AS_STRING(bytes.ptr()), std::size_t(PyBytes_GET_SIZE(bytes.ptr()))};
}

nb::object to_str(std::string_view text) {
  return checked(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "surrogatepass"));
}

Form::Form(nb::handle kind, const nb::kwargs& inner) : type(nb::borrow(kind)) {
  require(PyType_Check(kind.ptr()) &&
              PyType_IsSubtype(reinterpret_cast<PyTypeObject*>(kind.ptr()), &PyTuple_Type),
          "kind", "must be a tuple");
  for (const nb::handle name : nb::getattr(kind, "_fields", nb::tuple()))
    fields.emplace_back(nb::cast<std::string>(name),
                        inner.contains(name) ? std::make_shared<Form>(nb::cast<Form>(inner[name])) : nullptr);
}

Json to_json(nb::handle value, int depth) {
  PyObject* const own = value.ptr();
  if (PyUnicode_Check(own)) return text_of(value);
  if (value.is_none()) return {};
  if (PyBool_Check(own)) return own == Py_True;
  if (PyLong_Check(own)) return whole_of(value);
  if (PyBytes_Check(own))
    return {std::string(PyBytes_AS_STRING(own), std::size_t(PyBytes_GET_SIZE(own))), Kind::bytes};
  if ((PyList_Check(own) || PyTuple_Check(own)) && depth < deepest) {
    Json::Array items;
    items.reserve(nb::len(value));
    for (const nb::handle item : value) items.push_back(to_json(item, depth + 1));
    return items;
  }
  if (PyDict_Check(own) && depth < deepest) {
    Json::Object members;
    for (const auto [name, member] : nb::borrow<nb::dict>(value))
      members.emplace_back(text_of(nb::str(name)), to_json(member, depth + 1));
    return members;
  }
  if (PyNumber_Check(own) && !PySequence_Check(own)) {  // NumPy's too
    if (PyIndex_Check(own)) return whole_of(checked(PyNumber_Index(own)));
    if (nb::hasattr(value, "__float__")) return double(nb::float_(value));
  }
  return {"of type " + text_of(value.type().attr("__name__")), Kind::foreign};
}

nb::object to_python(const Json& value, const Form* form) {
  switch (value.kind()) {
    case Kind::text:
      return to_str(value.text());
    case Kind::number:
      return nb::float_(value.number());
    case Kind::boolean:
      return nb::bool_(value.number() != 0);
    case Kind::whole:
      if (std::abs(value.number()) < 1e15) return nb::int_(std::int64_t(value.number()));
      return checked(PyLong_FromString(value.digits().c_str(), nullptr, 10));
    case Kind::array: {
      // The form of a plain tuple is that of the innermost lists.
      const bool is_tuple = form && form->fields.empty() && !value.items().empty() &&
                            std::ranges::all_of(value.items(), &Json::is_number);
      const nb::object items = checked((is_tuple ? PyTuple_New : PyList_New)(std::ssize(value.items())));
      for (PyObject** next = PySequence_Fast_ITEMS(items.ptr()); const Json& item : value.items())
        *next++ = to_python(item, form).release().ptr();
      if (is_tuple) PyObject_GC_UnTrack(items.ptr());  // it holds only numbers
      return items;
    }
    case Kind::object: {
      if (form) return to_named_tuple(value, *form);
      nb::dict members;
      for (const auto& [name, member] : value.members()) members[to_str(name)] = to_python(member);
      return members;
    }
    default:
      return nb::none();
  }
}

void copy_from(nb::handle array, Matrix<float> out) {
  const auto grid = nb::cast<Grid<const float>>(array, false);
  const Matrix<const float> rows = matrix(grid, "an engine's result", out.rows, out.columns);
  for (Index row = 0; row < out.rows; ++row) std::copy_n(rows[row], out.columns, out[row]);
}

Held hold(nb::object object) {
  return {new nb::object(std::move(object)), [](nb::object* own) {
            const nb::gil_scoped_acquire gil;
            delete own;
          }};
}

nb::list run_call(const nb::list& inputs, Call& call, const Form* form,
                  const std::function<void(const Json::Array&)>& work) {
  const Json given = to_json(inputs);
  nb::list results;
  Json::Array waiting;
  auto convert = [&] {
    {
      const WithoutCollector paused;
      for (const Json& result : std::exchange(waiting, {})) results.append(to_python(result, form));
    }
    if (PyErr_CheckSignals()) throw nb::python_error();
  };
  // The last part waits for the end, so that a short call takes the GIL only once.
  call.deliver = [&, is_later = false](Json::Array part) mutable {
    if (std::exchange(is_later, true)) {
      const nb::gil_scoped_acquire gil;
      convert();
    }
    waiting = std::move(part);
  };
  {
    const nb::gil_scoped_release released;
    work(given.items());
  }
  convert();
  return results;
}

}  // namespace seqsmith::bindings
