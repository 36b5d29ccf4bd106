#include "train/recurrent.h"

#include <algorithm>
#include <numeric>
#include <vector>

namespace seqsmith {
namespace {

// More rows than this and a block's states and gates no longer stay in cache between time steps.
constexpr Index most_block_rows = 48;

struct Sequence {
  Index row, start, length;
};

// Sequences that one thread takes through all their time steps, so that threads never wait for each
// other. They are sorted longest first: those still running at any step are the first few.
struct Block {
  std::vector<Sequence> sequences;
  bool reverse;
  Threads product_threads;

  Index rows() const { return Index(sequences.size()); }
  Index steps() const { return sequences.front().length; }
  Index running(Index step) const {
    auto is_running = [&](const Sequence& sequence) { return sequence.length > step; };
    return std::partition_point(sequences.begin(), sequences.end(), is_running) - sequences.begin();
  }
  Index position(Index row, Index step) const {
    const Sequence& sequence = sequences[std::size_t(row)];
    return sequence.start + (reverse ? sequence.length - 1 - step : step);
  }
  Matrix<float> gather(Matrix<float> states, Buffer& buffer) const {
    const Matrix<float> own = scratch_matrix(buffer, rows(), states.columns);
    for (Index row = 0; row < rows(); ++row)
      std::copy_n(states[sequences[std::size_t(row)].row], states.columns, own[row]);
    return own;
  }
  void scatter(Matrix<float> own, Matrix<float> states) const {
    for (Index row = 0; row < rows(); ++row)
      std::copy_n(own[row], states.columns, states[sequences[std::size_t(row)].row]);
  }
};

void for_each_block(const Recurrence& layer, Threads threads, const std::function<void(const Block&)>& job) {
  std::vector<Sequence> sequences;
  Index positions = 0;
  for (const Index length : layer.lengths) {
    sequences.push_back({Index(sequences.size()), positions, length});
    positions += length;
  }
  std::stable_sort(sequences.begin(), sequences.end(),
                   [](const Sequence& a, const Sequence& b) { return a.length > b.length; });

  const Index rows = Index(sequences.size()), weights = layer.weights.rows * layer.weights.columns;
  threads = threads.worth(double(positions) * double(weights));
  // A few rows of a wide layer wait on memory, so there the threads share the weights instead of the rows.
  const Index few_rows = weights >= 1 << 21 ? 6 * threads.count : weights >= 1 << 18 ? 12 : 0;
  const bool share_weights = threads.openmp && rows < few_rows;
  const Threads block_threads = share_weights ? Threads{} : threads;
  const Index blocks = std::min(rows, round_up(divide_up(rows, most_block_rows), block_threads.count));
  parallel_for(block_threads, blocks, [&](Index first) {
    Block block{{}, layer.reverse, share_weights ? threads : Threads{}};
    for (Index row = first; row < rows; row += blocks) block.sequences.push_back(sequences[std::size_t(row)]);
    job(block);
  });
}

// Kept between calls: fresh memory would cost page faults on every training step.
thread_local PackedWeights packed_weights;
thread_local Buffer h_buffer, c_buffer, term_buffer;

}  // namespace

void recurrent_forward(const Kernels& kernels, Format format, Threads threads, const Recurrence& layer,
                       Matrix<const float> terms, const std::int64_t* ids, const float* recurrent_bias,
                       Matrix<float> output) {
  PackedWeights& weights = packed_weights;
  weights.pack(kernels, format, rows_of(layer.weights), threads);
  const Index hidden = layer.weights.columns;
  const auto advance = kernels.cells[int(layer.cell)].forward;

  for_each_block(layer, threads, [&](const Block& block) {
    const Matrix<float> h = block.gather(layer.h, h_buffer), c = block.gather(layer.c, c_buffer);
    const Matrix<float> recurrent = scratch_matrix(term_buffer, block.rows(), weights.outputs());
    for (Index step = 0; step < block.steps(); ++step) {
      const Index running = block.running(step);
      weights.apply(h.top(running), recurrent,
                    {.bias = recurrent_bias, .backwards = step % 2 == 1, .threads = block.product_threads});
      for (Index row = 0; row < running; ++row) {
        const Index position = block.position(row, step);
        CellStep cell{hidden, terms[ids ? ids[position] : position], recurrent[row], h[row], c[row]};
        if (layer.gates.data) {
          cell.gates = layer.gates[position];
          cell.kept = layer.kept[position];
          std::copy_n(h[row], hidden, layer.previous_h[position]);
        }
        advance(cell);
        std::copy_n(h[row], hidden, output[position]);
      }
    }
    block.scatter(h, layer.h);
    block.scatter(c, layer.c);
  });
}

void recurrent_backward(const Kernels& kernels, Format format, Threads threads, const Recurrence& layer,
                        Matrix<const float> d_output) {
  PackedWeights& weights = packed_weights;
  weights.pack(kernels, format, columns_of(layer.weights), threads);
  const Index hidden = layer.weights.columns;
  const auto retreat = kernels.cells[int(layer.cell)].backward;

  for_each_block(layer, threads, [&](const Block& block) {
    const Matrix<float> d_h = block.gather(layer.h, h_buffer), d_c = block.gather(layer.c, c_buffer);
    const Matrix<float> d_recurrent = scratch_matrix(term_buffer, block.rows(), weights.inputs());
    for (Index step = block.steps() - 1; step >= 0; --step) {
      const Index running = block.running(step);
      for (Index row = 0; row < running; ++row) {
        const Index position = block.position(row, step);
        retreat({hidden, layer.gates[position], layer.kept[position], layer.previous_h[position],
                 d_output[position], d_h[row], d_c[row], d_recurrent[row]});
      }
      weights.apply(d_recurrent.top(running), d_h,
                    {.accumulate = true, .backwards = step % 2 == 1, .threads = block.product_threads});
    }
    block.scatter(d_h, layer.h);
    block.scatter(d_c, layer.c);
  });
}

}  // namespace seqsmith
