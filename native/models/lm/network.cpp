#include "models/lm/network.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <stdexcept>

namespace seqsmith {
namespace {

// Streams that one thread advances together; more would push their states out of cache.
constexpr Index most_slots = 48;
// The first layer's input terms are worked out at load time if they take no more floats than this.
constexpr Index largest_term_table = 1 << 21;

void check_shapes(Cell cell, std::optional<Matrix<const float>> embedding,
                  const std::vector<LayerWeights>& layers, const std::vector<Weights>& head) {
  if (layers.empty() || head.empty()) throw std::invalid_argument("a model needs a layer and a head");
  const Index hidden = layers.front().recurrent.columns(), symbols = head.back().rows();
  if (embedding && embedding->rows != symbols)
    throw std::invalid_argument("the embedding needs a row for each symbol");
  Index width = embedding ? embedding->columns : symbols;
  for (const LayerWeights& layer : layers) {
    require_shape(layer.input, gate_count(cell) * hidden, width);
    require_shape(layer.recurrent, gate_count(cell) * hidden, hidden);
    width = hidden;
  }
  for (const Weights& weights : head) {
    require_shape(weights, weights.rows(), width);
    width = weights.rows();
  }
}

void log_softmax(const Kernels& kernels, const float* logits, float* out, Index size) {
  const auto [largest, sum] = kernels.exponentiate(logits, out, size, 1);
  const float log_sum = std::log(sum);
  for (Index id = 0; id < size; ++id) out[id] = (logits[id] - largest) - log_sum;
}

thread_local Buffer state_buffer, embedded_buffer, input_buffer, recurrent_buffer, head_buffers[2],
    gate_buffers[2];

}  // namespace

LanguageNetwork::LanguageNetwork(const Kernels& kernels, Cell cell,
                                 std::optional<Matrix<const float>> embedding,
                                 const std::vector<LayerWeights>& layers, const std::vector<Weights>& head,
                                 const NgramWeights& ngrams)
    : kernels_(kernels), cell_(cell), ngrams_(ngrams.table) {
  check_shapes(cell, embedding, layers, head);
  hidden_ = layers.front().recurrent.columns();
  for (const Weights& weights : head) {
    head_.emplace_back(kernels, weights);
    weight_count_ += weights.rows() * weights.columns();
  }
  for (const LayerWeights& layer : layers) {
    const bool tabled =
        layers_.empty() && (!embedding || symbols() * layer.input.rows() <= largest_term_table);
    layers_.push_back({std::nullopt, Dense(kernels, layer.recurrent)});
    weight_count_ += layer.recurrent.rows() * hidden_;
    if (tabled) {
      build_table(layer.input, embedding);
    } else {
      layers_.back().input.emplace(kernels, layer.input);
    }
  }
  if (ngrams_) {
    if (ngrams_->symbols() != symbols()) throw std::invalid_argument("the n-grams are of another vocabulary");
    require_shape(ngrams.gates, ngrams_->gates(), hidden_ + ngrams_->gates());
    gates_.emplace(kernels, ngrams.gates);
  }
  if (layers_.front().input) {
    table_ = scratch_matrix(table_memory_, symbols(), embedding->columns);
    for (Index id = 0; id < symbols(); ++id) std::copy_n((*embedding)[id], table_.columns, table_[id]);
  }
}

void LanguageNetwork::build_table(const Weights& input, std::optional<Matrix<const float>> embedding) {
  Buffer buffer;
  const Matrix<const float> weights = in_fp32(input, buffer);
  table_ = scratch_matrix(table_memory_, symbols(), weights.rows);
  if (embedding) matmul(kernels_, Format::fp32, rows_of(*embedding), rows_of(weights), table_, {});
  for (Index id = 0; id < symbols(); ++id) {
    if (!embedding) {
      for (Index term = 0; term < weights.rows; ++term) table_[id][term] = weights[term][id];
    }
    kernels_.add(input.bias.data(), table_[id], Index(input.bias.size()));
  }
}

// Feeds one symbol to each row of `states`, [rows, layers · (h, c), contexts], and returns the last layer's
// h.
Matrix<float> LanguageNetwork::advance(std::span<const std::int32_t> ids, Matrix<float> states,
                                       bool backwards) const {
  const Index rows = Index(ids.size());
  for (Index row = 0; ngrams_ && row < rows; ++row)
    ngrams_->advance(states[row] + recurrent_size(), ids[std::size_t(row)]);
  Matrix<float> below;
  if (layers_.front().input) {
    below = scratch_matrix(embedded_buffer, rows, table_.columns);
    for (Index row = 0; row < rows; ++row)
      std::copy_n(table_[ids[std::size_t(row)]], table_.columns, below[row]);
  }
  Matrix<float> h{states.data, rows, hidden_, states.stride};
  for (const Layer& layer : layers_) {
    const Matrix<float> input = layer.input ? layer.input->apply(below, input_buffer, backwards) : table_;
    const Matrix<float> recurrent = layer.recurrent.apply(h, recurrent_buffer, backwards);
    for (Index row = 0; row < rows; ++row) {
      const float* term = input[layer.input ? row : ids[std::size_t(row)]];
      kernels_.cells[int(cell_)].forward({hidden_, term, recurrent[row], h[row], h[row] + hidden_});
    }
    below = h;
    h.data += 2 * hidden_;
  }
  return below;
}

Matrix<float> LanguageNetwork::logits(Matrix<float> top, Matrix<float> states, bool backwards) const {
  Matrix<float> scores = top;
  for (std::size_t i = 0; i < head_.size(); ++i)
    scores = head_[i].apply(scores, head_buffers[i % 2], backwards);
  if (!ngrams_) return scores;
  const Matrix<float> contexts = states.column_range(recurrent_size(), ngrams_->orders());
  const Matrix<float> inputs = scratch_matrix(gate_buffers[0], top.rows, hidden_ + ngrams_->gates());
  for (Index row = 0; row < top.rows; ++row)
    ngrams_->describe(contexts[row], Ngrams::nothing, std::copy_n(top[row], hidden_, inputs[row]));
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
    const Matrix<float> states = scratch_matrix(state_buffer, slots, state_size());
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
         if (table.data) log_softmax(kernels_, logits, table[position], symbols());
         if (!log_probabilities) return;
         const float logit = logits[ids[position]];
         const auto [largest, sum] = kernels_.exponentiate(logits, logits, symbols(), 1);
         log_probabilities[position] = (logit - largest) - std::log(sum);
       });
}

void LanguageNetwork::pool(Streams streams, std::span<const std::int64_t> lengths, const std::int32_t* ids,
                           Matrix<float> sums, int threads) const {
  for (Index row = 0; row < sums.rows; ++row) std::fill_n(sums[row], hidden_, 0.0f);
  scan(streams, lengths, ids, false, threads,
       [&](Index stream, Index, float* top) { kernels_.add(top, sums[stream], hidden_); });
}

void LanguageNetwork::write(std::span<const Writing> writings, Index steps, int threads) const {
  struct Row {
    const Streams* streams;
    Index index, steps;
    const Writing* writing;
  };
  std::vector<Row> rows;
  Index positions = 0;
  for (const Writing& writing : writings) {
    std::fill_n(writing.lengths, writing.out.rows, 0);
    const Index own_steps = std::min(steps, writing.out.columns);
    for (Index stream = 0; own_steps > 0 && stream < writing.out.rows; ++stream)
      rows.push_back({&writing.streams, stream, own_steps, &writing});
    positions += writing.out.rows * own_steps;
  }
  run(rows, positions, true, threads, [&](const Row& row, Index step, float* logits) {
    const auto& [streams, sampling, numbers, position, stop, out, lengths, table, guide] = *row.writing;
    if (table.data) log_softmax(kernels_, logits, table[row.index * out.columns + step], symbols());
    const std::span scores{logits, std::size_t(symbols())};
    const Index number = numbers[row.index];
    const std::int32_t id =
        guide ? guide->draw(kernels_, sampling, scores, number)
              : sample(kernels_, sampling, scores, std::uint64_t(number), std::uint64_t(position + step));
    out[row.index][step] = id;
    const bool ended = (guide ? !guide->is_running(number) : id == stop) || step + 1 == row.steps;
    if (ended) lengths[row.index] = step + (id != Guide::nothing);
    return std::pair{id, ended};
  });
}

}  // namespace seqsmith
