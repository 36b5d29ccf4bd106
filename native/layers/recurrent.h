// Recurrent layers for inference.
#pragma once

#include <functional>

#include "layers/dense.h"
#include "layers/sequences.h"

namespace seqsmith {

struct RecurrentLayer {
  const Kernels& kernels;
  Cell cell;
  Index hidden;
  Dense input, recurrent;

  RecurrentLayer(const Tensors& tensors, const std::string& prefix, Cell kind, Index inputs, Index units);
  // With `input` for only some of the inputs, whose other terms the caller adds.
  RecurrentLayer(const Tensors& tensors, const std::string& prefix, Cell kind, const Weights& own,
                 Index units);

  // Updates each row of `h` and `c` by the input term that term(row) gives.
  template <class Term>
  void step(Matrix<float> h, Matrix<float> c, bool backwards, Term term) const {
    thread_local Buffer buffer;
    const Matrix<float> terms = recurrent.apply(h, buffer, backwards);
    for (Index row = 0; row < h.rows; ++row)
      kernels.cells[int(cell)].forward({hidden, term(row), terms[row], h[row], c[row]});
  }

  // From a state of zeros, over the one or more sequences of `out`, in the columns of this direction. A
  // position's input term is row rows[position] of `terms` or, with no `rows`, its own.
  void run(Matrix<const float> terms, const std::int32_t* rows, bool reverse, Sequences& out) const;
  // Over a stretch of one sequence. `state` holds h and then c, before and after.
  void resume(Matrix<float> in, bool reverse, float* state, Matrix<float> out) const;
};

// Layers named `prefix` + "N.ahead." and "N.back.", each of half the units.
class BidirectionalStack {
 public:
  BidirectionalStack(const Tensors& tensors, const std::string& prefix, Cell cell, Index inputs, Index hidden,
                     Index layers);

  // [positions, inputs] -> [positions, hidden]
  Sequences run(Sequences below) const { return run_from(0, std::move(below)); }

  // The same bits in two steps, so that inputs that come again are multiplied once: the first layer's terms
  // for the distinct inputs, and then sequences with these `starts`, whose positions have these `rows` of
  // them.
  Index term_count() const { return 2 * layers_.front().input.outputs(); }
  void write_terms(Matrix<const float> inputs, Matrix<float> terms) const;
  Sequences run(Matrix<const float> terms, const std::int32_t* rows, std::vector<Index> starts) const;

  // The same bits for one long sequence, in the memory of a block. read(start, rows) fills in the inputs
  // from a position on, and write(start, rows) is given the outputs, in order.
  using Access = std::function<void(Index, Matrix<float>)>;
  void run_in_blocks(Index positions, Index inputs, const Access& read, const Access& write) const;

 private:
  Sequences run_from(std::size_t first_layer, Sequences below) const;

  std::vector<RecurrentLayer> layers_;  // in pairs
};

}  // namespace seqsmith
