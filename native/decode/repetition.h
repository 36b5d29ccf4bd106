// Makes a symbol less likely the longer the stretch of recent text that it would repeat.
#pragma once

#include <algorithm>
#include <cmath>
#include <span>
#include <vector>

#include "kernels/kernels.h"

namespace seqsmith {

class Repetition {
 public:
  // A symbol that would end a repeat of n symbols, from at most `window` back, becomes penalty^n times less
  // likely. n is at most `window`.
  Repetition(float penalty, std::size_t window, std::span<const std::int32_t> prompt)
      : cost_(std::log(penalty)), window_(penalty == 1 ? 0 : window) {
    for (const std::int32_t symbol : prompt.last(std::min(prompt.size(), 2 * window_))) push(symbol);
  }

  void push(std::int32_t symbol) {
    if (!window_) return;
    const std::int32_t longest = std::int32_t(window_);
    for (std::size_t lag = 0; lag < recent_.size(); ++lag)
      repeats_[lag] = recent_[lag] == symbol ? std::min(repeats_[lag] + 1, longest) : 1;
    if (recent_.size() == window_) recent_.pop_back();
    recent_.insert(recent_.begin(), symbol);
    repeats_.resize(recent_.size(), 1);
  }

  void apply(std::span<float> scores) const {
    if (!window_) return;
    thread_local std::vector<std::int32_t> zeros;
    zeros.resize(scores.size());
    std::int32_t* longest = zeros.data();
    for (std::size_t lag = 0; lag < recent_.size(); ++lag)
      longest[recent_[lag]] = std::max(longest[recent_[lag]], repeats_[lag]);
    for (const std::int32_t symbol : recent_) {
      if (!longest[symbol]) continue;
      scores[std::size_t(symbol)] -= cost_ * float(longest[symbol]);
      longest[symbol] = 0;
    }
  }

 private:
  float cost_;
  std::size_t window_;
  // By how far back they lie: a symbol, and the length of the repeat that writing it now would end.
  std::vector<std::int32_t> recent_, repeats_;
};

}  // namespace seqsmith
