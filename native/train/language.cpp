#include "train/language.h"

#include <algorithm>

#include "train/rows.h"

namespace seqsmith {
namespace {

// The output layer works through this many logits at a time, so that they stay in cache.
constexpr Index logits_at_once = 1 << 19, fewest_rows_at_once = 192;

Index length_of(const std::int64_t* row, Index columns) {
  return std::max<Index>(std::find_if(row, row + columns, [](Index id) { return id < 0; }) - row - 1, 0);
}

// Some of a batch's rows, taken forward and back with no thought for the others.
class Block : Pass {
 public:
  // `offset` counts the positions of earlier blocks. With no `gradients`, nothing is saved for them.
  Block(const LanguagePass& pass, Threads threads, const LanguageBatch& rows, Index offset,
        const LanguageWeights<float>* gradients)
      : Pass(pass.kernels, pass.format, threads),
        pass_(pass),
        w_(pass.weights),
        d_(gradients),
        rows_(rows),
        offset_(offset) {
    for (Index row = 0; row < rows.symbols.rows; ++row) {
      const std::int64_t* symbols = rows.symbols[row];
      const Index length = lengths_.emplace_back(length_of(symbols, rows.symbols.columns));
      inputs_.insert(inputs_.end(), symbols, symbols + length);
      targets_.insert(targets_.end(), symbols + 1, symbols + 1 + length);
    }
    positions_ = Index(inputs_.size());
    hidden_ = w_.layers.front().recurrent.columns;
  }

  double run() {
    if (positions_ == 0) return 0;
    if (pass_.ngrams) find_contexts();
    Matrix<float> values;
    for (std::size_t depth = 0; depth < w_.layers.size(); ++depth) values = forward(depth, values);
    const Matrix<float> d_values = scratch_.matrix(d_ ? positions_ : 0, hidden_);
    const double loss = output(values, d_values);
    for (std::size_t depth = w_.layers.size(); d_ && depth-- > 0;) backward(depth, d_values);
    return loss;
  }

 private:
  struct Saved {
    Matrix<const float> inputs;
    Recurrence recurrence;
  };

  Mask weight_mask(std::size_t depth) const { return {pass_.weight_dropout, pass_.keys[2 * depth]}; }
  void mask_outputs(std::size_t depth, Matrix<float> values) const {
    drop({pass_.dropout, pass_.keys[2 * depth + 1]}, values, offset_ * hidden_);
  }

  void find_contexts() {
    contexts_ = scratch_.matrix(positions_, pass_.ngrams->orders());
    for (Index row = 0, position = 0; row < Index(lengths_.size()); ++row) {
      for (Index step = 0; step < lengths_[std::size_t(row)]; ++step) {
        pass_.ngrams->advance(rows_.contexts[row], std::int32_t(rows_.symbols[row][step]));
        std::copy_n(rows_.contexts[row], contexts_.columns, contexts_[position++]);
        const bool is_counted = rows_.counted.data && rows_.counted[row][step];
        left_out_.push_back(is_counted ? std::int32_t(rows_.symbols[row][step + 1]) : Ngrams::nothing);
      }
    }
  }

  // The first layer's input terms, as a row for each symbol that occurs. `inputs_` become those rows.
  Matrix<float> look_up(Matrix<float>& embedded) {
    std::vector<Index> row_of(std::size_t(w_.output_bias.columns), -1);
    for (std::int64_t& id : inputs_) {
      Index& row = row_of[std::size_t(id)];
      if (row < 0) {
        row = Index(distinct_.size());
        distinct_.push_back(id);
      }
      id = row;
    }
    const auto& layer = w_.layers.front();
    const Matrix<float> terms = scratch_.matrix(Index(distinct_.size()), layer.input.rows);
    if (w_.embedding.data) {
      embedded = scratch_.matrix(terms.rows, w_.embedding.columns);
      for (Index row = 0; row < terms.rows; ++row)
        std::copy_n(w_.embedding[distinct_[std::size_t(row)]], embedded.columns, embedded[row]);
      multiply(rows_of(embedded), rows_of(layer.input), terms, false, layer.input_bias.data);
      return terms;
    }
    for (Index row = 0; row < terms.rows; ++row) {
      for (Index term = 0; term < terms.columns; ++term)
        terms[row][term] = layer.input[term][distinct_[std::size_t(row)]] + layer.input_bias.data[term];
    }
    return terms;
  }

  void look_up_backward(Matrix<const float> d_position_terms) {
    const auto& d_layer = d_->layers.front();
    const Matrix<float> d_terms = scratch_.zeros(Index(distinct_.size()), d_position_terms.columns);
    add_rows(pass_.kernels, threads_, d_position_terms, inputs_.data(), d_terms);
    add_rows(pass_.kernels, threads_, d_terms, nullptr, d_layer.input_bias);
    if (w_.embedding.data) {
      const Matrix<float> d_embedded = scratch_.matrix(d_terms.rows, w_.embedding.columns);
      learn(d_terms, saved_.front().inputs, d_layer.input);
      multiply(rows_of(d_terms), columns_of(w_.layers.front().input), d_embedded, false);
      return add_rows(pass_.kernels, threads_, d_embedded, distinct_.data(), d_->embedding);
    }
    for (Index row = 0; row < d_terms.rows; ++row) {
      for (Index term = 0; term < d_terms.columns; ++term)
        d_layer.input[term][distinct_[std::size_t(row)]] = d_terms[row][term];
    }
  }

  // [positions, hidden] -> the same. The first layer reads the symbols instead.
  Matrix<float> forward(std::size_t depth, Matrix<float> inputs) {
    const auto& layer = w_.layers[depth];
    const Matrix<float> terms = depth ? input_terms(layer, inputs) : look_up(inputs);
    const Matrix<float> outputs = scratch_.matrix(positions_, hidden_);
    const Recurrence recurrence = recur(
        {pass_.cell, layer, weight_mask(depth), lengths_, false}, terms, depth ? nullptr : inputs_.data(),
        rows_.states.column_range(2 * Index(depth) * hidden_, 2 * hidden_), d_, outputs);
    mask_outputs(depth, outputs);
    saved_.push_back({inputs, recurrence});
    return outputs;
  }

  // `d_values` is the gradient of the layer's outputs, and becomes that of its inputs.
  void backward(std::size_t depth, Matrix<float> d_values) {
    const auto& d_layer = d_->layers[depth];
    mask_outputs(depth, d_values);
    const Matrix<float> d_terms = recur_back(saved_[depth].recurrence, weight_mask(depth), d_values, d_layer);
    if (depth == 0) return look_up_backward(d_terms);
    learn(d_terms, saved_[depth].inputs, d_layer.input, d_layer.input_bias);
    multiply(rows_of(d_terms), columns_of(w_.layers[depth].input), d_values, false);
  }

  // The loss, from the last layer's outputs. Each stretch goes back while its logits are still in cache.
  double output(Matrix<const float> top, Matrix<float> d_top) {
    const bool is_tied = !w_.output.data, projects = w_.projection.data;
    const Matrix<const float> weights = is_tied ? w_.embedding : w_.output;
    const Index most = std::min(positions_, std::max(fewest_rows_at_once, logits_at_once / weights.rows));
    const Matrix<float> all_logits = scratch_.matrix(most, weights.rows);
    const Matrix<float> projected = scratch_.matrix(most, w_.projection.rows);
    const Matrix<float> gate_inputs = scratch_.matrix(most, w_.gates.columns);
    const Matrix<float> gates = scratch_.matrix(most, w_.gates.rows);
    double loss = 0;
    for (Index first = 0; first < positions_; first += most) {
      const Index count = std::min(most, positions_ - first);
      const Matrix<const float> outputs = top.row_range(first, count);
      const Matrix<const float> features = projects ? projected.top(count) : outputs;
      const Matrix<float> logits = all_logits.top(count);
      if (projects) multiply(rows_of(outputs), rows_of(w_.projection), projected.top(count), false);
      multiply(rows_of(features), rows_of(weights), logits, false, w_.output_bias.data);
      if (pass_.ngrams) add_ngrams(first, outputs, gate_inputs.top(count), gates.top(count), logits);
      loss += cross_entropy(pass_.kernels, threads_, logits, targets_.data() + first).plain;
      if (!d_) continue;

      const Matrix<float> d_outputs = d_top.row_range(first, count);
      const Matrix<float> d_features = projects ? projected.top(count) : d_outputs;
      learn(logits, features, is_tied ? d_->embedding : d_->output, d_->output_bias);
      multiply(rows_of(logits), columns_of(weights), d_features, false);
      if (projects) {
        learn(d_features, outputs, d_->projection);
        multiply(rows_of(d_features), columns_of(w_.projection), d_outputs, false);
      }
      if (pass_.ngrams) ngrams_backward(first, logits, gate_inputs.top(count), gates.top(count), d_outputs);
    }
    return loss;
  }

  void add_ngrams(Index first, Matrix<const float> outputs, Matrix<float> inputs, Matrix<float> gates,
                  Matrix<float> logits) const {
    const std::int32_t* left_out = left_out_.data() + first;
    for (Index row = 0; row < logits.rows; ++row)
      pass_.ngrams->describe(contexts_[first + row], left_out[row],
                             std::copy_n(outputs[row], hidden_, inputs[row]));
    multiply(rows_of(inputs), rows_of(w_.gates), gates, false, w_.gate_bias.data);
    for (Index row = 0; row < logits.rows; ++row)
      pass_.ngrams->add_terms(contexts_[first + row], left_out[row], gates[row], logits[row]);
  }

  void ngrams_backward(Index first, Matrix<const float> d_logits, Matrix<const float> inputs,
                       Matrix<float> d_gates, Matrix<float> d_outputs) const {
    const std::int32_t* left_out = left_out_.data() + first;
    for (Index row = 0; row < d_logits.rows; ++row)
      pass_.ngrams->backward(contexts_[first + row], left_out[row], d_logits[row], d_gates[row]);
    learn(d_gates, inputs, d_->gates, d_->gate_bias);
    multiply(rows_of(d_gates), columns_of(w_.gates.column_range(0, hidden_)), d_outputs, true);
  }

  const LanguagePass& pass_;
  const LanguageWeights<const float>& w_;
  const LanguageWeights<float>* d_;
  LanguageBatch rows_;
  Index offset_, positions_, hidden_;
  std::vector<std::int64_t> lengths_, inputs_, targets_, distinct_;
  std::vector<std::int32_t> left_out_;
  Matrix<float> contexts_;  // [positions, orders]
  std::vector<Saved> saved_;
};

Views views_of(LanguageWeights<float>& all) {
  Views views{&all.embedding, &all.projection, &all.output, &all.output_bias, &all.gates, &all.gate_bias};
  for (auto& layer : all.layers) add_views(layer, views);
  return views;
}

}  // namespace

double LanguagePass::run(Threads threads, const LanguageBatch& batch,
                         const LanguageWeights<float>* sums) const {
  const Index rows = batch.symbols.rows, blocks = block_count(rows, threads.count);
  std::vector<Index> offsets{0};
  for (Index row = 0; row < rows; ++row)
    offsets.push_back(offsets.back() + length_of(batch.symbols[row], batch.symbols.columns));

  std::vector gradients(std::size_t(blocks), sums ? *sums : LanguageWeights<float>{});
  std::vector<Views> views;
  for (LanguageWeights<float>& own : gradients) views.push_back(views_of(own));
  return run_apart(kernels, threads, views, [&](Index block, Threads own_threads) {
    const auto [first, count] = rows_of_block(offsets, block, blocks);
    const LanguageBatch part{batch.symbols.row_range(first, count), batch.states.row_range(first, count),
                             batch.contexts.row_range(first, count), batch.counted.row_range(first, count)};
    return Block(*this, own_threads, part, offsets[std::size_t(first)],
                 sums ? &gradients[std::size_t(block)] : nullptr)
        .run();
  });
}

}  // namespace seqsmith
