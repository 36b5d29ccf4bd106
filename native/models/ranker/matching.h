// How well a candidate answers a query: by the words that they share, and by their encodings.
#pragma once

#include <span>

#include "layers/linear.h"

namespace seqsmith {

// The words of some texts.
class Terms {
 public:
  Terms() = default;
  // Texts lie end to end. Equal words have equal keys, and each has a weight: its rarity.
  Terms(std::span<const std::int64_t> keys, std::span<const float> weights,
        std::span<const std::int64_t> lengths);

  Index texts() const { return Index(texts_.size()); }
  void append(Terms more) { std::ranges::move(more.texts_, std::back_inserter(texts_)); }

  static constexpr Index overlap_count = 6;
  // Of the query's distinct words, the share that the candidate holds; the same by weight; the same of its
  // pairs of neighbours; BM25 over its bound; the share of the candidate's distinct words that the query
  // holds; and the candidate's length, as length / (length + usual_length).
  void overlaps(Index query, const Terms& candidates, Index candidate, float usual_length, float* out) const;

 private:
  struct Term {
    std::uint64_t key;
    float weight;
    std::int32_t count;
  };
  struct Text {
    Index length;
    std::vector<Term> words, pairs;  // distinct, by key
  };

  static std::vector<Term> distinct(std::vector<Term> terms);

  std::vector<Text> texts_;
};

// An encoding is [similarity terms, hidden terms]. With x = [the dot product of the first, overlaps]:
// logit = verdict · [tanh(both hidden terms + joint · x), x, 1].
class Matcher {
 public:
  Matcher(const Kernels& kernels, Matrix<const float> joint, std::span<const float> verdict);

  Index hidden() const { return hidden_; }
  // In the logit, leaving aside the hidden layer: of the dot product, and of the overlaps together.
  float similarity_weight() const { return verdict_[std::size_t(hidden_)]; }
  float overlap_weight() const;
  // `pairs` [count, 2] has a row of `queries` and one of `candidates`.
  void logits(Threads threads, Matrix<const float> queries, Matrix<const float> candidates,
              Matrix<const std::int64_t> pairs, Matrix<const float> overlaps, float* out) const;

 private:
  const Kernels& kernels_;
  Index hidden_;
  std::vector<float> joint_, verdict_;  // joint_ is transposed
};

}  // namespace seqsmith
