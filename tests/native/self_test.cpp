// Checks every kernel table that this processor can run against plain loops in double precision.
// It needs no Python, so it also runs under emulators and sanitizers: see test_native_builds.py.
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <numeric>
#include <random>
#include <vector>

#include "attention.h"
#include "dispatch.h"
#include "labelling/crf.h"
#include "labelling/encoder.h"
#include "labelling/matching.h"
#include "language_model.h"
#include "recurrent.h"
#include "rows.h"

namespace seqsmith {
namespace {

using Doubles = std::vector<double>;

int failures = 0;
std::mt19937 generator(1);

void expect_near(double found, double wanted, double tolerance, const char* what) {
  if (std::abs(found - wanted) <= tolerance * (1 + std::abs(wanted))) return;
  if (++failures <= 20) std::fprintf(stderr, "%s: %.9g, not %.9g\n", what, found, wanted);
}

// Allocated to the exact size, so that a sanitizer sees any access past the end.
struct Array {
  Index rows, columns;
  std::vector<float> values;

  Array(Index row_count, Index column_count, float bound = 1)
      : rows(row_count), columns(column_count), values(rows * columns) {
    std::uniform_real_distribution<float> uniform(-bound, bound);
    for (float& value : values) value = uniform(generator);
  }
  Matrix<float> view() { return {values.data(), rows, columns, columns}; }
  float* operator[](Index row) { return view()[row]; }
};

void check_product(const Kernels& kernels, Format format, Index rows, Index columns, Index depth) {
  for (const int layout : {0, 1, 2, 3}) {
    Array a = layout & 1 ? Array(depth, rows) : Array(rows, depth);
    Array b = layout & 2 ? Array(depth, columns) : Array(columns, depth);
    const Operand left = layout & 1 ? columns_of(a.view()) : rows_of(a.view());
    const Operand right = layout & 2 ? columns_of(b.view()) : rows_of(b.view());
    Array bias(1, columns), old(rows, columns), out = old;
    matmul(kernels, format, left, right, out.view(), {.bias = bias[0], .accumulate = true});
    const double tolerance = (format == Format::bf16 ? 5e-3 : 1e-6) * std::sqrt(double(depth));
    for (Index row = 0; row < rows; ++row) {
      for (Index column = 0; column < columns; ++column) {
        double sum = double(old[row][column]) + bias[0][column];
        for (Index i = 0; i < depth; ++i) {
          sum += double(left.data[row * left.line_stride + i * left.depth_stride]) *
                 right.data[column * right.line_stride + i * right.depth_stride];
        }
        expect_near(out[row][column], sum, tolerance, "product");
      }
    }
  }
}

// Inputs are whole numbers that peak at 63, so quantising them loses nothing and the sums are exact.
// The first rows of both sides hold the extremes, whose pairs would saturate an int16 if any did.
void check_int8_product(const Kernels& kernels, Index rows, Index columns, Index depth) {
  Array in(rows, depth, 63), out(rows, columns), drawn(columns, depth, 127);
  for (float& value : in.values) value = std::round(value);
  for (Index row = 0; row < rows; ++row) std::fill_n(in[row], row < 2 ? depth : 1, row % 2 ? -63.0f : 63.0f);
  std::vector<std::int8_t> weights(drawn.values.begin(), drawn.values.end());
  std::fill_n(weights.begin(), depth, -128);
  if (columns > 1) std::fill_n(weights.begin() + depth, depth, 127);
  const std::vector<float> scales(columns, 0.5f);

  PackedWeights packed;
  packed.pack(kernels, {weights.data(), columns, depth, depth}, scales.data());
  packed.apply(in.view(), out.view());
  for (Index row = 0; row < rows; ++row) {
    for (Index column = 0; column < columns; ++column) {
      const double sum = std::inner_product(in[row], in[row] + depth, &weights[column * depth], 0.0);
      expect_near(out[row][column], sum / 2, 0, "int8 product");
    }
  }
  in[0][depth / 2] = NAN;
  packed.apply(in.view(), out.view());
  expect_near(std::isnan(out[0][0]), true, 0, "a NaN passes through an int8 product");
}

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

// One time step by PyTorch's equations. `state` is h, then c.
void advance(Cell cell, Array& weights, const double* input, double* state) {
  const Index n = weights.columns;
  Doubles recurrent;
  for (Index row = 0; row < weights.rows; ++row)
    recurrent.push_back(std::inner_product(state, state + n, weights[row], 0.0));
  for (Index u = 0; u < n; ++u) {
    auto term = [&](int gate) { return input[gate * n + u] + recurrent[gate * n + u]; };
    double &h = state[u], &c = state[n + u];
    if (cell == Cell::lstm) {
      c = sigmoid(term(1)) * c + sigmoid(term(0)) * std::tanh(term(2));
      h = sigmoid(term(3)) * std::tanh(c);
    } else if (cell == Cell::gru) {
      const double candidate = std::tanh(input[2 * n + u] + sigmoid(term(0)) * recurrent[2 * n + u]);
      h = candidate + sigmoid(term(1)) * (h - candidate);
    } else {
      h = std::tanh(term(0));
    }
  }
}

// The gradient is checked along random directions, against central differences of the plain loops.
void check_recurrence(const Kernels& kernels, Cell cell, Index n, bool reverse) {
  const std::vector<std::int64_t> lengths{3, 0, 5, 1};
  const Index sequences = 4, positions = 9, width = gate_count(cell) * n;
  Array weights(width, n, 1 / std::sqrt(float(n))), terms(positions, width), initial(sequences, 2 * n);
  Array gates(positions, width), kept(positions, n), previous_h(positions, n), output(positions, n);
  Array d_output(positions, n), d_final(sequences, 2 * n), final = initial, d_initial = d_final;
  auto layer = [&](Array& states) {
    const Matrix<float> h{states[0], sequences, n, 2 * n}, c{states[0] + n, sequences, n, 2 * n};
    return Recurrence{cell, weights.view(), lengths,     reverse,          h,
                      c,    gates.view(),   kept.view(), previous_h.view()};
  };
  recurrent_forward(kernels, Format::fp32, {}, layer(final), terms.view(), nullptr, nullptr, output.view());
  recurrent_backward(kernels, Format::fp32, {}, layer(d_initial), d_output.view());

  auto dot = [](const auto& a, const auto& b) {
    return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
  };
  for (int trial = 0; trial < 3; ++trial) {
    const Array term_direction(positions, width), state_direction(sequences, 2 * n);
    auto loss = [&](double distance) {
      auto moved = [&](const Array& start, const Array& direction) {
        Doubles values(start.values.begin(), start.values.end());
        for (std::size_t i = 0; i < values.size(); ++i) values[i] += distance * direction.values[i];
        return values;
      };
      Doubles inputs = moved(terms, term_direction), states = moved(initial, state_direction);
      Doubles outputs(positions * n);
      for (Index row = 0, start = 0; row < sequences; start += lengths[row++]) {
        for (Index step = 0; step < lengths[row]; ++step) {
          const Index position = start + (reverse ? lengths[row] - 1 - step : step);
          advance(cell, weights, &inputs[position * width], &states[row * 2 * n]);
          std::copy_n(&states[row * 2 * n], n, &outputs[position * n]);
        }
      }
      for (Index i = 0; i < positions * n; ++i) expect_near(output.values[i], outputs[i], 1e-5, "output");
      for (Index i = 0; i < sequences * 2 * n; ++i) expect_near(final.values[i], states[i], 1e-5, "state");
      return dot(outputs, d_output.values) + dot(states, d_final.values);
    };
    const double slope =
        dot(gates.values, term_direction.values) + dot(d_initial.values, state_direction.values);
    expect_near(slope, (loss(1e-7) - loss(-1e-7)) / 2e-7, 2e-5, "gradient");
  }
}

void check_cross_entropy(const Kernels& kernels, Index symbols) {
  Array logits(1, symbols, 60), gradient = logits;
  const std::int64_t target = symbols / 2;
  const double loss = cross_entropy(kernels, {}, gradient.view(), &target).plain;
  double sum = 0;
  for (const float logit : logits.values) sum += std::exp(double(logit));
  expect_near(loss, std::log(sum) - logits[0][target], 1e-6, "cross-entropy");
  for (Index id = 0; id < symbols; ++id)
    expect_near(gradient[0][id], std::exp(double(logits[0][id])) / sum - (id == target), 1e-6, "softmax");
}

void check_dropout(const Kernels& kernels) {
  const Index size = 20001;
  Array in(1, size), out(1, size), portable(1, size);
  dropout(kernels, {}, in[0], out[0], size, 0.75f, 0x1234567890);
  dropout(*supported_kernels().back(), {}, in[0], portable[0], size, 0.75f, 0x1234567890);
  expect_near(out.values == portable.values, true, 0, "the dropout mask equals the portable one");
  expect_near(double(std::count(out[0], out[0] + size, 0.0f)) / size, 0.75, 0.008, "share dropped");
  for (Index i = 0; i < size; ++i) expect_near(out[0][i], out[0][i] ? 4 * in[0][i] : 0, 0, "kept value");
}

// A one-hot model reads many streams on two threads, then each alone.
void check_language_model(const Kernels& kernels, Cell cell) {
  const Index symbols = 11, n = 37, width = gate_count(cell) * n, streams = 53;
  Array input(width, symbols), recurrent(width, n, 0.2f), head(symbols, n);
  auto fp32 = [](Array& array) { return Weights{array.view(), {}, {}, {}}; };
  const LanguageModel model(kernels, cell, std::nullopt, {{fp32(input), fp32(recurrent)}}, {fp32(head)});

  std::vector<std::int64_t> lengths;
  for (Index stream = 0; stream < streams; ++stream) lengths.push_back(stream == 7 ? 3600 : stream % 9);
  std::vector<std::int32_t> ids(std::accumulate(lengths.begin(), lengths.end(), 0)), previous(streams, 1);
  for (std::int32_t& id : ids) id = std::int32_t(generator() % symbols);
  std::vector<float> together(ids.size()), alone(ids.size());
  model.read({previous, {}}, lengths, ids.data(), together.data(), 2);

  for (Index stream = 0, start = 0; stream < streams; start += lengths[stream++]) {
    const Index length = std::min<Index>(lengths[stream], 20);
    std::int32_t last = 1;
    const std::int64_t own_lengths[] = {length};
    model.read({{&last, 1}, {}}, own_lengths, ids.data() + start, alone.data() + start, 1);
    Doubles state(2 * n), terms(width), logits(symbols);
    for (Index position = start; position < start + length; ++position) {
      expect_near(together[position], alone[position], 0, "a stream in a batch");
      for (Index i = 0; i < width; ++i) terms[i] = input[i][position == start ? 1 : ids[position - 1]];
      advance(cell, recurrent, terms.data(), state.data());
      double sum = 0;
      for (Index id = 0; id < symbols; ++id)
        sum += std::exp(logits[id] = std::inner_product(head[id], head[id] + n, state.begin(), 0.0));
      expect_near(alone[position], logits[ids[position]] - std::log(sum), 1e-5, "log-probability");
    }
  }
}

// Two sequences of two heads. The gradient is checked as in check_recurrence.
void check_attention(const Kernels& kernels, Index size, bool causal) {
  const Index heads = 2, width = heads * size, counts[][2] = {{3, 19}, {1, 1}};
  Array queries(4, width), keys(20, width), values(20, width), output(4, width), d_output(4, width);
  Array d_queries = queries, d_keys = keys, d_values = values;
  Attention attention{queries.view(), keys.view(), values.view(), heads, causal};
  for (const auto& [query_count, key_count] : counts) attention.add_sequence(query_count, key_count);
  std::vector<float> weights(attention.weight_count());
  attention_forward(kernels, {}, attention, weights.data(), output.view());
  attention_backward(kernels, {}, attention, weights.data(), d_output.view(), d_queries.view(), d_keys.view(),
                     d_values.view());

  const Array query_direction(4, width), key_direction(20, width), value_direction(20, width);
  auto loss = [&](double distance) {
    auto moved = [&](const Array& start, const Array& direction) {
      Doubles result(start.values.begin(), start.values.end());
      for (std::size_t i = 0; i < result.size(); ++i) result[i] += distance * direction.values[i];
      return result;
    };
    const Doubles q = moved(queries, query_direction), k = moved(keys, key_direction),
                  v = moved(values, value_direction);
    double total = 0;
    for (Index row = 0; row < 4; ++row) {
      const Index first = row < 3 ? 0 : 19, last = row == 3 ? 20 : causal ? 17 + row : 19;
      for (Index head = 0; head < width; head += size) {
        const double* query = &q[row * width + head];
        Doubles blended(size);
        double sum = 0;
        for (Index key = first; key < last; ++key) {
          const double dot = std::inner_product(query, query + size, &k[key * width + head], 0.0);
          const double weight = std::exp(dot / std::sqrt(double(size)));
          sum += weight;
          for (Index i = 0; i < size; ++i) blended[i] += weight * v[key * width + head + i];
        }
        for (Index i = 0; i < size; ++i) {
          expect_near(output[row][head + i], blended[i] / sum, 1e-5, "attention");
          total += blended[i] / sum * d_output[row][head + i];
        }
      }
    }
    return total;
  };
  auto along = [](const Array& gradient, const Array& direction) {
    return std::inner_product(gradient.values.begin(), gradient.values.end(), direction.values.begin(), 0.0);
  };
  const double slope =
      along(d_queries, query_direction) + along(d_keys, key_direction) + along(d_values, value_direction);
  expect_near(slope, (loss(1e-7) - loss(-1e-7)) / 2e-7, 2e-5, "attention's gradient");
}

void check_norm_and_tanh(const Kernels& kernels, Index size) {
  Array in(1, size, 4), gain(1, size), bias(1, size), out(1, size), squashed = in;
  kernels.normalise(in[0], out[0], size, gain[0], bias[0]);
  kernels.squash(squashed[0], size);
  const double mean = std::accumulate(in[0], in[0] + size, 0.0) / double(size);
  double variance = 0;
  for (const float value : in.values) variance += (value - mean) * (value - mean) / double(size);
  for (Index i = 0; i < size; ++i) {
    const double normal = (in[0][i] - mean) / std::sqrt(variance + 1e-5);
    expect_near(out[0][i], normal * gain[0][i] + bias[0][i], 1e-5, "layer norm");
    expect_near(squashed[0][i], std::tanh(double(in[0][i])), 1e-6, "tanh");
  }
}

// Against every path of an empty sequence and one other. The first tag may not follow the last.
void check_crf(Index tags, Index steps, float bound) {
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

  const Crf crf(transitions.view());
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
  std::map<std::string, Array> arrays;
  Tensors tensors{kernels, {}, {}};
  auto add = [&](const std::string& name, Index rows, Index columns) -> Array& {
    Array& array = arrays.try_emplace(name, rows, columns, 0.5f).first->second;
    tensors.matrices[name] = {array.view(), {}, {}, {}};
    return array;
  };
  Array &table = add("embedding", symbols, embedding), &vectors = add("vectors", symbols, inputs - embedding);
  Array& head = add("output.weight", labels, 2 * n);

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
    Array &input = add(layer + "input_weight", gates, inputs),
          &recurrent = add(layer + "recurrent_weight", gates, n);
    Array& filters = add("convolutions." + std::to_string(half) + ".weight", n, width * inputs);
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

  const Encoder encoder({cell, embedding, cell ? 2 * n : n, 1, widths, pool}, tensors, {"output."});
  Array out(Index(encoded.size()) / (2 * n), labels);
  encoder.encode({2}, {ids.data(), positions, 3, 3}, lengths, encoder.heads()[0], out.view());
  for (Index row = 0; row < out.rows; ++row) {
    for (Index label = 0; label < labels; ++label) {
      const double wanted = std::inner_product(head[label], head[label + 1], &encoded[row * 2 * n], 0.0);
      expect_near(out[row][label], wanted, 1e-5, "the encoder");
    }
  }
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

void check_labelling(const Kernels& kernels) {
  for (const float bound : {1.0f, 1000.0f}) {
    for (const Index tags : {1, 2, 5}) {
      for (const Index steps : {1, 4}) check_crf(tags, steps, bound);
    }
  }
  check_encoder(kernels, Cell::lstm, Pooling::none);
  for (const Pooling pool : {Pooling::max, Pooling::average}) {
    check_encoder(kernels, Cell::gru, pool);
    check_encoder(kernels, std::nullopt, pool);
  }
  check_matching(kernels, 1, 1);
  check_matching(kernels, 19, 35);
}

// Texts of "a" and "b" in pairs must end at a stop string or whole, and copy no more than six characters.
void check_guide(const Kernels& kernels) {
  const Index streams = 40, length = 30, span = 6;
  Array input(16, 5), recurrent(16, 16, 0.2f), head(5, 16, 0.1f);
  auto fp32 = [](Array& array) { return Weights{array.view(), {}, {}, {}}; };
  const LanguageModel model(kernels, Cell::rnn, std::nullopt, {{fp32(input), fp32(recurrent)}}, {fp32(head)});

  const std::vector<std::string> spellings{"", "a", "b", "ab", "c"};
  Pattern pairs{std::vector<std::int32_t>(256), {-1, 1, -1, 0}, {1, 0}};
  pairs.classes['a'] = pairs.classes['b'] = 1;
  std::string corpus = "\n";
  for (int i = 0; i < 60; ++i) corpus += "ab"[generator() % 2];
  const Constraints constraints(
      std::make_shared<Automaton>(spellings, pairs, std::vector<std::string>{"bbc"}),
      {std::make_shared<Originals>(corpus + '\n'), span, true, ""});
  Guide guide(constraints, Repetition(1.1f, 8, {}), 5, -1, length);
  guide.start(0, streams);

  std::vector<std::int32_t> previous(streams, 1), ids(streams * length);
  std::vector<std::int64_t> numbers(streams), lengths(streams);
  std::iota(numbers.begin(), numbers.end(), 0);
  model.write({previous, {}}, {}, numbers.data(), 0, -1, {ids.data(), streams, length, length},
              lengths.data(), 2, {}, &guide);
  for (Index stream = 0; stream < streams; ++stream) {
    std::string text;
    for (Index step = 0; step < lengths[stream]; ++step) text += spellings[ids[stream * length + step]];
    expect_near(double(guide.held(stream)), text.ends_with("bbc") ? 3 : 0, 0, "the bytes of a stop string");
    text.resize(text.size() - guide.held(stream));
    bool valid = guide.ending(stream) != Ending::none && text.size() % 2 == 0 && text.find('c') == text.npos;
    for (std::size_t start = 0; start + span < text.size(); ++start)
      valid &= corpus.find(text.substr(start, span + 1)) == corpus.npos;
    expect_near(valid, 1, 0, "a guided text");
  }
}

void check(const Kernels& kernels) {
  const Index shapes[][3] = {{1, 1, 1}, {1, 131, 67}, {7, 17, 3}, {13, 65, 33}, {2, 515, 5}, {99, 3, 259}};
  for (const auto& [rows, columns, depth] : shapes) {
    check_product(kernels, Format::fp32, rows, columns, depth);
    if (kernels.formats[int(Format::bf16)].multiply)
      check_product(kernels, Format::bf16, rows, columns, depth);
    check_int8_product(kernels, rows, columns, depth);
  }
  for (const Cell cell : {Cell::lstm, Cell::gru, Cell::rnn}) {
    for (const Index hidden : {1, 16, 35}) {
      for (const bool reverse : {false, true}) check_recurrence(kernels, cell, hidden, reverse);
    }
    check_language_model(kernels, cell);
  }
  for (const Index symbols : {1, 5, 64, 131}) check_cross_entropy(kernels, symbols);
  check_dropout(kernels);
  check_guide(kernels);
  for (const Index size : {1, 7, 16, 83}) {
    for (const bool causal : {false, true}) check_attention(kernels, size, causal);
    check_norm_and_tanh(kernels, size);
  }
  check_labelling(kernels);
}

}  // namespace
}  // namespace seqsmith

// Prints the name of each table that it has checked.
int main() {
  for (const seqsmith::Kernels* kernels : seqsmith::supported_kernels()) {
    seqsmith::check(*kernels);
    std::puts(kernels->name);
    if (seqsmith::failures) return 1;
  }
}
