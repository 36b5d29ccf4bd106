#include "train/transducer.h"

#include <cmath>
#include <numeric>

#include "decode/edits.h"
#include "layers/dense.h"
#include "train/rows.h"

namespace seqsmith {
namespace {

using Ids = std::vector<std::int64_t>;

Index steps_of(Matrix<const std::int64_t> actions, Index row) {
  return std::find_if(actions[row], actions[row] + actions.columns, [](Index id) { return id < 0; }) -
         actions[row];
}

// One member, on some of a batch's rows. It follows Member in tasks/seq2seq/transducer.py.
class Block : Pass {
 public:
  Block(const TransducerPass& pass, Threads threads, const TransducerWeights<const float>& weights,
        const TransducerWeights<float>& gradients, const TransducerBatch& rows, std::uint64_t key)
      : Pass(pass.kernels, pass.format, threads),
        pass_(pass),
        w_(weights),
        d_(gradients),
        rows_(rows),
        key_(key) {
    for (Index row = 0; row < rows.sources.rows; ++row) {
      const Index length = rows.lengths[std::size_t(row)], first = std::ssize(source_.ids);
      source_.ids.insert(source_.ids.end(), rows.sources[row], rows.sources[row] + length);
      source_.rows.resize(source_.ids.size(), row);
      const Index steps = steps_.emplace_back(steps_of(rows.actions, row));
      for (Index step = 0, position = 0; step < steps; ++step) {
        previous_.ids.push_back(step ? targets_.back() : pass.start);
        previous_.rows.push_back(row);
        targets_.push_back(rows.actions[row][step]);
        positions_.push_back(first + std::min(position, length - 1));
        position += Edits::moves(std::int32_t(targets_.back()));
      }
    }
  }

  double run() {
    if (targets_.empty()) return 0;
    const Index steps = std::ssize(targets_), width = w_.source.columns, hidden = w_.readout.rows;
    if (w_.conditions.data) {
      conditions_ = scratch_.matrix(rows_.sources.rows, width);
      d_conditions_ = scratch_.zeros(rows_.sources.rows, width);
      multiply(rows_of(rows_.conditions), columns_of(w_.conditions), conditions_, false);
    }
    const Matrix<float> encoded = encode();

    // A row is the last action, the encoded symbol that is being read, and the decoder's output.
    const Matrix<float> joined = scratch_.matrix(steps, width + 2 * hidden);
    const Matrix<float> first_inputs = joined.column_range(0, width + hidden);
    const Matrix<float> features = joined.column_range(width, 2 * hidden);
    copy(masked(embed(w_.actions, previous_), pass_.dropout), joined);
    for (Index step = 0; step < steps; ++step)
      std::copy_n(encoded[positions_[std::size_t(step)]], hidden, features[step]);
    Matrix<float> below = first_inputs;
    for (const auto& layer : w_.decoder) {
      const Matrix<float> above = scratch_.matrix(steps, hidden);
      forward(layer, below, steps_, false, above);
      below = masked(above, pass_.dropout);
    }
    copy(below, features.column_range(hidden, hidden));

    const Matrix<float> d_joined = scratch_.matrix(steps, joined.columns);
    const double loss = output(features, d_joined.column_range(width, 2 * hidden));

    Matrix<float> d_values = copied(d_joined.column_range(width + hidden, hidden));
    for (std::size_t depth = w_.decoder.size(); depth-- > 1;) {
      const Matrix<float> d_below = scratch_.zeros(steps, hidden);
      backward(w_.decoder[depth], d_.decoder[depth], unmasked(d_values), d_below);
      d_values = d_below;
    }
    for (Index step = 0; step < steps; ++step) std::fill_n(d_joined[step], width, 0.0f);
    backward(w_.decoder[0], d_.decoder[0], unmasked(d_values), d_joined.column_range(0, width + hidden));
    embed_back(unmasked(copied(d_joined.column_range(0, width))), previous_, d_.actions);
    const Matrix<float> d_encoded = scratch_.zeros(encoded.rows, hidden);
    add_rows(kernels_, threads_, d_joined.column_range(width, hidden), positions_.data(), d_encoded);
    encode_back(d_encoded);
    if (w_.conditions.data) learn(rows_.conditions, d_conditions_, d_.conditions);
    return loss;
  }

 private:
  struct Lookup {
    Ids ids, rows;  // of each position, in a table and in the batch
  };
  struct Saved {
    Matrix<const float> inputs;
    Recurrence recurrence;
    Mask mask;
  };

  static void copy(Matrix<const float> from, Matrix<float> to) {
    for (Index row = 0; row < from.rows; ++row) std::copy_n(from[row], from.columns, to[row]);
  }
  Matrix<float> copied(Matrix<const float> from) {
    const Matrix<float> to = scratch_.matrix(from.rows, from.columns);
    copy(from, to);
    return to;
  }

  Mask next_mask(float rate) { return {rate, key_ = key_ * 6364136223846793005 + 1442695040888963407}; }
  // Going back, masks and layers come in the reverse order.
  Matrix<float> masked(Matrix<float> values, float rate) {
    drop(masks_.emplace_back(next_mask(rate)), values);
    return values;
  }
  Matrix<float> unmasked(Matrix<float> d_values) {
    drop(masks_.back(), d_values);
    masks_.pop_back();
    return d_values;
  }

  Matrix<float> embed(Matrix<const float> table, const Lookup& lookup) {
    const Matrix<float> embedded = scratch_.matrix(std::ssize(lookup.ids), table.columns);
    for (Index place = 0; place < embedded.rows; ++place) {
      std::copy_n(table[lookup.ids[std::size_t(place)]], table.columns, embedded[place]);
      if (conditions_.data)
        kernels_.add(conditions_[lookup.rows[std::size_t(place)]], embedded[place], table.columns);
    }
    kernels_.scale(embedded.data, embedded.rows * table.columns, std::sqrt(float(table.columns)), 0);
    return embedded;
  }

  void embed_back(Matrix<float> d_embedded, const Lookup& lookup, Matrix<float> d_table) {
    kernels_.scale(d_embedded.data, d_embedded.rows * d_table.columns, std::sqrt(float(d_table.columns)), 0);
    add_rows(kernels_, threads_, d_embedded, lookup.ids.data(), d_table);
    if (conditions_.data) add_rows(kernels_, threads_, d_embedded, lookup.rows.data(), d_conditions_);
  }

  void forward(const RecurrentWeights<const float>& layer, Matrix<const float> inputs,
               std::span<const std::int64_t> lengths, bool reverse, Matrix<float> outputs) {
    const Mask mask = next_mask(pass_.weight_dropout);
    const Matrix<float> states = scratch_.zeros(std::ssize(lengths), 2 * outputs.columns);
    const Matrix<float> terms = input_terms(layer, inputs);
    saved_.push_back(
        {inputs, recur({Cell::lstm, layer, mask, lengths, reverse}, terms, nullptr, states, true, outputs),
         mask});
  }

  // Adds to `d_inputs`.
  void backward(const RecurrentWeights<const float>& layer, const RecurrentWeights<float>& d_layer,
                Matrix<const float> d_outputs, Matrix<float> d_inputs) {
    const Saved& saved = saved_.back();
    const Matrix<float> d_terms = recur_back(saved.recurrence, saved.mask, d_outputs, d_layer);
    learn(d_terms, saved.inputs, d_layer.input, d_layer.input_bias);
    multiply(rows_of(d_terms), columns_of(layer.input), d_inputs, true);
    saved_.pop_back();
  }

  Matrix<float> encode() {
    Matrix<float> below = embed(w_.source, source_);
    const Index half = w_.encoder.front().recurrent.columns;
    for (std::size_t layer = 0; layer < w_.encoder.size(); layer += 2) {
      const Matrix<float> above = scratch_.matrix(below.rows, 2 * half);
      masked(below, pass_.dropout / 3);
      for (const bool reverse : {false, true})
        forward(w_.encoder[layer + reverse], below, rows_.lengths, reverse,
                above.column_range(reverse * half, half));
      below = above;
    }
    return masked(below, pass_.dropout);
  }

  void encode_back(Matrix<float> d_above) {
    const Index half = d_above.columns / 2;
    unmasked(d_above);
    for (std::size_t layer = w_.encoder.size(); layer > 0;) {
      const Matrix<float> d_below = scratch_.zeros(d_above.rows, w_.encoder[layer - 1].input.columns);
      for (const bool reverse : {true, false}) {
        --layer;
        backward(w_.encoder[layer], d_.encoder[layer], d_above.column_range(reverse * half, half), d_below);
      }
      d_above = unmasked(d_below);
    }
    embed_back(d_above, source_, d_.source);
  }

  double output(Matrix<const float> features, Matrix<float> d_features) {
    const Index steps = features.rows;
    const Matrix<float> read = scratch_.matrix(steps, w_.readout.rows),
                        d_read = scratch_.matrix(steps, read.columns);
    const Matrix<float> logits = scratch_.matrix(steps, w_.output.rows);
    multiply(rows_of(features), rows_of(w_.readout), read, false, w_.readout_bias.data);
    rectify(read);
    multiply(rows_of(read), rows_of(w_.output), logits, false, w_.output_bias.data);

    const float share = 1 / float(pass_.members.size());
    const std::vector exact(targets_.size(), share * (1 - pass_.smoothing));
    const std::vector uniform(targets_.size(), share * pass_.smoothing);
    const SoftTargets soft{{targets_.data(), steps, 1, 1}, {exact.data(), steps, 1, 1}, uniform.data()};
    const double loss = cross_entropy(kernels_, threads_, logits, targets_.data(), &soft).trained;

    learn(logits, read, d_.output, d_.output_bias);
    multiply(rows_of(logits), columns_of(w_.output), d_read, false);
    std::transform(read.data, read.data + steps * read.columns, d_read.data, d_read.data,
                   [](float value, float gradient) { return value > 0 ? gradient : 0.0f; });
    learn(d_read, features, d_.readout, d_.readout_bias);
    multiply(rows_of(d_read), columns_of(w_.readout), d_features, false);
    return loss;
  }

  const TransducerPass& pass_;
  const TransducerWeights<const float>& w_;
  const TransducerWeights<float>& d_;
  TransducerBatch rows_;
  std::uint64_t key_;
  Lookup source_, previous_;
  Ids steps_, targets_, positions_;
  Matrix<float> conditions_, d_conditions_;  // [rows, embedding]
  std::vector<Mask> masks_;
  std::vector<Saved> saved_;
};

Views views_of(TransducerWeights<float>& all) {
  Views views{&all.source,       &all.actions, &all.conditions, &all.readout,
              &all.readout_bias, &all.output,  &all.output_bias};
  for (auto* stack : {&all.encoder, &all.decoder}) {
    for (auto& layer : *stack) add_views(layer, views);
  }
  return views;
}

}  // namespace

double TransducerPass::run(Threads threads, const TransducerBatch& batch,
                           const std::vector<TransducerWeights<float>>& sums) const {
  // Members share the threads where they can, and else each one's rows do.
  const Index rows = batch.sources.rows;
  const Index blocks = block_count(rows, threads.count / std::gcd(threads.count, int(members.size())));
  std::vector<Index> offsets{0};
  for (Index row = 0; row < rows; ++row) offsets.push_back(offsets.back() + steps_of(batch.actions, row));

  std::vector<TransducerWeights<float>> gradients;
  for (const auto& own : sums) gradients.insert(gradients.end(), std::size_t(blocks), own);
  std::vector<Views> views;
  for (auto& own : gradients) views.push_back(views_of(own));
  return run_apart(kernels, threads, views, [&](Index job, Threads own_threads) {
    const auto [first, count] = rows_of_block(offsets, job % blocks, blocks);
    const TransducerBatch part{
        batch.sources.row_range(first, count), batch.lengths.subspan(std::size_t(first), std::size_t(count)),
        batch.actions.row_range(first, count), batch.conditions.row_range(first, count)};
    return Block(*this, own_threads, members[std::size_t(job / blocks)], gradients[std::size_t(job)], part,
                 key + std::uint64_t(job))
        .run();
  });
}

}  // namespace seqsmith
