// How the scores of a classifier's n-grams and of its network become probabilities. See docs/formats.md.
#pragma once

#include <span>

#include "io/fields.h"

namespace seqsmith {

struct LabelCalibration {
  // Without the header's `calibration`, the network's logits stand as they are.
  LabelCalibration(const Json& header, Index labels);

  bool is_multi_label() const { return !thresholds.empty(); }
  // The chance that a text is of the kind that the model was trained on.
  double scope(float familiarity, std::span<const float> ngram_scores) const;
  // Of a set of labels, from the product of each label's chance to be rightly in it or out of it.
  double set_probability(double logprob, bool is_empty) const;

  float alone, ngrams, network;  // weights: of the n-grams without the network, and of both together
  float sure;                    // where the n-grams alone give more probability, the network is not asked
  std::vector<float> offsets, thresholds;  // for each label of a multi-label model

 private:
  std::vector<float> scope_, set_;
};

}  // namespace seqsmith
