// Model files, what all models share, and the core's errors.
#include <nanobind/stl/string.h>

#include "kernels/dispatch.h"
#include "values.h"

namespace seqsmith::bindings {
namespace {

using AnyArray = nb::ndarray<nb::ro, nb::c_contig, nb::device::cpu>;

nb::tuple parse_file(const nb::bytes& content) {
  const ModelFile file = ModelFile::parse({content.c_str(), content.size()});
  nb::dict tensors;
  for (const auto& [name, tensor] : file.tensors)
    tensors[to_str(name)] =
        nb::make_tuple(nb::bytearray(tensor.bytes.data(), tensor.bytes.size()), tensor.type, tensor.shape);
  return nb::make_tuple(to_python(file.header), tensors);
}

std::shared_ptr<Model> open(const nb::dict& header, const nb::dict& tensors, bool checks_ranges) {
  ModelFile file{to_json(header), {}};
  std::vector<AnyArray> arrays;
  for (const auto [name, given] : tensors) {
    const AnyArray& array = arrays.emplace_back(nb::cast<AnyArray>(given));
    const auto* data = static_cast<const char*>(array.data());
    require(reinterpret_cast<std::uintptr_t>(data) % array.itemsize() == 0, "a tensor", "is not aligned");
    file.tensors[text_of(nb::str(name))] = {text_of(given.attr("dtype").attr("__str__")()),
                                            {array.shape_ptr(), array.shape_ptr() + array.ndim()},
                                            {data, array.nbytes()}};
  }
  const nb::gil_scoped_release released;
  if (checks_ranges) file.check_ranges();
  return open_model(active_kernels(), file);
}

void create_call(Call* place, const nb::dict& settings, int threads, Index first_number,
                 nb::callable memory_limit) {
  auto limit = [own = hold(std::move(memory_limit))] {
    const nb::gil_scoped_acquire gil;
    return nb::cast<double>((*own)());
  };
  new (place) Call{{to_json(settings), Fault::setting},
                   {},
                   limit,
                   thread_count(threads),
                   Offsets::characters,
                   first_number};
}

void translate(const std::exception_ptr& thrown, void*) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    const nb::object made = nb::module_::import_("seqsmith.errors")
                                .attr("from_core")(int(error.fault), to_str(error.what()), error.setting);
    PyErr_SetObject(made.type().ptr(), made.ptr());
  }
}

}  // namespace

void bind_models(nb::module_& module) {
  using namespace nb::literals;

  nb::register_exception_translator(translate);
  module.attr("FORMAT_VERSION") = latest_format_version;
  module.def("parse_file", parse_file, "content"_a);
  module.def("open_model", open, "header"_a, "tensors"_a, "checks_ranges"_a);

  nb::class_<Form>(module, "Form").def(nb::init<nb::handle, const nb::kwargs&>());
  nb::class_<Call>(module, "Call")
      .def("__init__", create_call, "settings"_a, "threads"_a, "first_number"_a, "memory_limit"_a)
      .def_prop_ro("warnings", [](const Call& call) { return to_strs(call.warnings); });

  nb::class_<Model> model(module, "Model");
  model.def("info", [](const Model& own) { return to_python(own.info()); });
  bind_answering(model, "predict", &Model::predict);
  bind_answering(model, "score", &Model::score);
}

}  // namespace seqsmith::bindings
