// The n-gram table, and a language model's whole forward and backward pass.
#include "backend.h"
#include "kernels/dispatch.h"
#include "named_tensors.h"
#include "train/language.h"

namespace seqsmith::bindings {
namespace {

using std::optional;

struct Parameters : NamedTensors {
  LanguageWeights<const float> weights;
  LanguageWeights<float> gradients;

  Parameters(Cell cell, const std::vector<std::string>& names, const std::vector<AnyWeights>& tensors,
             const Ngrams* ngrams, const Sums& sums)
      : NamedTensors(names, tensors, sums) {
    const Index symbols = width("output_bias"), hidden = width("layers.0.recurrent_weight");
    const Index embedding = has("embedding") ? width("embedding") : 0;
    if (embedding) take("embedding", symbols, embedding, weights.embedding, gradients.embedding);
    for (Index inputs = embedding ? embedding : symbols;; inputs = hidden) {
      const std::string prefix = "layers." + std::to_string(weights.layers.size()) + ".";
      if (!has(prefix + "recurrent_weight")) break;
      take(prefix, cell, inputs, hidden, weights.layers.emplace_back(), gradients.layers.emplace_back());
    }
    if (has("output_weight") || !embedding) {
      take("output_weight", symbols, hidden, weights.output, gradients.output);
    } else if (embedding != hidden) {
      take("projection", embedding, hidden, weights.projection, gradients.projection);
    }
    take("output_bias", 1, symbols, weights.output_bias, gradients.output_bias);
    if (ngrams) {
      require(ngrams->symbols() == symbols, "ngrams", "are of another vocabulary");
      take("ngrams.weight", ngrams->gates(), hidden + ngrams->gates(), weights.gates, gradients.gates);
      take("ngrams.bias", 1, ngrams->gates(), weights.gate_bias, gradients.gate_bias);
    }
    finish();
  }
};

double language_loss(const Resources& backend, Cell cell, const std::vector<std::string>& names,
                     const std::vector<AnyWeights>& tensors, const Ngrams* ngrams,
                     const Grid<const std::int64_t>& symbols, const Grid<float>& states,
                     const Grid<float>& contexts, const optional<Grid<const bool>>& counted,
                     float weight_dropout, float dropout, const std::vector<std::uint64_t>& keys,
                     const Sums& gradients) {
  const Parameters parameters(cell, names, tensors, ngrams, gradients);
  const auto& layers = parameters.weights.layers;
  const auto ids = matrix(symbols, "symbols");
  for (Index row = 0; row < ids.rows; ++row) {
    auto is_known = [&](Index id) { return id < parameters.weights.output_bias.columns; };
    require(std::all_of(ids[row], ids[row] + ids.columns, is_known), "symbols",
            "holds an index that is out of range");
  }
  require(ids.columns > 0, "symbols", "must not be empty");
  require(keys.size() == 2 * layers.size(), "keys", "has the wrong length");
  for (const float rate : {dropout, weight_dropout})
    require(0 <= rate && rate < 1, "dropout", "must be at least 0 and under 1");
  const Index state_size = 2 * Index(layers.size()) * layers.front().recurrent.columns;
  const LanguageBatch batch{ids, matrix(states, "states", ids.rows, state_size),
                            matrix(contexts, "contexts", ids.rows, ngrams ? ngrams->orders() : 0),
                            matrix(counted, "counted", ids.rows, ids.columns - 1)};
  const LanguagePass pass{active_kernels(), backend.format, cell,           parameters.weights,
                          ngrams,           dropout,        weight_dropout, keys.data()};
  return pass.run(backend.threads, batch, gradients.empty() ? nullptr : &parameters.gradients);
}

void create_ngrams(Ngrams* place, const Vector<const std::uint32_t>& symbols,
                   const Vector<const std::uint32_t>& children, const Vector<const std::uint8_t>& codes,
                   const Vector<const std::uint8_t>& own, Index orders, Index vocabulary) {
  new (place) Ngrams(
      {vector(symbols, "symbols"), vector(children, "children"), vector(codes, "codes"), vector(own, "own")},
      orders, vocabulary);
}

}  // namespace

void bind_lm_training(nb::module_& module) {
  using namespace nb::literals;
  nb::class_<Ngrams>(module, "Ngrams")
      .def("__init__", create_ngrams, "symbols"_array, "children"_array, "codes"_array, "own"_array,
           "orders"_a, "vocabulary"_a);
  module.def("language_loss", language_loss, "backend"_a, "cell"_a, "names"_a, "weights"_array,
             "ngrams"_a.none(), "symbols"_array, "states"_array, "contexts"_array, "counted"_array.none(),
             "weight_dropout"_a, "dropout"_a, "keys"_a, "gradients"_array, WithoutGil());
}

}  // namespace seqsmith::bindings
