// A language model's native pass, n-grams included, and Muon's update.
#include <deque>

#include "checks.h"
#include "train/language.h"
#include "train/muon.h"

namespace seqsmith {
namespace {

constexpr Index symbols = 3, embedding = 5, hidden = 19, orders = 2, rows = 13, steps = 9;

struct Network {
  std::deque<Array> arrays;

  template <class T>
  LanguageWeights<T> build(Cell cell, float bound) {
    auto add = [&](Index outputs, Index inputs) {
      return arrays.emplace_back(outputs, inputs, bound).view();
    };
    const Index terms = gate_count(cell) * hidden;
    LanguageWeights<T> all;
    all.embedding = add(symbols, embedding);
    for (const Index inputs : {embedding, hidden}) {
      all.layers.push_back({add(terms, inputs), add(1, terms), add(terms, hidden),
                            cell == Cell::gru ? add(1, terms) : Matrix<float>{}});
    }
    all.projection = add(embedding, hidden);
    all.output_bias = add(1, symbols);
    all.gates = add(2 * orders, hidden + 2 * orders);
    all.gate_bias = add(1, 2 * orders);
    return all;
  }
};

// The gradient, from two threads, against the slope of the loss.
void check_pass(const Kernels& kernels, Cell cell) {
  // 0, 1, 2; 01, 02, 10; 010
  const std::uint32_t last[] = {0, 1, 2, 1, 2, 0, 0}, children[] = {2, 1, 0, 1, 0, 0, 0};
  const std::uint8_t codes[] = {9, 7, 70, 4, 2, 5, 3}, own[] = {1, 1, 1, 1, 1, 0, 1};
  const Ngrams ngrams({last, children, codes, own}, orders, symbols);
  const std::uint64_t keys[] = {1, 2, 3, 4};
  Network weights, gradients;
  const LanguagePass pass{kernels, Format::fp32, cell, weights.build<const float>(cell, 0.3f),
                          &ngrams, 0.1f,         0.1f, keys};
  const LanguageWeights<float> sums = gradients.build<float>(cell, 0);

  std::vector<std::int64_t> ids(rows * (steps + 1));
  bool counted[rows * steps];
  for (std::int64_t& id : ids) id = generator() % 20 ? std::int64_t(generator() % symbols) : -1;
  for (bool& mark : counted) mark = generator() % 2;
  auto loss = [&](int threads, const LanguageWeights<float>* into) {
    Array states(rows, 4 * hidden, 0), contexts(rows, orders, 0);
    return pass.run({threads},
                    {{ids.data(), rows, steps + 1, steps + 1},
                     states.view(),
                     contexts.view(),
                     {counted, rows, steps, steps}},
                    into);
  };
  expect_near(loss(2, &sums), loss(1, nullptr), 1e-6, "the loss on two threads");
  for (std::size_t i = 0; i < weights.arrays.size(); ++i) {
    const std::size_t place = generator() % weights.arrays[i].values.size();
    float& weight = weights.arrays[i].values[place];
    const float nudge = 0.01f;
    weight += nudge;
    const double above = loss(1, nullptr);
    weight -= 2 * nudge;
    const double slope = (above - loss(1, nullptr)) / (2 * nudge);
    weight += nudge;
    expect_near(gradients.arrays[i].values[place], slope, 5e-3, "a language model's gradient");
  }
}

// The update's singular values are all near 1.
void check_muon(const Kernels& kernels, Index outputs, Index inputs) {
  Array gradient(outputs, inputs), velocity(outputs, inputs, 0), weight(outputs, inputs, 0);
  muon(kernels, Format::fp32, {2}, {{{1, 0, 1, 1}, gradient.view(), velocity[0], weight.view()}});
  const double squares = std::inner_product(weight.values.begin(), weight.values.end(), weight[0], 0.0);
  expect_near(std::sqrt(squares / double(std::min(outputs, inputs))), 0.95, 0.12, "Muon's update");
}

}  // namespace

void check_language_training(const Kernels& kernels) {
  for (const Cell cell : {Cell::lstm, Cell::gru, Cell::rnn}) check_pass(kernels, cell);
  check_muon(kernels, 150, 37);
  check_muon(kernels, 35, 141);
}

}  // namespace seqsmith
