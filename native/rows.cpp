#include "rows.h"

#include <cmath>
#include <numeric>

namespace seqsmith {
namespace {

// These loops wait on memory: an element takes as long as this many multiply-adds of a product.
constexpr double element_cost = 12;

}  // namespace

double cross_entropy(const Kernels& kernels, Threads threads, Matrix<float> logits,
                     const std::int64_t* targets) {
  std::vector<double> losses(std::size_t(logits.rows));
  threads = threads.worth(2 * element_cost * double(logits.rows * logits.columns));
  parallel_ranges(threads, logits.rows, 8, [&](Index begin, Index end) {
    for (Index row = begin; row < end; ++row) {
      float* values = logits[row];
      const float target_logit = values[targets[row]];
      const auto [largest, sum] = kernels.exponentiate(values, values, logits.columns, 1);
      losses[std::size_t(row)] = std::log(sum) + (largest - target_logit);
      kernels.scale(values, logits.columns, 1 / sum);
      values[targets[row]] -= 1;
    }
  });
  return std::accumulate(losses.begin(), losses.end(), 0.0);
}

void add_rows(const Kernels& kernels, Threads threads, Matrix<const float> in, const std::int64_t* ids,
              Matrix<float> out) {
  threads = threads.worth(element_cost * double(in.rows * in.columns));
  parallel_ranges(threads, in.columns, 128, [&](Index begin, Index end) {
    for (Index row = 0; row < in.rows; ++row)
      kernels.add(in[row] + begin, out[ids ? ids[row] : 0] + begin, end - begin);
  });
}

void adam(const Kernels& kernels, Threads threads, const AdamStep& step, const float* gradient, float* mean,
          float* square, float* weight, Index size) {
  parallel_ranges(threads.worth(2 * element_cost * double(size)), size, 64, [&](Index begin, Index end) {
    kernels.adam(step, gradient + begin, mean + begin, square + begin, weight + begin, end - begin);
  });
}

void dropout(const Kernels& kernels, Threads threads, const float* in, float* out, Index size, float rate,
             std::uint64_t key) {
  parallel_ranges(threads.worth(element_cost * double(size)), size, 64, [&](Index begin, Index end) {
    kernels.dropout(in + begin, out + begin, end - begin, rate, key, std::uint32_t(begin));
  });
}

}  // namespace seqsmith
