// Finds the edits that turn each source into its target.
#pragma once

#include <span>

#include "decode/search.h"

namespace seqsmith {

// A stochastic edit distance (Ristad and Yianilos, 1998), in which an action's probability depends on the
// source symbol that is being read.
class Aligner {
 public:
  // Both sides have their end.
  struct Pair {
    std::span<const std::int32_t> source, target;
  };

  // For each source symbol, `copies` has the same one among the target's, or the unknown one.
  Aligner(Symbols copies, Index target_symbols, std::int32_t end);

  // One round of expectation-maximisation.
  void refine(std::span<const Pair> pairs);
  // Adds the likeliest actions, with the end, as a network has them.
  void align(Pair pair, Symbols& actions) const;

 private:
  std::size_t place(std::int32_t read, std::int32_t action) const {
    return std::size_t(read * actions_ + action);
  }
  // The action that writes a symbol and moves on.
  std::int32_t replacement(std::int32_t read, std::int32_t written) const;
  void count(Pair pair, std::vector<double>& counts) const;
  void estimate(const std::vector<double>& counts, std::vector<double> overall);

  Symbols copies_;
  Index actions_;
  std::int32_t end_;
  std::vector<float> chances_, costs_;  // [source symbols, actions]
};

}  // namespace seqsmith
