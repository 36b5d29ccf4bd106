// Controlled generation: the automaton, the corpus that is not to be copied, and the guide.
#include "guidance.h"

#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/vector.h>

#include "kernels/dispatch.h"

namespace seqsmith::bindings {
namespace {

using std::optional;

std::string_view view(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }

std::vector<std::string> strings(const std::vector<nb::bytes>& list) {
  std::vector<std::string> copies;
  for (const nb::bytes& bytes : list) copies.emplace_back(view(bytes));
  return copies;
}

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

void create_automaton(Automaton* place, const std::vector<nb::bytes>& spellings, const Pattern* pattern,
                      const std::vector<nb::bytes>& stops) {
  std::vector<std::string> symbols = strings(spellings), ends = strings(stops);
  for (const std::string& stop : ends) require(!stop.empty(), "stops", "must not be empty");
  const Pattern anything = Pattern::anything();
  const nb::gil_scoped_release released;
  new (place) Automaton(std::move(symbols), pattern ? *pattern : anything, ends);
}

void create_guide(Guide* place, Index symbols, std::int32_t end, Index length,
                  const Vector<const std::int32_t>& prompt, float penalty, std::uint16_t window,
                  std::shared_ptr<const Automaton> automaton, std::shared_ptr<const Originals> originals,
                  std::size_t span, const optional<nb::bytes>& item_start) {
  require(symbols > 0 && end >= -1 && end < symbols, "end", "must be a symbol or -1");
  require(length >= 0, "length", "must be at least 0");
  require(penalty >= 1 && std::isfinite(penalty), "penalty", "must be finite and at least 1");
  require(!automaton || automaton->symbols() == symbols, "automaton", "is for another vocabulary");
  require(originals ? bool(automaton) : !span && !item_start, "originals",
          "need an automaton, and novelty needs them");
  const auto ids = indexes(vector(prompt, "prompt"), "prompt", symbols);
  optional<Constraints> constraints;
  if (automaton)
    constraints.emplace(automaton, Novelty{originals, span, item_start.has_value(),
                                           std::string(item_start ? view(*item_start) : "")});
  const nb::gil_scoped_release released;
  new (place) Guide(constraints, Repetition(penalty, window, ids), symbols, end, length);
}

void draw_rows(Guide& guide, const Sampling& sampling, const Grid<float>& logits,
               const Vector<const std::int64_t>& numbers, const Vector<std::int32_t>& out) {
  const Matrix<float> scores = matrix(logits, "logits");
  const auto streams = vector(numbers, "numbers", scores.rows);
  check_guide(guide, scores.columns, streams);
  indexes(std::span(sampling.banned), "banned", scores.columns);
  const auto ids = vector(out, "out", scores.rows);
  for (std::size_t row = 0; row < ids.size(); ++row)
    ids[row] = guide.draw(active_kernels(), sampling, {scores[Index(row)], std::size_t(scores.columns)},
                          streams[row]);
}

}  // namespace

void check_guide(const Guide& guide, Index symbols, std::span<const std::int64_t> numbers) {
  require(guide.symbols() == symbols, "guide", "is for another vocabulary");
  for (std::size_t i = 0; i < numbers.size(); ++i)
    require(guide.is_running(numbers[i]) && (!i || numbers[i - 1] < numbers[i]), "numbers",
            "must be running streams, in order");
}

void bind_guidance(nb::module_& module) {
  using namespace nb::literals;

  nb::class_<Pattern>(module, "Pattern")
      .def("__init__", create_pattern, "classes"_array, "next"_array, "accepting"_array);

  nb::class_<Automaton>(module, "Automaton")
      .def("__init__", create_automaton, "spellings"_a, "pattern"_a.none(), "stops"_a)
      .def_prop_ro("size", &Automaton::bytes)
      .def_prop_ro("shortest", [](const Automaton& automaton) {
        const std::int32_t distance = automaton.distance(0);
        return distance == Automaton::unreachable ? std::nullopt : optional(distance);
      });

  nb::class_<Originals>(module, "Originals")
      .def(
          "__init__",
          [](Originals* place, const nb::bytes& text) {
            std::string copy(view(text));
            const nb::gil_scoped_release released;
            new (place) Originals(std::move(copy));
          },
          "text"_a)
      .def(
          "has_item",
          [](const Originals& originals, const nb::bytes& item) { return originals.has_item(view(item)); },
          "item"_a)
      .def(
          "count_copied",
          [](const Originals& originals, const nb::bytes& text, std::uint32_t limit) {
            const std::string_view bytes = view(text);
            const nb::gil_scoped_release released;
            return originals.count_copied(bytes, limit);
          },
          "text"_a, "limit"_a);

  nb::enum_<Ending>(module, "Ending")
      .value("none", Ending::none)
      .value("stop", Ending::stop)
      .value("length", Ending::length)
      .value("blocked", Ending::blocked);

  nb::class_<Guide>(module, "Guide")
      .def("__init__", create_guide, "symbols"_a, "end"_a, "length"_a, "prompt"_array, "penalty"_a,
           "window"_a, "automaton"_a.none(), "originals"_a.none(), "span"_a, "item_start"_a.none())
      .def_prop_ro("is_satisfiable", &Guide::is_satisfiable)
      .def(
          "start",
          [](Guide& guide, std::int64_t first, std::uint32_t count) {
            require(first >= 0, "first", "must be at least 0");
            guide.start(first, count);
          },
          "first"_a, "count"_a)
      .def("draw", draw_rows, "sampling"_a, "logits"_array, "numbers"_array, "out"_array, WithoutGil())
      .def("ending", &Guide::ending, "number"_a)
      .def("held", &Guide::held, "number"_a);
}

}  // namespace seqsmith::bindings
