// Sequences of vectors, as inference passes them from layer to layer.
#pragma once

#include <algorithm>

#include "layers/linear.h"

namespace seqsmith {

// Sequences end to end. `starts` has one more entry than there are sequences.
struct Sequences {
  Buffer memory;
  Matrix<float> rows;
  std::vector<Index> starts{0};

  Index count() const { return Index(starts.size()) - 1; }
  Index start(Index sequence) const { return starts[std::size_t(sequence)]; }
  Index length(Index sequence) const { return start(sequence + 1) - start(sequence); }
  Index longest() const {
    Index most = 0;
    for (Index sequence = 0; sequence < count(); ++sequence) most = std::max(most, length(sequence));
    return most;
  }
  // Room for `columns` values at each position. What the rows held is lost.
  void allocate(Index columns) { rows = scratch_matrix(memory, starts.back(), columns); }
};

}  // namespace seqsmith
