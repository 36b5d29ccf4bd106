// A language model's reading and guided writing.
#include "checks.h"
#include "models/lm/network.h"

namespace seqsmith {
namespace {

// A one-hot model reads many streams on two threads, then each alone.
void check_language_model(const Kernels& kernels, Cell cell) {
  const Index symbols = 11, n = 37, width = gate_count(cell) * n, streams = 53;
  RandomTensors tensors;
  Array &input = tensors.linear("layers.0.input_", width, symbols),
        &recurrent = tensors.linear("layers.0.recurrent_", width, n, 0.2f, cell == Cell::gru),
        &head = tensors.linear("output_", symbols, n);
  const LanguageNetwork model({cell, symbols, n, 1, 0, false, 0}, Tensors(kernels, tensors.map));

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

// Texts of "a" and "b" in pairs must end at a stop string or whole, and copy no more than six characters.
void check_guide(const Kernels& kernels) {
  const Index streams = 40, length = 30, span = 6;
  RandomTensors tensors;
  tensors.linear("layers.0.input_", 16, 5);
  tensors.linear("layers.0.recurrent_", 16, 16, 0.2f, false);
  tensors.linear("output_", 5, 16, 0.1f);
  const LanguageNetwork model({Cell::rnn, 5, 16, 1, 0, false, 0}, Tensors(kernels, tensors.map));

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
  const Writing writing{{previous, {}}, {}, numbers.data(), 0, -1, {ids.data(), streams, length, length},
                        lengths.data(), {}, &guide};
  model.write({&writing, 1}, length, 2);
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

}  // namespace

void check_generation(const Kernels& kernels) {
  for (const Cell cell : {Cell::lstm, Cell::gru, Cell::rnn}) check_language_model(kernels, cell);
  check_guide(kernels);
}

}  // namespace seqsmith
