// Language models, and controlled generation.
#include <numeric>

#include "kernels/dispatch.h"
#include "models/lm/generation.h"
#include "text/normalisation.h"
#include "values.h"

namespace seqsmith::bindings {
namespace {

using std::optional;

// Of an object with the methods of tasks/lm/engine.py.
class PythonEngine : public LanguageEngine {
 public:
  PythonEngine(const LanguageShape& shape, nb::object engine)
      : LanguageEngine(active_kernels(), shape), engine_(hold(std::move(engine))) {}

  void read(Streams streams, std::span<const std::int64_t> lengths, const std::int32_t* ids,
            float* log_probabilities, int, Matrix<float> table) const override {
    const nb::gil_scoped_acquire gil;
    const Matrix<float> out{log_probabilities, total(lengths), 1, 1};
    const nb::object own_out = copy_of(out), own_table = copy_of(table);
    call("read", streams, lengths, ids, out.data ? own_out.attr("ravel")() : own_out, own_table);
    if (out.data) copy_from(own_out, out);
    if (table.data) copy_from(own_table, table);
  }

  void pool(Streams streams, std::span<const std::int64_t> lengths, const std::int32_t* ids,
            Matrix<float> sums, int) const override {
    const nb::gil_scoped_acquire gil;
    const nb::object own_sums = copy_of(sums);
    call("pool", streams, lengths, ids, own_sums);
    copy_from(own_sums, sums);
  }

 private:
  static Index total(std::span<const std::int64_t> lengths) {
    return std::accumulate(lengths.begin(), lengths.end(), Index(0));
  }
  static nb::object copy_of(Matrix<float> rows) { return rows.data ? to_array(rows) : nb::none(); }

  void call(const char* method, Streams streams, std::span<const std::int64_t> lengths,
            const std::int32_t* ids, const auto&... outputs) const {
    const nb::object previous = to_array(streams.previous), states = copy_of(streams.states);
    engine_->attr(method)(previous, states, to_array(std::span(ids, std::size_t(total(lengths)))),
                          to_array(lengths), outputs...);
    const auto after = nb::cast<Vector<const std::int32_t>>(previous, false);
    std::ranges::copy(vector(after, "previous", std::ssize(streams.previous)), streams.previous.begin());
    if (streams.states.data) copy_from(states, streams.states);
  }

  Held engine_;
};

LanguageModel with_engine(LanguageModel model, nb::object engine) {
  model.use_engine(std::make_shared<PythonEngine>(model.spec().shape, std::move(engine)));
  return model;
}

void read(const LanguageModel& model, const Vector<std::int32_t>& previous,
          const optional<Grid<float>>& states, const Vector<const std::int32_t>& ids,
          const Vector<const std::int64_t>& lengths, const optional<Vector<float>>& out, int threads,
          const optional<Grid<float>>& table) {
  require(lengths.size() == previous.size(), "lengths", "has the wrong length");
  const LanguageShape& shape = model.spec().shape;
  const Index positions = Index(ids.size());
  const Streams streams{indexes(vector(previous, "previous"), "previous", shape.symbols),
                        matrix(states, "states", Index(previous.size()), shape.state_size())};
  model.engine().read(streams, lengths_of(lengths, positions),
                      indexes(vector(ids, "ids"), "ids", shape.symbols).data(),
                      vector(out, "out", positions).data(), thread_count(threads),
                      matrix(table, "table", positions, shape.symbols));
}

nb::object embed(const LanguageModel& model, const nb::list& texts, Call& call) {
  const Index count = Index(texts.size()), hidden = model.spec().shape.hidden;
  std::vector<float> vectors(std::size_t(count * hidden));
  run_call(texts, call, nullptr, [&](const Json::Array& given) {
    model.embed(given, call, {vectors.data(), count, hidden, hidden});
  });
  return to_array(std::move(vectors), {std::size_t(count), std::size_t(hidden)});
}

// Converts one at a time: Python's objects are larger than the core's, and their memory is slow to leave.
struct Results {
  nb::object next() {
    if (taken == all.size()) return nb::none();
    return to_python(std::exchange(all[taken++], {}), &form);
  }

  Json::Array all;
  Form form;
  std::size_t taken = 0;
};

void create_pattern(Pattern* place, const Vector<const std::int32_t>& classes,
                    const Grid<const std::int32_t>& next, const Vector<const std::uint8_t>& accepting) {
  const Matrix<const std::int32_t> table = matrix(next, "next");
  require(table.rows > 0, "next", "must not be empty");
  const auto columns = indexes(vector(classes, "classes", 256), "classes", table.columns);
  const auto flags = vector(accepting, "accepting", table.rows);
  Pattern pattern{{columns.begin(), columns.end()}, {}, {flags.begin(), flags.end()}};
  for (Index row = 0; row < table.rows; ++row)
    pattern.next.insert(pattern.next.end(), table[row], table[row] + table.columns);
  for (const Index state : pattern.next)
    require(state >= Automaton::dead && state < table.rows, "next", "holds a state that is out of range");
  new (place) Pattern(std::move(pattern));
}

std::shared_ptr<const Automaton> automaton(const LanguageModel& model, const Pattern* pattern,
                                           nb::handle stops) {
  const Json given = to_json(stops);
  const nb::gil_scoped_release released;
  return model.automaton(pattern, given.items());
}

void create_generation(Generation* place, std::shared_ptr<const LanguageModel> model, const Text& prompt,
                       Call& call, bool in_pieces, std::shared_ptr<const Automaton> automaton,
                       std::shared_ptr<const Originals> originals) {
  require(!automaton || automaton->symbols() == model->spec().shape.symbols, "automaton",
          "is for another vocabulary");
  const nb::gil_scoped_release released;
  new (place)
      Generation(model, prompt, call, in_pieces ? Generation::Results::pieces : Generation::Results::texts,
                 {automaton, originals});
}

void advance(const std::vector<Generation*>& generations, int threads) {
  for (const Generation* own : generations) {
    require(own && !own->is_done() && &own->engine() == &generations.front()->engine() &&
                std::ranges::count(generations, own) == 1,
            "generations", "must be distinct, running and of one model");
  }
  Generation::advance(generations, thread_count(threads));
}

std::string_view view(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }

}  // namespace

void bind_lm(nb::module_& module) {
  using namespace nb::literals;

  nb::class_<Pattern>(module, "Pattern")
      .def("__init__", create_pattern, "classes"_array, "next"_array, "accepting"_array);
  nb::class_<Automaton>(module, "Automaton")
      .def_prop_ro("size", &Automaton::bytes)
      .def_prop_ro("is_satisfiable",
                   [](const Automaton& own) { return own.distance(0) != Automaton::unreachable; });
  nb::class_<Originals>(module, "Originals")
      .def(
          "__init__",
          [](Originals* place, const nb::bytes& text) {
            std::string copy(view(text));
            const nb::gil_scoped_release released;
            new (place) Originals(with_trimmed_items(std::move(copy)));
          },
          "text"_a)
      .def(
          "has_item", [](const Originals& own, const nb::bytes& item) { return own.has_item(view(item)); },
          "item"_a)
      .def(
          "count_copied",
          [](const Originals& own, const nb::bytes& text, std::uint32_t limit) {
            const std::string_view bytes = view(text);
            const nb::gil_scoped_release released;
            return own.count_copied(bytes, limit);
          },
          "text"_a, "limit"_a);

  nb::class_<LanguageModel, Model> model(module, "LanguageModel");
  model.def("with_engine", with_engine)
      .def_prop_ro("state_size", [](const LanguageModel& own) { return own.spec().shape.state_size(); })
      .def("read", read, "previous"_array, "states"_array.none(), "ids"_array, "lengths"_array,
           "out"_array.none(), "threads"_a, "table"_array.none() = nb::none(), WithoutGil())
      .def("embed", embed)
      .def("as_prompt",
           [](const LanguageModel& own, const Text& text) { return to_str(own.as_prompt(text)); })
      .def("encode", [](const LanguageModel& own, const Text& text,
                        Call& call) { return to_array(own.encode(normalise(text), call)); })
      .def("automaton", automaton, "pattern"_a.none(), "stops"_a);
  bind_answering(model, "annotate", &LanguageModel::annotate);

  nb::class_<Generation>(module, "Generation")
      .def("__init__", create_generation, "model"_a, "prompt"_a, "call"_a, "in_pieces"_a,
           "automaton"_a.none(), "originals"_a.none())
      .def_prop_ro("is_done", &Generation::is_done)
      .def_prop_ro("warnings", [](const Generation& own) { return to_strs(own.warnings()); })
      .def("take_results", [](Generation& own, const Form& form) {
        const nb::object next = nb::cast(Results{own.take_results(), form});
        return nb::steal(PyCallIter_New(next.ptr(), Py_None));
      });
  nb::class_<Results>(module, "Results").def("__call__", &Results::next);
  module.def("advance", advance, "generations"_a, "threads"_a, WithoutGil());
}

}  // namespace seqsmith::bindings
