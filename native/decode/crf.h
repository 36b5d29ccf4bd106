// A linear-chain conditional random field: the forward algorithm, marginals and Viterbi.
//
// Sequences lie end to end in `scores` [positions, tags]. A score of -infinity forbids that tag there.
#pragma once

#include <span>

#include "layers/linear.h"

namespace seqsmith {

class Crf {
 public:
  // Which tags go on with the chunk of which others, as I-PER does with that of B-PER.
  struct Chunking {
    Chunking(Index tags, const std::function<bool(Index from, Index to)>& continues);

    std::vector<std::vector<Index>> before, after;  // for each tag, those that it goes on from, and with
  };

  // [tags + 1, tags + 1], from the row to the column. Index 0 is a sequence's start or end, and tag t is
  // t + 1. A score of -infinity forbids that transition.
  Crf(const Kernels& kernels, Matrix<const float> transitions);

  Index tags() const { return tags_; }

  // Each sequence's negative log-probability of `gold`, and the gradients of their sum.
  void losses(Threads threads, Matrix<const float> scores, const std::int64_t* gold,
              std::span<const std::int64_t> lengths, float* out, Matrix<float> d_scores,
              Matrix<float> d_transitions) const;

  // Each sequence's best path, and the marginal probability of each tag on it. Returns false if a sequence
  // has no path of a finite score. With a `chunking`, each position also gets a factor: their product over a
  // chunk of the path is the probability that just these positions make a chunk, with these tags.
  bool decode(Threads threads, Matrix<const float> scores, std::span<const std::int64_t> lengths,
              std::int32_t* path, float* confidences, const Chunking* chunking = nullptr,
              float* factors = nullptr) const;

  // Each tag's log-probability, given the whole sequence and the tags before it.
  std::vector<double> conditionals(Matrix<const float> scores, std::span<const std::int32_t> tags) const;

 private:
  class Lattice;
  class LogLattice;

  float score(Index from, Index to) const { return scores_[std::size_t((from + 1) * (tags_ + 1) + to + 1)]; }
  // Returns the log-partition. See Lattice::go_back for the rest.
  template <class Visit>
  double sum_paths(Matrix<const float> scores, double* pairs, Visit visit) const;
  bool viterbi(Matrix<const float> scores, std::int32_t* path) const;

  const Kernels& kernels_;
  Index tags_;
  std::vector<float> scores_;
  float largest_;
  // exp(score - largest_): [from, to] and [to, from] between tags, and at the two ends.
  std::vector<double> ahead_, back_, first_, last_;
};

}  // namespace seqsmith
