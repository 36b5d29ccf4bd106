#include "train/rows.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>

namespace seqsmith {
namespace {

// These loops wait on memory: an element takes as long as this many multiply-adds of a product.
constexpr double element_cost = 12;

Losses row_losses(const Kernels& kernels, float* values, Index symbols, Index target,
                  std::span<const std::int64_t> ids, const float* weights, float uniform) {
  const float target_logit = values[target], each = uniform / float(symbols);
  double mass = uniform, expected_logit = uniform != 0 ? each * kernels.sum(values, symbols) : 0;
  for (std::size_t i = 0; i < ids.size(); ++i) {
    mass += weights[i];
    expected_logit += double(weights[i]) * values[ids[i]];
  }
  const auto [largest, sum] = kernels.exponentiate(values, values, symbols, 1);
  kernels.scale(values, symbols, float(mass) / sum, -each);
  for (std::size_t i = 0; i < ids.size(); ++i) values[ids[i]] -= weights[i];
  const double log_total = double(std::log(sum)) + largest;
  return {mass * log_total - expected_logit, log_total - target_logit};
}

}  // namespace

Losses cross_entropy(const Kernels& kernels, Threads threads, Matrix<float> logits,
                     const std::int64_t* targets, const SoftTargets* soft) {
  std::vector<Losses> losses(std::size_t(logits.rows));
  threads = threads.worth(2 * element_cost * double(logits.rows * logits.columns));
  parallel_ranges(threads, logits.rows, 8, [&](Index begin, Index end) {
    const float certain = 1;
    for (Index row = begin; row < end; ++row) {
      const auto ids =
          soft ? std::span(soft->ids[row], std::size_t(soft->ids.columns)) : std::span(targets + row, 1);
      losses[std::size_t(row)] =
          row_losses(kernels, logits[row], logits.columns, targets[row], ids,
                     soft ? soft->weights[row] : &certain, soft ? soft->uniform[row] : 0);
    }
  });
  return std::accumulate(losses.begin(), losses.end(), Losses{0, 0},
                         [](Losses a, Losses b) { return Losses{a.trained + b.trained, a.plain + b.plain}; });
}

void add_rows(const Kernels& kernels, Threads threads, Matrix<const float> in, const std::int64_t* ids,
              Matrix<float> out) {
  threads = threads.worth(element_cost * double(in.rows * in.columns));
  parallel_ranges(threads, in.columns, 128, [&](Index begin, Index end) {
    for (Index row = 0; row < in.rows; ++row)
      kernels.add(in[row] + begin, out[ids ? ids[row] : 0] + begin, end - begin);
  });
}

void gather_sums(const Kernels& kernels, Threads threads, Matrix<const float> table,
                 Matrix<const std::int64_t> ids, Matrix<float> out) {
  threads = threads.worth(element_cost * double(ids.rows * ids.columns * out.columns));
  parallel_ranges(threads, ids.rows, 8, [&](Index begin, Index end) {
    for (Index row = begin; row < end; ++row) {
      std::fill_n(out[row], out.columns, 0.0f);
      for (Index slot = 0; slot < ids.columns; ++slot)
        kernels.add(table[ids[row][slot]], out[row], out.columns);
    }
  });
}

void scatter_sums(const Kernels& kernels, Matrix<const float> in, Matrix<const std::int64_t> ids,
                  Matrix<float> table) {
  for (Index row = 0; row < ids.rows; ++row) {
    for (Index slot = 0; slot < ids.columns; ++slot) kernels.add(in[row], table[ids[row][slot]], in.columns);
  }
}

double norm(const Kernels& kernels, Threads threads, const float* values, Index size) {
  constexpr Index chunk = 1 << 14;  // fixed, so that the threads change no bit
  std::vector<float> squares(std::size_t(divide_up(size, chunk)));
  parallel_for(threads.worth(double(size)), Index(squares.size()), [&](Index job) {
    const float* own = values + job * chunk;
    kernels.dots(own, {&own, 1, 0, std::min(chunk, size - job * chunk)}, &squares[std::size_t(job)]);
  });
  return std::sqrt(std::accumulate(squares.begin(), squares.end(), 0.0));
}

void adam(const Kernels& kernels, Threads threads, const AdamStep& step, const float* gradient, float* mean,
          float* square, float* weight, Index size) {
  parallel_ranges(threads.worth(2 * element_cost * double(size)), size, 64, [&](Index begin, Index end) {
    kernels.adam(step, gradient + begin, mean + begin, square + begin, weight + begin, end - begin);
  });
}

void dropout(const Kernels& kernels, Threads threads, const float* in, float* out, Index size, float rate,
             std::uint64_t key, Index first) {
  parallel_ranges(threads.worth(element_cost * double(size)), size, 64, [&](Index begin, Index end) {
    kernels.dropout(in + begin, out + begin, end - begin, rate, key, std::uint32_t(first + begin));
  });
}

}  // namespace seqsmith
