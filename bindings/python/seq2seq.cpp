// Sequence-to-sequence models, and the searches over their scores or over a Python function's.
#include <nanobind/stl/pair.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "kernels/dispatch.h"
#include "models/seq2seq/network.h"
#include "weights.h"

namespace seqsmith::bindings {
namespace {

using std::optional;
using Lengths = Vector<const std::int64_t>;
using Readings = std::vector<const Reading*>;

void create_model(Seq2SeqNetwork* place, const Matrices& matrices, const Vectors& vectors,
                  Index source_symbols, Index target_symbols, optional<Cell> cell, Index hidden,
                  Index embedding, Index encoder_layers, Index layers, Index heads, Index feed_forward,
                  bool input_feeding, Index image_height, Index channels) {
  for (const Index size :
       {hidden, embedding, encoder_layers, layers, heads, feed_forward, image_height, channels})
    require(0 <= size && size <= 1 << 20, "a size", "is out of range");
  new (place) Seq2SeqNetwork({cell, hidden, embedding, encoder_layers, layers, heads, feed_forward,
                              input_feeding, image_height, channels},
                             tensors_of(matrices, vectors), source_symbols, target_symbols);
}

// Python keeps the model and the array alive.
class NativeReading : public Reading {
 public:
  NativeReading(const Seq2SeqNetwork& model, Sources sources, const Lengths& lengths, Index total, Index unit)
      : model_(model), sources_(std::move(sources)) {
    for (const Index length : lengths_of(lengths, total)) {
      require(length > 0 && length % unit == 0, "lengths", "must be whole positions, one or more");
      sources_.starts.push_back(sources_.starts.back() + length);
    }
  }

  Index sources() const override { return Index(sources_.starts.size()) - 1; }
  Index symbols() const override { return model_.target_symbols(); }
  std::unique_ptr<Scorer> open(std::span<const Index> group) const override {
    return model_.open(sources_, group);
  }

 private:
  const Seq2SeqNetwork& model_;
  Sources sources_;
};

Reading* read_symbols(const Seq2SeqNetwork& model, const Vector<const std::int32_t>& ids,
                      const Lengths& lengths) {
  const auto symbols = indexes(vector(ids, "ids"), "ids", model.source_symbols());
  return new NativeReading(model, {symbols.data(), {}, {0}}, lengths, Index(symbols.size()), 1);
}

Reading* read_pixels(const Seq2SeqNetwork& model, const Grid<const std::uint8_t>& pixels,
                     const Lengths& lengths) {
  require(model.architecture().image_height > 0, "pixels", "need a model of images");
  const auto columns = matrix(pixels, "pixels", any, model.architecture().image_height);
  return new NativeReading(model, {nullptr, columns, {0}}, lengths, columns.rows,
                           ImageEncoder::position_width);
}

class PythonScorer : public Scorer {
 public:
  PythonScorer(nb::object function, Index symbols) : function_(std::move(function)), symbols_(symbols) {}
  ~PythonScorer() override {
    const nb::gil_scoped_acquire gil;
    function_.reset();
  }

  Matrix<float> advance(Index step, const Symbols& parents, const Symbols& symbols) override {
    const nb::gil_scoped_acquire gil;
    const auto array = nb::cast<Grid<const float>>(function_(step, parents, symbols), false);
    const auto given = matrix(array, "logits", Index(parents.size()), symbols_);
    const Matrix<float> logits = scratch_matrix(logits_, given.rows, symbols_);
    for (Index row = 0; row < given.rows; ++row) std::copy_n(given[row], symbols_, logits[row]);
    return logits;
  }

 private:
  nb::object function_;
  Index symbols_;
  Buffer logits_;
};

class PythonReading : public Reading {
 public:
  PythonReading(nb::callable open, Index sources, Index symbols)
      : open_(std::move(open)), sources_(sources), symbols_(symbols) {
    require(sources >= 0 && symbols > 0, "a count", "is out of range");
  }

  Index sources() const override { return sources_; }
  Index symbols() const override { return symbols_; }
  std::unique_ptr<Scorer> open(std::span<const Index> group) const override {
    const nb::gil_scoped_acquire gil;
    return std::make_unique<PythonScorer>(open_(std::vector(group.begin(), group.end())), symbols_);
  }

 private:
  nb::callable open_;
  Index sources_, symbols_;
};

Decoding decoding_of(const Readings& readings, std::size_t sources, std::int32_t end, Index group_size,
                     int threads) {
  require(!readings.empty(), "readings", "must not be empty");
  for (const Reading* reading : readings) {
    require(
        reading && reading->sources() == Index(sources) && reading->symbols() == readings.front()->symbols(),
        "readings", "must have the same sources and symbols");
  }
  indexes(std::span(&end, 1), "end", readings.front()->symbols());
  require(group_size > 0, "group_size", "must be at least 1");
  return {active_kernels(), readings, end, group_size, thread_count(threads)};
}

void create_search(Search* place, Index beam, Index n_best, double length_penalty, Index no_repeat,
                   Symbols banned, optional<Sampling> sampling) {
  require(beam > 0 && n_best > 0, "beam and n_best", "must be at least 1");
  require(length_penalty >= 0 && no_repeat >= 0, "length_penalty and no_repeat", "must be at least 0");
  require(!sampling || sampling->banned.empty(), "sampling", "must leave banning to the search");
  new (place) Search{beam, n_best, length_penalty, no_repeat, std::move(banned), std::move(sampling)};
}

auto run_search(const Readings& readings, const Search& settings,
                const std::vector<std::tuple<Index, Symbols, std::uint64_t>>& given, std::int32_t end,
                Index group_size, int threads) {
  const Decoding decoding = decoding_of(readings, given.size(), end, group_size, threads);
  const Index symbols = readings.front()->symbols();
  indexes(std::span(settings.banned), "banned", symbols);
  std::vector<Request> requests;
  for (const auto& [limit, prefix, stream] : given) {
    require(limit >= 0, "limit", "must be at least 0");
    indexes(std::span(prefix), "prefix", symbols);
    requests.push_back({limit, prefix, stream});
  }
  std::vector<std::vector<std::tuple<Symbols, double, double, bool>>> results;
  for (auto& found : search(decoding, settings, requests)) {
    results.emplace_back();
    for (auto& [ids, logprob, score, cut] : found)
      results.back().emplace_back(std::move(ids), logprob, score, cut);
  }
  return results;
}

auto run_follow(const Readings& readings, const std::vector<Symbols>& outputs, bool attention,
                std::int32_t end, Index group_size, int threads) {
  const Decoding decoding = decoding_of(readings, outputs.size(), end, group_size, threads);
  for (const Symbols& output : outputs) indexes(std::span(output), "outputs", readings.front()->symbols());
  std::vector<std::pair<std::vector<float>, std::vector<std::vector<float>>>> results;
  for (auto& [logprobs, weights] : follow(decoding, outputs, attention))
    results.emplace_back(std::move(logprobs), std::move(weights));
  return results;
}

}  // namespace

void bind_seq2seq(nb::module_& module) {
  using namespace nb::literals;

  nb::class_<Reading>(module, "Reading")
      .def_static(
          "from_function",
          [](nb::callable open, Index sources, Index symbols) -> Reading* {
            return new PythonReading(std::move(open), sources, symbols);
          },
          "open"_a, "sources"_a, "symbols"_a);

  nb::class_<Seq2SeqNetwork>(module, "Seq2Seq")
      .def("__init__", create_model, "matrices"_a, "vectors"_a, "source_symbols"_a, "target_symbols"_a,
           "cell"_a.none(), "hidden"_a, "embedding"_a, "encoder_layers"_a, "layers"_a, "heads"_a,
           "feed_forward"_a, "input_feeding"_a, "image_height"_a, "channels"_a)
      .def("read", read_symbols, "sources"_array, "lengths"_array, nb::keep_alive<0, 1>(),
           nb::keep_alive<0, 2>())
      .def("read", read_pixels, "sources"_array, "lengths"_array, nb::keep_alive<0, 1>(),
           nb::keep_alive<0, 2>());

  nb::class_<Search>(module, "Search")
      .def("__init__", create_search, "beam"_a, "n_best"_a, "length_penalty"_a, "no_repeat"_a, "banned"_a,
           "sampling"_a.none());

  module.def("search", run_search, "readings"_a, "settings"_a, "requests"_a, "end"_a, "group_size"_a,
             "threads"_a, WithoutGil());
  module.def("follow", run_follow, "readings"_a, "outputs"_a, "attention"_a, "end"_a, "group_size"_a,
             "threads"_a, WithoutGil());
}

}  // namespace seqsmith::bindings
