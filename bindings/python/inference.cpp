// The language model and the sampler.
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "guidance.h"
#include "kernels/dispatch.h"
#include "models/lm/network.h"
#include "weights.h"

namespace seqsmith::bindings {
namespace {

using std::optional;

void create_model(LanguageNetwork* place, Cell cell, const optional<Grid<const float>>& embedding,
                  const std::vector<std::pair<Linear, Linear>>& layers, const std::vector<Linear>& head,
                  std::shared_ptr<const Ngrams> ngrams, const optional<Linear>& gates) {
  std::vector<LayerWeights> layer_views;
  for (const auto& [input, recurrent] : layers) layer_views.push_back({input.view(), recurrent.view()});
  std::vector<Weights> head_views;
  for (const Linear& linear : head) head_views.push_back(linear.view());
  optional<Matrix<const float>> table;
  if (embedding) table = matrix(*embedding, "embedding");
  new (place) LanguageNetwork(active_kernels(), cell, table, layer_views, head_views,
                              {std::move(ngrams), gates ? gates->view() : Weights{}});
}

void create_sampling(Sampling* place, float temperature, Index top_k, float top_p, std::uint64_t seed,
                     std::vector<std::int32_t> banned, float min_p) {
  require(temperature >= 0, "temperature", "must be at least 0");
  require(top_k >= 0, "top_k", "must be at least 0");
  require(top_p >= 0 && top_p <= 1, "top_p", "must be from 0 to 1");
  require(min_p >= 0 && min_p <= 1, "min_p", "must be from 0 to 1");
  new (place) Sampling{temperature, top_k, top_p, seed, std::move(banned), min_p};
}

Streams streams_of(const LanguageNetwork& model, const Vector<std::int32_t>& previous,
                   const optional<Grid<float>>& states) {
  return {indexes(vector(previous, "previous"), "previous", model.symbols()),
          matrix(states, "states", Index(previous.size()), model.state_size())};
}

void read(const LanguageNetwork& model, const Vector<std::int32_t>& previous,
          const optional<Grid<float>>& states, const Vector<const std::int32_t>& ids,
          const Vector<const std::int64_t>& lengths, const optional<Vector<float>>& out, int threads,
          const optional<Grid<float>>& table) {
  require(lengths.size() == previous.size(), "lengths", "has the wrong length");
  const Index positions = Index(ids.size());
  model.read(streams_of(model, previous, states), lengths_of(lengths, positions),
             indexes(vector(ids, "ids"), "ids", model.symbols()).data(), vector(out, "out", positions).data(),
             thread_count(threads), matrix(table, "table", positions, model.symbols()));
}

void pool(const LanguageNetwork& model, const Vector<std::int32_t>& previous,
          const optional<Grid<float>>& states, const Vector<const std::int32_t>& ids,
          const Vector<const std::int64_t>& lengths, const Grid<float>& out, int threads) {
  require(lengths.size() == previous.size(), "lengths", "has the wrong length");
  model.pool(streams_of(model, previous, states), lengths_of(lengths, Index(ids.size())),
             indexes(vector(ids, "ids"), "ids", model.symbols()).data(),
             matrix(out, "out", Index(previous.size()), model.hidden()), thread_count(threads));
}

// The fields of `Writing` in tasks/lm/spec.py.
using WritingFields = std::tuple<Vector<std::int32_t>, optional<Grid<float>>, Sampling,
                                 Vector<const std::int64_t>, std::int64_t, std::int32_t, Grid<std::int32_t>,
                                 Vector<std::int64_t>, optional<Grid<float>>, Guide*>;

void write(const LanguageNetwork& model, const std::vector<WritingFields>& given, Index steps, int threads) {
  require(steps >= 0, "steps", "must be at least 0");
  std::vector<Writing> writings;
  for (const auto& [previous, states, sampling, numbers, position, stop, out, lengths, table, guide] :
       given) {
    const Index count = Index(previous.size());
    const auto streams = vector(numbers, "numbers", count);
    indexes(std::span(sampling.banned), "banned", model.symbols());
    if (guide) {
      check_guide(*guide, model.symbols(), streams);
      for (const Writing& other : writings) require(other.guide != guide, "guide", "is given twice");
    }
    writings.push_back({streams_of(model, previous, states), sampling, streams.data(), position, stop,
                        matrix(out, "out", count), vector(lengths, "lengths", count).data(),
                        matrix(table, "table", Index(out.size()), model.symbols()), guide});
  }
  model.write(writings, steps, thread_count(threads));
}

void sample_rows(const Sampling& sampling, const Grid<float>& logits,
                 const Vector<const std::int64_t>& numbers, std::uint64_t position,
                 const Vector<std::int32_t>& out) {
  const Matrix<float> scores = matrix(logits, "logits");
  require(scores.columns > 0, "logits", "must not be empty");
  indexes(std::span(sampling.banned), "banned", scores.columns);
  const auto streams = vector(numbers, "numbers", scores.rows);
  const auto ids = vector(out, "out", scores.rows);
  for (std::size_t row = 0; row < ids.size(); ++row) {
    ids[row] = sample(active_kernels(), sampling, {scores[Index(row)], std::size_t(scores.columns)},
                      std::uint64_t(streams[row]), position);
  }
}

}  // namespace

void bind_inference(nb::module_& module) {
  using namespace nb::literals;
  using Floats = Vector<const float>;

  nb::class_<Linear>(module, "Linear")
      .def_static(
          "fp32",
          [](const Grid<const float>& weight, const optional<Floats>& bias) {
            return Linear{weight, {}, {}, bias};
          },
          "weight"_array, "bias"_array.none())
      .def_static(
          "int8",
          [](const Grid<const std::int8_t>& weight, const Floats& scales, const optional<Floats>& bias) {
            return Linear{{}, weight, scales, bias};
          },
          "weight"_array, "scales"_array, "bias"_array.none());

  nb::class_<Sampling>(module, "Sampling")
      .def("__init__", create_sampling, "temperature"_a, "top_k"_a, "top_p"_a, "seed"_a, "banned"_a,
           "min_p"_a = 0.0f)
      .def("sample", sample_rows, "logits"_array, "numbers"_array, "position"_a, "out"_array, WithoutGil());

  nb::class_<LanguageNetwork>(module, "LanguageModel")
      .def("__init__", create_model, "cell"_a, "embedding"_array.none(), "layers"_a, "head"_a,
           "ngrams"_a.none() = nb::none(), "gates"_a.none() = nb::none())
      .def_prop_ro("state_size", &LanguageNetwork::state_size)
      .def("read", read, "previous"_array, "states"_array.none(), "ids"_array, "lengths"_array,
           "out"_array.none(), "threads"_a, "table"_array.none() = nb::none(), WithoutGil())
      .def("pool", pool, "previous"_array, "states"_array.none(), "ids"_array, "lengths"_array, "out"_array,
           "threads"_a, WithoutGil())
      .def("write", write, "writings"_array, "steps"_a, "threads"_a, WithoutGil());

  bind_guidance(module);
}

}  // namespace seqsmith::bindings
