#include <nanobind/nanobind.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "arrays.h"
#include "kernels/dispatch.h"
#include "runtime/pause.h"

NB_MODULE(_core, module) {
  using namespace seqsmith;
  namespace nb = nanobind;

  nb::set_leak_warnings(false);  // a model that is still alive at exit is no fault
  nb::enum_<Cell>(module, "Cell").value("lstm", Cell::lstm).value("gru", Cell::gru).value("rnn", Cell::rnn);

  module.def("supported_kernels", [] {
    std::vector<std::string> names;
    for (const Kernels* kernels : supported_kernels()) names.emplace_back(kernels->name);
    return names;
  });
  module.def("active_kernels", [] { return std::string(active_kernels().name); });
  module.def("activate_kernels", [](const std::string& name) { activate_kernels(name); }, nb::arg("name"));
  module.def("has_bf16", [] { return active_kernels().formats[int(Format::bf16)].multiply != nullptr; });
  module.def(
      "call_with_pauses",
      [](const nb::callable& work, const nb::callable& pause) {
        const Pauses pauses([&] {
          const nb::gil_scoped_acquire gil;
          pause();
        });
        return work();
      },
      nb::arg("work"), nb::arg("pause"));

  bindings::bind_training(module);
  bindings::bind_lm_training(module);
  bindings::bind_transducer_training(module);
  bindings::bind_models(module);
  bindings::bind_text(module);
  bindings::bind_lm(module);
  bindings::bind_seq2seq(module);
  bindings::bind_labelling(module);
  bindings::bind_ngrams(module);
}
