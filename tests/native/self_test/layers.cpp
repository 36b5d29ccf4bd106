// Training's operations, forward and backward.
#include "checks.h"
#include "layers/attention.h"
#include "train/rows.h"

namespace seqsmith {
namespace {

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
  kernels.normalise(in[0], out[0], size, gain[0], bias[0], 1e-5f);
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

}  // namespace

void check_layers(const Kernels& kernels) {
  for (const Cell cell : {Cell::lstm, Cell::gru, Cell::rnn}) {
    for (const Index hidden : {1, 16, 35}) {
      for (const bool reverse : {false, true}) check_recurrence(kernels, cell, hidden, reverse);
    }
  }
  for (const Index symbols : {1, 5, 64, 131}) check_cross_entropy(kernels, symbols);
  check_dropout(kernels);
  for (const Index size : {1, 7, 16, 83}) {
    for (const bool causal : {false, true}) check_attention(kernels, size, causal);
    check_norm_and_tanh(kernels, size);
  }
}

}  // namespace seqsmith
