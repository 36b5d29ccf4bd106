// Draws a symbol from scores, wherever they were computed.
#pragma once

#include <span>
#include <vector>

#include "kernels/kernels.h"

namespace seqsmith {

struct Sampling {
  float temperature = 1;  // 0 is greedy
  Index top_k = 0;        // 0 keeps all
  float top_p = 1;        // applied to what top_k leaves
  std::uint64_t seed = 0;
  std::vector<std::int32_t> banned;
  float min_p = 0;  // applied last: the least share of the likeliest symbol's probability
};

// The random number is a hash of (seed, stream, position), so a stream's text does not depend on its
// neighbours or on how it is cut into calls. Ties go to the lower id. `logits` is overwritten.
std::int32_t sample(const Kernels& kernels, const Sampling& sampling, std::span<float> logits,
                    std::uint64_t stream, std::uint64_t position);

}  // namespace seqsmith
