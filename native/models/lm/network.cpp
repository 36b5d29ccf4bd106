#include "models/lm/network.h"

#include <algorithm>
#include <atomic>
#include <cmath>

#include "runtime/error.h"

namespace seqsmith {
namespace {

// Streams that one thread advances together; more would push their states out of cache.
constexpr Index most_slots = 48;
// The first layer's input terms are worked out at load time if they take no more floats than this.
constexpr Index largest_term_table = 1 << 21;

void log_softmax(const Kernels& kernels, const float* logits, float* out, Index size) {
  const auto [largest, sum] = kernels.exponentiate(logits, out, size, 1);
  const float log_sum = std::log(sum);
  for (Index id = 0; id < size; ++id) out[id] = (logits[id] - largest) - log_sum;
}

thread_local Buffer state_buffer, embedded_buffer, input_buffer, recurrent_buffer, head_buffers[2],
    gate_buffers[2];

}  // namespace

std::pair<std::int32_t, bool> LanguageEngine::draw(const Writing& writing, Index stream, Index step,
                                                   Index steps, float* logits) const {
  const auto& [streams, sampling, numbers, position, stop, out, lengths, table, guide] = writing;
  if (table.data) log_softmax(kernels_, logits, table[stream * out.columns + step], shape_.symbols);
  const std::span scores{logits, std::size_t(shape_.symbols)};
  const auto number = Index(numbers[stream]);
  const std::int32_t id =
      guide ? guide->draw(kernels_, sampling, scores, number)
            : sample(kernels_, sampling, scores, std::uint64_t(number), std::uint64_t(position + step));
  out[stream][step] = id;
  const bool ended =
      (guide ? !guide->is_running(number) : id == stop) || step + 1 == std::min(steps, out.columns);
  if (ended) lengths[stream] = step + (id != Guide::nothing);
  return {id, ended};
}

void LanguageEngine::write(std::span<const Writing> writings, Index steps, int threads) const {
  Buffer buffer;
  for (const Writing& writing : writings) {
    const auto count = std::size_t(writing.out.rows);
    std::fill_n(writing.lengths, count, 0);
    // Each stream that goes on reads one symbol, which does not matter: the drawn one takes its place.
    std::vector<std::int64_t> goes_on(count, std::min(steps, writing.out.columns) > 0);
    const std::vector<std::int32_t> any(count);
    for (Index step = 0, rows; (rows = std::count(goes_on.begin(), goes_on.end(), 1)); ++step) {
      const Matrix<float> scores = scratch_matrix(buffer, rows, shape_.symbols);
      read(writing.streams, goes_on, any.data(), nullptr, threads, scores);
      for (std::size_t stream = 0, row = 0; stream < count; ++stream) {
        if (!goes_on[stream]) continue;
        const auto [id, ended] = draw(writing, Index(stream), step, steps, scores[Index(row++)]);
        writing.streams.previous[stream] = std::max(id, 0);
        goes_on[stream] = !ended;
      }
    }
  }
}

LanguageNetwork::LanguageNetwork(const LanguageShape& shape, const Tensors& tensors)
    : LanguageEngine(tensors.kernels, shape) {
  const auto [cell, symbols, hidden, layers, width, tie, orders] = shape;
  const Index terms = gate_count(cell) * hidden;
  const Weights embedding = width ? tensors.matrix("embedding", symbols, width) : Weights{};
  auto counted_in = [&](const Weights& weights) {
    weight_count_ += weights.rows() * weights.columns();
    return Dense(kernels_, weights);
  };
  for (Index depth = 0; depth < layers; ++depth) {
    const std::string prefix = "layers." + std::to_string(depth);
    const Weights input = tensors.linear(prefix + ".input_", terms, depth ? hidden : width ? width : symbols);
    layers_.push_back(
        {{}, counted_in(tensors.linear(prefix + ".recurrent_", terms, hidden, cell == Cell::gru))});
    if (depth == 0 && (!width || symbols <= largest_term_table / terms)) {
      build_table(input, embedding);
    } else {
      layers_.back().input.emplace(kernels_, input);
    }
  }
  if (tie && width != hidden) head_.push_back(counted_in(tensors.matrix("projection", width, hidden)));
  Weights output = tie ? embedding : tensors.matrix("output_weight", symbols, hidden);
  output.bias = tensors.floats("output_bias", symbols);
  head_.push_back(counted_in(output));
  if (orders) read_ngrams(tensors);
  if (!layers_.front().input) return;
  Buffer buffer;
  const Matrix<const float> rows = in_fp32(embedding, buffer);
  table_ = scratch_matrix(table_memory_, symbols, width);
  for (Index id = 0; id < symbols; ++id) std::copy_n(rows[id], width, table_[id]);
}

void LanguageNetwork::build_table(const Weights& input, const Weights& embedding) {
  Buffer buffers[2];
  const Matrix<const float> weights = in_fp32(input, buffers[0]);
  table_ = scratch_matrix(table_memory_, shape_.symbols, weights.rows);
  if (shape_.embedding)
    matmul(kernels_, Format::fp32, rows_of(in_fp32(embedding, buffers[1])), rows_of(weights), table_, {});
  for (Index id = 0; id < shape_.symbols; ++id) {
    if (!shape_.embedding) {
      for (Index term = 0; term < weights.rows; ++term) table_[id][term] = weights[term][id];
    }
    kernels_.add(input.bias.data(), table_[id], Index(input.bias.size()));
  }
}

void LanguageNetwork::read_ngrams(const Tensors& tensors) {
  const std::vector<std::uint32_t> symbols = tensors.counts("ngrams.symbols", 4),
                                   children = tensors.counts("ngrams.children", 4),
                                   counts = tensors.counts("ngrams.counts", 1);
  const std::vector<std::uint8_t> codes(counts.begin(), counts.end()), own(codes.size());
  try {
    ngrams_.emplace(NgramTable{symbols, children, codes, own}, shape_.ngrams, shape_.symbols);
  } catch (const std::invalid_argument& error) {
    throw Error(Fault::model, sentence("its n-grams are damaged (", error.what(), ")"));
  }
  // In fp32: the gates are few, and their inputs are of unlike sizes.
  const Weights gates = tensors.linear("ngrams.", ngrams_->gates(), shape_.hidden + ngrams_->gates());
  Buffer buffer;
  gates_.emplace(kernels_, Weights{in_fp32(gates, buffer), {}, {}, gates.bias});
}

// Feeds one symbol to each row of `states`, [rows, layers · (h, c), contexts], and returns the last layer's
// h.
Matrix<float> LanguageNetwork::advance(std::span<const std::int32_t> ids, Matrix<float> states,
                                       bool backwards) const {
  const Index rows = Index(ids.size());
  for (Index row = 0; ngrams_ && row < rows; ++row)
    ngrams_->advance(states[row] + shape_.recurrent_size(), ids[std::size_t(row)]);
  Matrix<float> below;
  if (layers_.front().input) {
    below = scratch_matrix(embedded_buffer, rows, table_.columns);
    for (Index row = 0; row < rows; ++row)
      std::copy_n(table_[ids[std::size_t(row)]], table_.columns, below[row]);
  }
  Matrix<float> h{states.data, rows, shape_.hidden, states.stride};
  for (const Layer& layer : layers_) {
    const Matrix<float> input = layer.input ? layer.input->apply(below, input_buffer, backwards) : table_;
    const Matrix<float> recurrent = layer.recurrent.apply(h, recurrent_buffer, backwards);
    for (Index row = 0; row < rows; ++row) {
      const float* term = input[layer.input ? row : ids[std::size_t(row)]];
      kernels_.cells[int(shape_.cell)].forward(
          {shape_.hidden, term, recurrent[row], h[row], h[row] + shape_.hidden});
    }
    below = h;
    h.data += 2 * shape_.hidden;
  }
  return below;
}

Matrix<float> LanguageNetwork::logits(Matrix<float> top, Matrix<float> states, bool backwards) const {
  Matrix<float> scores = top;
  for (std::size_t i = 0; i < head_.size(); ++i)
    scores = head_[i].apply(scores, head_buffers[i % 2], backwards);
  if (!ngrams_) return scores;
  const Matrix<float> contexts = states.column_range(shape_.recurrent_size(), ngrams_->orders());
  const Matrix<float> inputs = scratch_matrix(gate_buffers[0], top.rows, shape_.hidden + ngrams_->gates());
  for (Index row = 0; row < top.rows; ++row)
    ngrams_->describe(contexts[row], Ngrams::nothing, std::copy_n(top[row], shape_.hidden, inputs[row]));
  const Matrix<float> gates = gates_->apply(inputs, gate_buffers[1]);
  for (Index row = 0; row < top.rows; ++row)
    ngrams_->add_terms(contexts[row], Ngrams::nothing, gates[row], scores[row]);
  return scores;
}

// Advances each row, which is the stream `index` of its `streams`, until next(row, step, logits) says that it
// has ended. Each thread fills a slot with a new row as soon as one ends, so rows of any lengths run at the
// speed of full batches.
template <class Row, class Next>
void LanguageNetwork::run(const std::vector<Row>& rows, Index steps, bool need_logits, int thread_count,
                          Next next) const {
  const Index count = Index(rows.size());
  const Threads threads = Threads{thread_count}.worth(double(steps) * double(weight_count_));
  const Index slots = std::min(most_slots, divide_up(count, threads.count));
  std::atomic<Index> waiting = 0;

  parallel_for(threads, std::min<Index>(threads.count, count), [&](Index) {
    const Matrix<float> states = scratch_matrix(state_buffer, slots, shape_.state_size());
    const Row* row_of[most_slots];
    Index step_of[most_slots], used = 0;
    std::int32_t ids[most_slots];
    for (bool backwards = false;; backwards = !backwards) {
      while (used < slots && waiting.load(std::memory_order_relaxed) < count) {
        const Index taken = waiting++;
        if (taken >= count) break;
        const Row& row = rows[std::size_t(taken)];
        if (row.streams->states.data) {
          std::copy_n(row.streams->states[row.index], states.columns, states[used]);
        } else {
          std::fill_n(states[used], states.columns, 0.0f);
        }
        ids[used] = row.streams->previous[std::size_t(row.index)];
        row_of[used] = &row;
        step_of[used++] = 0;
      }
      if (used == 0) return;

      Matrix<float> scores = advance({ids, std::size_t(used)}, states, backwards);
      if (need_logits) scores = logits(scores, states, backwards);
      // Last to first, so that the slot moved into a gap has already had its turn.
      for (Index slot = used - 1; slot >= 0; --slot) {
        const Row& row = *row_of[slot];
        const auto [id, ended] = next(row, step_of[slot]++, scores[slot]);
        ids[slot] = id;
        if (!ended) continue;
        row.streams->previous[std::size_t(row.index)] = id;
        if (row.streams->states.data)
          std::copy_n(states[slot], states.columns, row.streams->states[row.index]);
        if (slot == --used) continue;
        std::copy_n(states[used], states.columns, states[slot]);
        ids[slot] = ids[used];
        row_of[slot] = row_of[used];
        step_of[slot] = step_of[used];
      }
    }
  });
}

// Calls visit(stream, position, scores) before each symbol of `ids` is read.
template <class Visit>
void LanguageNetwork::scan(Streams streams, std::span<const std::int64_t> lengths, const std::int32_t* ids,
                           bool need_logits, int threads, Visit visit) const {
  struct Row {
    const Streams* streams;
    Index index, start, end;
  };
  std::vector<Row> rows;
  Index positions = 0;
  for (Index stream = 0; const Index length : lengths) {
    if (length) rows.push_back({&streams, stream, positions, positions + length});
    positions += length;
    ++stream;
  }
  run(rows, positions, need_logits, threads, [&](const Row& row, Index step, float* scores) {
    const Index position = row.start + step;
    visit(row.index, position, scores);
    return std::pair{ids[position], position + 1 == row.end};
  });
}

void LanguageNetwork::read(Streams streams, std::span<const std::int64_t> lengths, const std::int32_t* ids,
                           float* log_probabilities, int threads, Matrix<float> table) const {
  scan(streams, lengths, ids, log_probabilities || table.data, threads,
       [&](Index, Index position, float* logits) {
         if (table.data) log_softmax(kernels_, logits, table[position], shape_.symbols);
         if (!log_probabilities) return;
         const float logit = logits[ids[position]];
         const auto [largest, sum] = kernels_.exponentiate(logits, logits, shape_.symbols, 1);
         log_probabilities[position] = (logit - largest) - std::log(sum);
       });
}

void LanguageNetwork::pool(Streams streams, std::span<const std::int64_t> lengths, const std::int32_t* ids,
                           Matrix<float> sums, int threads) const {
  for (Index row = 0; row < sums.rows; ++row) std::fill_n(sums[row], shape_.hidden, 0.0f);
  scan(streams, lengths, ids, false, threads,
       [&](Index stream, Index, float* top) { kernels_.add(top, sums[stream], shape_.hidden); });
}

void LanguageNetwork::write(std::span<const Writing> writings, Index steps, int threads) const {
  struct Row {
    const Streams* streams;
    Index index;
    const Writing* writing;
  };
  std::vector<Row> rows;
  Index positions = 0;
  for (const Writing& writing : writings) {
    std::fill_n(writing.lengths, writing.out.rows, 0);
    const Index own_steps = std::min(steps, writing.out.columns);
    for (Index stream = 0; own_steps > 0 && stream < writing.out.rows; ++stream)
      rows.push_back({&writing.streams, stream, &writing});
    positions += writing.out.rows * own_steps;
  }
  run(rows, positions, true, threads, [&](const Row& row, Index step, float* logits) {
    return draw(*row.writing, row.index, step, steps, logits);
  });
}

}  // namespace seqsmith
