#include "layers/recurrent.h"

#include <numeric>

namespace seqsmith {
namespace {

// A thread keeps a buffer for up to this many positions, so that one huge input leaves no mark on a service.
constexpr Index most_kept_positions = 4096;
constexpr Index block_positions = 512;

}  // namespace

RecurrentLayer::RecurrentLayer(const Tensors& tensors, const std::string& prefix, Cell kind, Index inputs,
                               Index units)
    : kernels(tensors.kernels),
      cell(kind),
      hidden(units),
      input(tensors.dense(prefix + "input_", gate_count(cell) * hidden, inputs)),
      recurrent(tensors.dense(prefix + "recurrent_", gate_count(cell) * hidden, hidden, cell == Cell::gru)) {}

void RecurrentLayer::run(const Sequences& in, bool reverse, Matrix<float> out) const {
  // Longest first: those still running are the first few.
  std::vector<Index> order(std::size_t(in.count()));
  std::iota(order.begin(), order.end(), 0);
  std::sort(order.begin(), order.end(), [&](Index a, Index b) { return in.length(a) > in.length(b); });
  thread_local Buffer kept;
  Buffer own;
  const Matrix<float> terms = input.apply(in.rows, in.rows.rows > most_kept_positions ? own : kept);
  std::vector<float> states(std::size_t(2 * hidden * in.count()));
  for (Index time = 0, steps = in.length(order.front()); time < steps; ++time) {
    while (in.length(order.back()) <= time) order.pop_back();
    auto position = [&](Index row) {
      const Index sequence = order[std::size_t(row)];
      return reverse ? in.start(sequence + 1) - 1 - time : in.start(sequence) + time;
    };
    const Matrix<float> state{states.data(), Index(order.size()), 2 * hidden, 2 * hidden};
    step(state.column_range(0, hidden), state.column_range(hidden, hidden), time % 2,
         [&](Index row) { return terms[position(row)]; });
    for (Index row = 0; row < state.rows; ++row) std::copy_n(state[row], hidden, out[position(row)]);
  }
}

void RecurrentLayer::resume(Matrix<float> in, bool reverse, float* state, Matrix<float> out) const {
  thread_local Buffer buffer;
  const Matrix<float> terms = input.apply(in, buffer), h{state, 1, hidden, 2 * hidden};
  for (Index time = 0; time < in.rows; ++time) {
    const Index position = reverse ? in.rows - 1 - time : time;
    step(h, h.column_range(hidden, hidden), time % 2, [&](Index) { return terms[position]; });
    std::copy_n(state, hidden, out[position]);
  }
}

BidirectionalStack::BidirectionalStack(const Tensors& tensors, const std::string& prefix, Cell cell,
                                       Index inputs, Index hidden, Index layers) {
  for (Index depth = 0; depth < layers; ++depth) {
    for (const char* direction : {".ahead.", ".back."}) {
      layers_.emplace_back(tensors, prefix + std::to_string(depth) + direction, cell, depth ? hidden : inputs,
                           hidden / 2);
    }
  }
}

Sequences BidirectionalStack::run(Sequences below) const {
  for (std::size_t depth = 0; depth < layers_.size(); depth += 2) {
    const Index half = layers_[depth].hidden;
    Sequences above{{}, {}, below.starts};
    above.allocate(2 * half);
    layers_[depth].run(below, false, above.rows.column_range(0, half));
    layers_[depth + 1].run(below, true, above.rows.column_range(half, half));
    below = std::move(above);
  }
  return below;
}

// Only the states at the blocks' edges are kept. The sweeps go to and fro, and end forwards. Each works out
// the lower layers again from those states, and carries one direction of the next layer through.
void BidirectionalStack::run_in_blocks(Index positions, Index inputs, const Access& read,
                                       const Access& write) const {
  const Index depths = Index(layers_.size()) / 2, half = layers_.front().hidden;
  const Index blocks = divide_up(positions, block_positions);
  std::vector<float> edges(std::size_t(2 * depths * (blocks + 1) * 2 * half));
  Buffer buffers[2];
  for (Index sweep = 0; sweep <= depths; ++sweep) {
    const bool backwards = (depths - sweep) % 2;
    for (Index done = 0; done < blocks; ++done) {
      const Index block = backwards ? blocks - 1 - done : done, start = block * block_positions;
      Matrix<float> below = scratch_matrix(buffers[1], std::min(block_positions, positions - start), inputs);
      read(start, below);
      for (Index depth = 0; depth <= std::min(sweep, depths - 1); ++depth) {
        const Matrix<float> above = scratch_matrix(buffers[depth % 2], below.rows, 2 * half);
        for (const bool reverse : {false, true}) {
          if (depth == sweep && reverse != backwards) continue;
          const Index layer = 2 * depth + reverse;
          auto edge = [&](Index number) { return edges.data() + (layer * (blocks + 1) + number) * 2 * half; };
          float* state = edge(block + !reverse);
          std::copy_n(edge(block + reverse), 2 * half, state);
          layers_[std::size_t(layer)].resume(below, reverse, state, above.column_range(reverse * half, half));
        }
        below = above;
      }
      if (sweep == depths) write(start, below);
    }
  }
}

}  // namespace seqsmith
