#include "decode/sampling.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

namespace seqsmith {
namespace {

// The output function of SplitMix64.
std::uint64_t mix(std::uint64_t value) {
  value += 0x9e3779b97f4a7c15;
  value = (value ^ (value >> 30)) * 0xbf58476d1ce4e5b9;
  value = (value ^ (value >> 27)) * 0x94d049bb133111eb;
  return value ^ (value >> 31);
}

double uniform(std::uint64_t seed, std::uint64_t stream, std::uint64_t position) {
  return double(mix(mix(mix(seed) ^ stream) ^ position) >> 11) * 0x1p-53;
}

std::int32_t largest(std::span<const float> values) {
  return std::int32_t(std::max_element(values.begin(), values.end()) - values.begin());
}

// Zeroes the weights that top-k and top-p rule out, and returns the sum of the rest.
double truncate(const Sampling& sampling, std::span<float> weights, double total) {
  thread_local std::vector<std::uint32_t> order;
  order.resize(weights.size());
  std::iota(order.begin(), order.end(), 0u);
  auto heavier = [&](std::uint32_t a, std::uint32_t b) {
    return weights[a] > weights[b] || (weights[a] == weights[b] && a < b);
  };
  auto add_weight = [&](double sum, std::uint32_t id) { return sum + weights[id]; };

  auto end = order.end();
  if (sampling.top_k > 0 && sampling.top_k < Index(order.size())) {
    end = order.begin() + sampling.top_k;
    std::nth_element(order.begin(), end, order.end(), heavier);
    total = std::accumulate(order.begin(), end, 0.0, add_weight);
  }
  if (sampling.top_p < 1) {
    // Symbols under this weight add up to less than 1 - top_p, so they need no sorting.
    const double negligible = std::min(1.0, (1 - sampling.top_p) * total / double(order.size()));
    end = std::partition(order.begin(), end, [&](std::uint32_t id) { return weights[id] >= negligible; });
    std::sort(order.begin(), end, heavier);
    const double wanted = sampling.top_p * total;
    auto next = order.begin();
    total = 0;
    do {
      total += weights[*next++];
    } while (next < end && total < wanted);
    end = next;
  }
  std::for_each(end, order.end(), [&](std::uint32_t id) { weights[id] = 0; });
  return total;
}

// The heaviest weight is 1, and always stays.
double drop_unlikely(float least, std::span<float> weights) {
  for (float& weight : weights) weight = weight < least ? 0 : weight;
  return std::accumulate(weights.begin(), weights.end(), 0.0);
}

}  // namespace

std::int32_t sample(const Kernels& kernels, const Sampling& sampling, std::span<float> logits,
                    std::uint64_t stream, std::uint64_t position) {
  for (const std::int32_t id : sampling.banned)
    logits[std::size_t(id)] = -std::numeric_limits<float>::infinity();
  if (sampling.temperature < 1e-20f || sampling.top_k == 1) return largest(logits);

  const std::span<float> weights = logits;
  const float sharpness = 1 / std::min(sampling.temperature, 1e20f);
  double total = kernels.exponentiate(logits.data(), weights.data(), Index(logits.size()), sharpness).sum;
  // Scores that overflowed cannot be sorted.
  if (!std::isfinite(total)) return largest(weights);
  if (sampling.top_k > 0 || sampling.top_p < 1) total = truncate(sampling, weights, total);
  if (sampling.min_p > 0) total = drop_unlikely(sampling.min_p, weights);

  double remaining = uniform(sampling.seed, stream, position) * total;
  for (std::size_t id = 0; id < weights.size(); ++id) {
    remaining -= weights[id];
    if (remaining < 0) return std::int32_t(id);
  }
  return largest(weights);  // `total` was rounded up
}

}  // namespace seqsmith
