#include "models/classifier/calibration.h"

#include <algorithm>
#include <cmath>

#include "models/model.h"

namespace seqsmith {

LabelCalibration::LabelCalibration(const Json& header, Index labels) {
  Fields stored(header["calibration"], Fault::model);
  alone = float(stored.number("alone", 0, 1e6, 1));
  ngrams = float(stored.number("ngrams", 0, 1e6, 0));
  network = float(stored.number("network", 0, 1e6, 1));
  sure = float(stored.number("sure", 0, 1, 1));
  scope_ = stored.numbers("scope", 3);
  set_ = stored.numbers("set", 3);
  offsets = stored.numbers("offsets", labels);
  offsets.resize(std::size_t(labels));
  thresholds = stored.numbers("thresholds", labels);
  stored.finish();
}

double LabelCalibration::scope(float familiarity, std::span<const float> ngram_scores) const {
  if (scope_.empty()) return 1;
  return sigmoid(scope_[0] * familiarity + scope_[1] * std::ranges::max(ngram_scores) + scope_[2]);
}

double LabelCalibration::set_probability(double logprob, bool is_empty) const {
  if (set_.empty()) return std::exp(logprob);
  return sigmoid(set_[0] * log_odds(std::exp(logprob)) + set_[1] * is_empty + set_[2]);
}

}  // namespace seqsmith
