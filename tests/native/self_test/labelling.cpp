// The CRF, the encoder and a ranker's last layers.
#include "checks.h"
#include "decode/crf.h"
#include "models/encoder/network.h"
#include "models/ranker/matching.h"

namespace seqsmith {
namespace {

// Against every path of an empty sequence and one other. The first tag may not follow the last.
void check_crf(const Kernels& kernels, Index tags, Index steps, float bound) {
  Array scores(steps, tags, bound), transitions(tags + 1, tags + 1, bound);
  if (tags > 1) transitions[tags][1] = -INFINITY;
  const std::vector<std::int64_t> lengths{0, steps}, gold(steps, 0);
  // Path 0 is the gold one.
  auto tag_at = [&](Index path, Index time) {
    return time < 0 || time == steps ? -1 : path / Index(std::pow(tags, time)) % tags;
  };
  Doubles totals(Index(std::pow(tags, steps)));
  for (Index path = 0; path < Index(totals.size()); ++path) {
    for (Index time = 0; time <= steps; ++time) {
      totals[path] += transitions[tag_at(path, time - 1) + 1][tag_at(path, time) + 1];
      if (time < steps) totals[path] += scores[time][tag_at(path, time)];
    }
  }
  const Index best = std::max_element(totals.begin(), totals.end()) - totals.begin();
  double sum = 0;
  for (const double total : totals) sum += std::exp(total - totals[best]);
  Doubles marginals(scores.values.size()), moves(transitions.values.size());
  for (Index path = 0; path < Index(totals.size()); ++path) {
    const double probability = std::exp(totals[path] - totals[best]) / sum;
    for (Index time = 0; time <= steps; ++time) {
      moves[(tag_at(path, time - 1) + 1) * (tags + 1) + tag_at(path, time) + 1] += probability - (path == 0);
      if (time < steps) marginals[time * tags + tag_at(path, time)] += probability;
    }
  }

  const Crf crf(kernels, transitions.view());
  Array losses(1, 2), confidences(1, steps), d_scores = scores, d_transitions = transitions;
  crf.losses({}, scores.view(), gold.data(), lengths, losses[0], d_scores.view(), d_transitions.view());
  expect_near(losses[0][0], 0, 0, "an empty sequence's loss");
  expect_near(losses[0][1], std::log(sum) + totals[best] - totals[0], 1e-6, "the CRF's loss");
  for (Index i = 0; i < steps * tags; ++i)
    expect_near(d_scores.values[i], marginals[i] - (i % tags == 0), 1e-6, "a score's gradient");
  for (std::size_t i = 0; i < moves.size(); ++i)
    expect_near(d_transitions.values[i], moves[i], 1e-6, "a transition's gradient");
  std::vector<std::int32_t> path(steps);
  expect_near(crf.decode({}, scores.view(), lengths, path.data(), confidences[0]), true, 0, "a path exists");
  for (Index time = 0; time < steps; ++time) {
    expect_near(path[time], double(tag_at(best, time)), 0, "the best path");
    expect_near(confidences[0][time], marginals[time * tags + tag_at(best, time)], 1e-6, "a marginal");
  }
}

// One layer of both directions or, with no cell, convolutions. A token is two features and a vector.
void check_encoder(const Kernels& kernels, std::optional<Cell> cell, Pooling pool) {
  const Index symbols = 7, embedding = 5, inputs = embedding + 2, n = 9, labels = 3;
  const std::vector<Index> widths{4, 3};
  RandomTensors tensors;
  Array &table = tensors.matrix("embedding", symbols, embedding, 0.5f),
        &vectors = tensors.matrix("vectors", symbols, inputs - embedding, 0.5f),
        &head = tensors.linear("output.", labels, 2 * n, 0.5f);

  const std::vector<std::int64_t> lengths{3, 0, 1, 390, 0};
  const Index positions = 394;
  std::vector<std::int32_t> ids(3 * positions);
  for (std::int32_t& id : ids) id = std::int32_t(generator() % symbols);
  Doubles embedded, encoded(positions * 2 * n);
  for (const std::int32_t* own = ids.data(); own < ids.data() + ids.size(); own += 3) {
    for (Index i = 0; i < embedding; ++i) embedded.push_back(table[own[0]][i] + table[own[1]][i]);
    embedded.insert(embedded.end(), vectors[own[2]], vectors[own[2] + 1]);
  }
  auto dot = [&](const float* weights, Index position) {
    return std::inner_product(weights, weights + inputs, &embedded[position * inputs], 0.0);
  };
  for (const Index half : {0, 1}) {
    const std::string layer = half ? "layers.0.back." : "layers.0.ahead.";
    const Index width = widths[half], gates = gate_count(cell.value_or(Cell::rnn)) * n;
    Array &input = tensors.linear(layer + "input_", gates, inputs, 0.5f),
          &recurrent = tensors.linear(layer + "recurrent_", gates, n, 0.5f, cell == Cell::gru);
    Array& filters = tensors.linear("convolutions." + std::to_string(half) + ".", n, width * inputs, 0.5f);
    for (Index row = 0, start = 0; start < positions; start += lengths[row++]) {
      Doubles state(2 * n), terms(gates);
      for (Index step = 0; step < lengths[row]; ++step) {
        const Index time = half ? lengths[row] - 1 - step : step, first = time - (width - 1) / 2;
        for (Index i = 0; i < gates; ++i) terms[i] = dot(input[i], start + time);
        if (cell) advance(*cell, recurrent, terms.data(), state.data());
        for (Index unit = 0; unit < n; ++unit) {
          double sum = 0;
          for (Index at = std::max<Index>(first, 0); at < std::min<Index>(first + width, lengths[row]); ++at)
            sum += dot(filters[unit] + (at - first) * inputs, start + at);
          encoded[((start + time) * 2 + half) * n + unit] = cell ? state[unit] : std::max(sum, 0.0);
        }
      }
    }
  }
  if (pool != Pooling::none) {
    Doubles pooled(lengths.size() * 2 * n);
    for (Index row = 0, start = 0; start < positions; start += lengths[row++]) {
      for (Index i = 0; i < lengths[row] * 2 * n; ++i) {
        double &into = pooled[row * 2 * n + i % (2 * n)], value = encoded[start * 2 * n + i];
        if (pool == Pooling::average) into += value / double(lengths[row]);
        if (pool == Pooling::max && (i < 2 * n || value > into)) into = value;
      }
    }
    encoded = pooled;
  }

  const Encoder encoder({cell,
                         embedding,
                         cell ? 2 * n : n,
                         1,
                         widths,
                         pool,
                         symbols,
                         symbols,
                         inputs - embedding,
                         {"output."},
                         labels},
                        Tensors(kernels, tensors.map));
  Array out(Index(encoded.size()) / (2 * n), labels);
  encoder.encode({2}, {ids.data(), positions, 3, 3}, lengths, encoder.heads()[0], out.view());
  for (Index row = 0; row < out.rows; ++row) {
    for (Index label = 0; label < labels; ++label) {
      const double wanted = std::inner_product(head[label], head[label + 1], &encoded[row * 2 * n], 0.0);
      expect_near(out[row][label], wanted, 1e-5, "the encoder");
    }
  }
}

void check_blocks(const Kernels& kernels, Cell cell, Index layers, Index positions) {
  const Index inputs = 5, n = 3;
  RandomTensors tensors;
  for (Index depth = 0; depth < layers; ++depth) {
    for (const std::string part : {".ahead.input", ".back.input", ".ahead.recurrent", ".back.recurrent"}) {
      const bool is_input = part.ends_with("input");
      tensors.linear(std::to_string(depth) + part + "_", gate_count(cell) * n,
                     !is_input ? n
                     : depth   ? 2 * n
                               : inputs,
                     1, is_input || cell == Cell::gru);
    }
  }
  const BidirectionalStack stack(Tensors(kernels, tensors.map), "", cell, inputs, 2 * n, layers);
  Array given(positions, inputs);
  auto read = [&](Index start, Matrix<float> in) {
    for (Index row = 0; row < in.rows; ++row) std::copy_n(given[start + row], inputs, in[row]);
  };
  Sequences sequence;
  sequence.starts.push_back(positions);
  sequence.allocate(inputs);
  read(0, sequence.rows);
  const Sequences whole = stack.run(std::move(sequence));
  Index written = 0;
  stack.run_in_blocks(positions, inputs, read, [&](Index start, Matrix<float> out) {
    expect_near(double(start), double(written), 0, "a block's place");
    for (Index row = 0; row < out.rows; ++row, ++written) {
      for (Index i = 0; i < 2 * n; ++i) expect_near(out[row][i], whole.rows[written][i], 0, "a block");
    }
  });
  expect_near(double(written), double(positions), 0, "the blocks' positions");
}

void check_matching(const Kernels& kernels, Index similar, Index hidden) {
  const std::vector<std::int64_t> keys{-1, 2, 3, -1, 2, 2, 4, 5}, lengths{3, 0, 5};
  const Terms terms(keys, std::vector<float>{1, 2, 5, 1, 2, 2, 1, 1}, lengths);
  Array overlaps(2, Terms::overlap_count);
  terms.overlaps(0, terms, 2, 5, overlaps[0]);
  terms.overlaps(1, terms, 1, 5, overlaps[1]);
  const Doubles shares{2.0 / 3, 3.0 / 8, 0.5, (1 / 2.2 + 2 * 2 / 3.2) / 8, 0.5, 0.5, 0, 0, 0, 0, 0, 0};
  for (std::size_t i = 0; i < shares.size(); ++i)
    expect_near(overlaps.values[i], shares[i], 1e-6, "an overlap");

  Array texts(2, similar + hidden), joint(hidden, 1 + overlaps.columns), logits(1, 2);
  const Array verdict(1, hidden + joint.columns + 1);
  const std::int64_t pairs[] = {0, 1, 1, 1};
  Matcher(kernels, joint.view(), verdict.values)
      .logits({}, texts.view(), texts.view(), {pairs, 2, 2, 2}, overlaps.view(), logits[0]);
  for (const Index query : {0, 1}) {
    Doubles x{std::inner_product(texts[query], texts[query] + similar, texts[1], 0.0)}, values;
    for (Index i = 0; i < overlaps.columns; ++i) x.push_back(overlaps[query][i]);
    for (Index unit = 0; unit < hidden; ++unit) {
      const double both = texts[query][similar + unit] + texts[1][similar + unit];
      values.push_back(std::tanh(std::inner_product(x.begin(), x.end(), joint[unit], both)));
    }
    for (const double value : x) values.push_back(value);
    const double bias = verdict.values.back();
    expect_near(logits[0][query],
                std::inner_product(values.begin(), values.end(), verdict.values.begin(), bias), 1e-5,
                "a match");
  }
}

}  // namespace

void check_labelling(const Kernels& kernels) {
  for (const float bound : {1.0f, 1000.0f}) {
    for (const Index tags : {1, 2, 5}) {
      for (const Index steps : {1, 4}) check_crf(kernels, tags, steps, bound);
    }
  }
  check_encoder(kernels, Cell::lstm, Pooling::none);
  for (const Pooling pool : {Pooling::max, Pooling::average}) {
    check_encoder(kernels, Cell::gru, pool);
    check_encoder(kernels, std::nullopt, pool);
  }
  for (const Index layers : {1, 2, 3}) {
    for (const Index positions : {1, 512, 1025})
      check_blocks(kernels, layers == 2 ? Cell::gru : Cell::lstm, layers, positions);
  }
  check_matching(kernels, 1, 1);
  check_matching(kernels, 19, 35);
}

}  // namespace seqsmith
