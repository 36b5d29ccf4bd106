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
    : RecurrentLayer(tensors, prefix, kind,
                     tensors.linear(prefix + "input_", gate_count(kind) * units, inputs), units) {}

RecurrentLayer::RecurrentLayer(const Tensors& tensors, const std::string& prefix, Cell kind,
                               const Weights& own, Index units)
    : kernels(tensors.kernels),
      cell(kind),
      hidden(units),
      input(kernels, own),
      recurrent(tensors.dense(prefix + "recurrent_", gate_count(cell) * hidden, hidden, cell == Cell::gru)) {}

void RecurrentLayer::run(Matrix<const float> terms, const std::int32_t* rows, bool reverse,
                         Sequences& out) const {
  // Longest first: those still running are the first few.
  std::vector<Index> order(std::size_t(out.count()));
  std::iota(order.begin(), order.end(), 0);
  std::sort(order.begin(), order.end(), [&](Index a, Index b) { return out.length(a) > out.length(b); });
  std::vector<float> states(std::size_t(2 * hidden * out.count()));
  for (Index time = 0, steps = out.length(order.front()); time < steps; ++time) {
    while (out.length(order.back()) <= time) order.pop_back();
    auto position = [&](Index row) {
      const Index sequence = order[std::size_t(row)];
      return reverse ? out.start(sequence + 1) - 1 - time : out.start(sequence) + time;
    };
    const Matrix<float> state{states.data(), Index(order.size()), 2 * hidden, 2 * hidden};
    step(state.column_range(0, hidden), state.column_range(hidden, hidden), time % 2,
         [&](Index row) { return terms[rows ? rows[position(row)] : position(row)]; });
    for (Index row = 0; row < state.rows; ++row)
      std::copy_n(state[row], hidden, out.rows[position(row)] + reverse * hidden);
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

Sequences BidirectionalStack::run_from(std::size_t first_layer, Sequences below) const {
  thread_local Buffer kept;
  Buffer own;
  Buffer& terms = below.rows.rows > most_kept_positions ? own : kept;
  for (std::size_t layer = first_layer; layer < layers_.size(); layer += 2) {
    Sequences above{{}, {}, below.starts};
    above.allocate(2 * layers_[layer].hidden);
    for (const bool reverse : {false, true})
      layers_[layer + reverse].run(layers_[layer + reverse].input.apply(below.rows, terms), nullptr, reverse,
                                   above);
    below = std::move(above);
  }
  return below;
}

void BidirectionalStack::write_terms(Matrix<const float> inputs, Matrix<float> terms) const {
  const Index half = term_count() / 2;
  for (const bool reverse : {false, true})
    layers_[reverse].input.write(inputs, terms.column_range(reverse * half, half));
}

Sequences BidirectionalStack::run(Matrix<const float> terms, const std::int32_t* rows,
                                  std::vector<Index> starts) const {
  const Index half = term_count() / 2;
  Sequences first{{}, {}, std::move(starts)};
  first.allocate(2 * layers_.front().hidden);
  for (const bool reverse : {false, true})
    layers_[reverse].run(terms.column_range(reverse * half, half), rows, reverse, first);
  return run_from(2, std::move(first));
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
