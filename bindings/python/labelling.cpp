// Taggers, segmenters, classifiers and rankers.
#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include <cmath>
#include <numeric>

#include "decode/crf.h"
#include "models/encoder/network.h"
#include "models/ranker/matching.h"
#include "weights.h"

namespace seqsmith::bindings {
namespace {

using Longs = Vector<const std::int64_t>;
using Pairs = Grid<const std::int64_t>;

void create_encoder(Encoder* place, const Matrices& matrices, const Vectors& vectors,
                    std::optional<Cell> cell, Index embedding, Index hidden, Index layers,
                    std::vector<Index> widths, Pooling pool, const std::vector<std::string>& heads) {
  for (const Index size : {embedding, hidden, layers})
    require(0 <= size && size <= 1 << 20, "a size", "is out of range");
  for (const Index width : widths) require(0 < width && width <= 1 << 10, "a width", "is out of range");
  new (place) Encoder({cell, embedding, hidden, layers, std::move(widths), pool},
                      tensors_of(matrices, vectors), heads);
}

void encode(const Encoder& encoder, const Grid<const std::int32_t>& ids, const Longs& lengths,
            std::size_t head, const Grid<float>& out, int threads) {
  const auto rows = matrix(ids, "ids");
  const Index slots = rows.columns - (encoder.vectors() > 0);
  require(slots > 0, "ids", "has the wrong shape");
  indexes(rows.column_range(0, slots), "ids", encoder.features());
  indexes(rows.column_range(slots, rows.columns - slots), "ids", encoder.vectors());
  require(head < encoder.heads().size(), "head", "is out of range");
  const Dense& last = encoder.heads()[head];
  encoder.encode({thread_count(threads)}, rows, lengths_of(lengths, rows.rows), last,
                 matrix(out, "out", encoder.pools() ? Index(lengths.size()) : rows.rows, last.outputs()));
}

using Paths = std::pair<std::vector<std::int32_t>, std::vector<float>>;

std::optional<Paths> decode(const Crf& crf, const Grid<const float>& scores, const Longs& lengths,
                            int threads) {
  const auto rows = matrix(scores, "scores", any, crf.tags());
  Paths paths{std::vector<std::int32_t>(std::size_t(rows.rows)), std::vector<float>(std::size_t(rows.rows))};
  const bool found = crf.decode({thread_count(threads)}, rows, lengths_of(lengths, rows.rows),
                                paths.first.data(), paths.second.data());
  return found ? std::optional(std::move(paths)) : std::nullopt;
}

using Choices = std::vector<std::pair<Index, double>>;

// Each row's likeliest columns under a softmax, with their probabilities. Nothing if a score is not finite.
std::optional<std::vector<Choices>> likeliest(const Grid<const float>& logits, Index count) {
  const auto rows = matrix(logits, "logits");
  require(0 < count && count <= rows.columns, "count", "is out of range");
  std::vector<Choices> results(std::size_t(rows.rows));
  std::vector<Index> order(std::size_t(rows.columns));
  for (Index row = 0; row < rows.rows; ++row) {
    const float *values = rows[row], *end = values + rows.columns;
    if (!std::all_of(values, end, [](float value) { return std::isfinite(value); })) return std::nullopt;
    std::iota(order.begin(), order.end(), 0);
    std::partial_sort(order.begin(), order.begin() + count, order.end(),
                      [&](Index a, Index b) { return std::pair(values[b], a) < std::pair(values[a], b); });
    auto weight = [largest = double(values[order[0]])](float value) { return std::exp(value - largest); };
    const double total =
        std::accumulate(values, end, 0.0, [&](double sum, float value) { return sum + weight(value); });
    for (const Index column : std::span(order).first(std::size_t(count)))
      results[std::size_t(row)].emplace_back(column, weight(values[column]) / total);
  }
  return results;
}

Matrix<const std::int64_t> pairs_of(const Pairs& pairs, Index queries, Index candidates) {
  const auto rows = matrix(pairs, "pairs", any, 2);
  indexes(rows.column_range(0, 1), "pairs", queries);
  indexes(rows.column_range(1, 1), "pairs", candidates);
  return rows;
}

void create_terms(Terms* place, const Longs& keys, const Vector<const float>& weights, const Longs& lengths) {
  const Index size = Index(keys.size());
  new (place) Terms(vector(keys, "keys"), vector(weights, "weights", size), lengths_of(lengths, size));
}

void overlaps(const Terms& queries, const Terms& candidates, const Pairs& pairs, float usual_length,
              const Grid<float>& out) {
  const auto rows = pairs_of(pairs, queries.texts(), candidates.texts());
  const auto results = matrix(out, "out", rows.rows, Terms::overlap_count);
  require(usual_length > 0, "usual_length", "must be above 0");
  for (Index row = 0; row < rows.rows; ++row)
    queries.overlaps(rows[row][0], candidates, rows[row][1], usual_length, results[row]);
}

// Returns whether all logits are finite.
bool match(const Matcher& matcher, const Grid<const float>& queries, const Grid<const float>& candidates,
           const Pairs& pairs, const Grid<const float>& shared, const Vector<float>& out, int threads) {
  const auto asked = matrix(queries, "queries"),
             offered = matrix(candidates, "candidates", any, asked.columns);
  require(asked.columns > matcher.hidden(), "queries", "has the wrong shape");
  const auto rows = pairs_of(pairs, asked.rows, offered.rows);
  matcher.logits({thread_count(threads)}, asked, offered, rows,
                 matrix(shared, "overlaps", rows.rows, Terms::overlap_count),
                 vector(out, "out", rows.rows).data());
  return std::all_of(out.data(), out.data() + rows.rows, [](float logit) { return std::isfinite(logit); });
}

}  // namespace

void bind_labelling(nb::module_& module) {
  using namespace nb::literals;

  nb::enum_<Pooling>(module, "Pooling")
      .value("none", Pooling::none)
      .value("max", Pooling::max)
      .value("average", Pooling::average);
  nb::class_<Encoder>(module, "Encoder")
      .def("__init__", create_encoder, "matrices"_a, "vectors"_a, "cell"_a.none(), "embedding"_a, "hidden"_a,
           "layers"_a, "widths"_a, "pool"_a, "heads"_a)
      .def("encode", encode, "ids"_array, "lengths"_array, "head"_a, "out"_array, "threads"_a, WithoutGil());

  nb::class_<Crf>(module, "Crf")
      .def(
          "__init__",
          [](Crf* place, const Grid<const float>& transitions) {
            new (place) Crf(matrix(transitions, "transitions"));
          },
          "transitions"_array)
      .def("decode", decode, "scores"_array, "lengths"_array, "threads"_a, WithoutGil());
  module.def("likeliest", likeliest, "logits"_array, "count"_a, WithoutGil());

  module.attr("OVERLAPS") = Terms::overlap_count;
  nb::class_<Terms>(module, "Terms")
      .def("__init__", create_terms, "keys"_array, "weights"_array, "lengths"_array)
      .def("overlaps", overlaps, "candidates"_a, "pairs"_array, "usual_length"_a, "out"_array, WithoutGil());
  nb::class_<Matcher>(module, "Matcher")
      .def(
          "__init__",
          [](Matcher* place, const Grid<const float>& joint, const Vector<const float>& verdict) {
            new (place) Matcher(active_kernels(), matrix(joint, "joint"), vector(verdict, "verdict"));
          },
          "joint"_array, "verdict"_array)
      .def("logits", match, "queries"_array, "candidates"_array, "pairs"_array, "overlaps"_array, "out"_array,
           "threads"_a, WithoutGil());
}

}  // namespace seqsmith::bindings
