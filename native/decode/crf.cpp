#include "decode/crf.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <limits>
#include <numeric>
#include <stdexcept>

#include "runtime/pause.h"

namespace seqsmith {
namespace {

constexpr Index boundary = -1;
constexpr float forbidden = -std::numeric_limits<float>::infinity();
// Sums run over probabilities, not their logarithms, which spares an exponential for each pair of tags.
// A factor is raised to about 1e-100, so that only what is forbidden gives 0. That is lost in the rounding
// of any sum above `least_exact_sum`; a sequence with a smaller one is worked out again in logarithms.
constexpr double lowest_exponent = -230, least_exact_sum = 1e-90;
// Gradients are summed in this many parts, so that the threads do not change their rounding.
constexpr Index gradient_parts = 8;
constexpr Index sequences_in_a_job = 16;

double factor(float score, float largest) {
  return score == forbidden ? 0 : std::exp(std::max(double(score) - largest, lowest_exponent));
}

bool is_inexact(double sum) { return 0 < sum && sum < least_exact_sum; }

void add_scaled(const double* __restrict in, double weight, double* __restrict out, Index size) {
  for (Index i = 0; i < size; ++i) out[i] += weight * in[i];
}

std::vector<Index> starts_of(std::span<const std::int64_t> lengths) {
  std::vector<Index> starts(lengths.size() + 1);
  std::partial_sum(lengths.begin(), lengths.end(), starts.begin() + 1);
  return starts;
}

}  // namespace

// The forward and backward passes over one sequence that is not empty.
class Crf::Lattice {
 public:
  Lattice(const Crf& crf, Matrix<const float> scores)
      : crf_(crf), steps_(scores.rows), size_(crf.tags_), values_(std::size_t((2 * steps_ + 2) * size_)) {
    for (Index time = 0; time < steps_; ++time) {
      Pauses::offer();
      double *own = factors(time), *now = forward(time);
      const float largest = *std::max_element(scores[time], scores[time] + size_);
      if (time) {
        crf.kernels_.mix(forward(time - 1), crf.ahead_.data(), now, size_);
      } else {
        std::copy_n(crf.first_.data(), size_, now);
      }
      double total = 0;
      for (Index tag = 0; tag < size_; ++tag) own[tag] = double(scores[time][tag]) - largest;
      crf.kernels_.raise(own, size_, lowest_exponent);
      for (Index tag = 0; tag < size_; ++tag) total += now[tag] *= own[tag];
      if (std::any_of(now, now + size_, is_inexact)) return;
      const double scale = 1 / total;
      for (Index tag = 0; tag < size_; ++tag) now[tag] *= scale, own[tag] *= scale;
      log_partition += std::log(total) + largest + crf.largest_;
    }
    closing_ = std::inner_product(crf.last_.begin(), crf.last_.end(), forward(steps_ - 1), 0.0);
    log_partition += std::log(closing_) + crf.largest_;
    exact = !is_inexact(closing_);
  }

  // Calls visit(time, marginals, joint) from the last position to the first; joint(from, to) is the
  // probability of those tags at time - 1 and at time. Unless it is null, `pairs` [from, to] gains what,
  // times the transition's factor, is the expected count of that transition.
  template <class Visit>
  void go_back(double* pairs, Visit visit) {
    double *backward = forward(steps_), *weighted = factors(steps_);
    for (Index tag = 0; tag < size_; ++tag) backward[tag] = crf_.last_[std::size_t(tag)] / closing_;
    for (Index time = steps_ - 1; time >= 0; --time) {
      Pauses::offer();
      double* marginals = forward(time);
      for (Index tag = 0; tag < size_; ++tag) {
        // Of a tag that cannot be reached, `backward` has no bound.
        weighted[tag] = marginals[tag] > 0 ? backward[tag] * factors(time)[tag] : 0;
        marginals[tag] *= backward[tag];
      }
      visit(time, marginals, [&](Index from, Index to) {
        return forward(time - 1)[from] * crf_.ahead_[std::size_t(from * size_ + to)] * weighted[to];
      });
      if (!time) break;
      for (Index from = 0; pairs && from < size_; ++from)
        add_scaled(weighted, forward(time - 1)[from], pairs + from * size_, size_);
      crf_.kernels_.mix(weighted, crf_.back_.data(), backward, size_);
    }
  }

  double log_partition = 0;
  bool exact = false;  // if not, nothing else here may be used

 private:
  double* forward(Index time) { return values_.data() + 2 * time * size_; }
  double* factors(Index time) { return forward(time) + size_; }

  const Crf& crf_;
  Index steps_, size_;
  std::vector<double> values_;
  double closing_ = 0;
};

// The same as a Lattice, slowly, for scores of any spread.
class Crf::LogLattice {
 public:
  LogLattice(const Crf& crf, Matrix<const float> scores)
      : crf_(crf), steps_(scores.rows), size_(crf.tags_), values_(std::size_t((steps_ + 1) * size_)) {
    for (Index time = 0; time < steps_; ++time) {
      double* now = forward(time);
      for (Index tag = 0; tag < size_; ++tag)
        now[tag] = (time ? arrive(time - 1, tag) : crf.score(boundary, tag)) + scores[time][tag];
      const double largest = *std::max_element(now, now + size_);
      for (Index tag = 0; tag < size_; ++tag) now[tag] -= largest;
      log_partition += largest;
    }
    log_partition += arrive(steps_ - 1, boundary);
  }

  // Each marginal is handed back in shares, so none leaves [0, 1] however coarse the logarithms are.
  template <class Visit>
  void go_back(double* pairs, Visit visit) {
    std::vector<double> marginals(shares(), shares() + size_), earlier;
    for (Index time = steps_ - 1;; --time) {
      visit(time, marginals.data(), [&](Index from, Index to) {
        const double marginal = marginals[std::size_t(to)];
        return marginal > 0 ? arrive(time - 1, to), marginal * shares()[from] : 0;
      });
      if (!time) break;
      earlier.assign(marginals.size(), 0);
      for (Index to = 0; to < size_; ++to) {
        const double marginal = marginals[std::size_t(to)];
        if (marginal == 0) continue;
        arrive(time - 1, to);
        add_scaled(shares(), marginal, earlier.data(), size_);
        for (Index from = 0; pairs && from < size_; ++from) {
          if (const double ahead = crf_.ahead_[std::size_t(from * size_ + to)]; ahead > 0)
            pairs[from * size_ + to] += marginal * shares()[from] / ahead;
        }
      }
      marginals.swap(earlier);
    }
  }

  double log_partition = 0;

 private:
  double* forward(Index time) { return values_.data() + time * size_; }
  double* shares() { return forward(steps_); }

  // The logarithm of the sum over all ways from position `time` on to `to`. Each tag's part is left in
  // shares().
  double arrive(Index time, Index to) {
    Pauses::offer();
    double *parts = shares(), largest = std::numeric_limits<double>::lowest(), total = 0;
    for (Index from = 0; from < size_; ++from)
      largest = std::max(largest, parts[from] = forward(time)[from] + crf_.score(from, to));
    for (Index from = 0; from < size_; ++from) total += parts[from] = std::exp(parts[from] - largest);
    for (Index from = 0; from < size_; ++from) parts[from] /= total;
    return largest + std::log(total);
  }

  const Crf& crf_;
  Index steps_, size_;
  std::vector<double> values_;
};

template <class Visit>
double Crf::sum_paths(Matrix<const float> scores, double* pairs, Visit visit) const {
  if (Lattice lattice(*this, scores); lattice.exact) {
    lattice.go_back(pairs, visit);
    return lattice.log_partition;
  }
  LogLattice lattice(*this, scores);
  lattice.go_back(pairs, visit);
  return lattice.log_partition;
}

Crf::Chunking::Chunking(Index tags, const std::function<bool(Index, Index)>& continues)
    : before(std::size_t(tags)), after(std::size_t(tags)) {
  for (Index from = 0; from < tags; ++from) {
    for (Index to = 0; to < tags; ++to) {
      if (continues(from, to))
        after[std::size_t(from)].push_back(to), before[std::size_t(to)].push_back(from);
    }
  }
}

Crf::Crf(const Kernels& kernels, Matrix<const float> transitions)
    : kernels_(kernels), tags_(transitions.rows - 1) {
  if (tags_ < 1 || transitions.columns != transitions.rows)
    throw std::invalid_argument("transitions must be square, with one tag or more");
  for (Index row = 0; row <= tags_; ++row)
    scores_.insert(scores_.end(), transitions[row], transitions[row] + tags_ + 1);
  largest_ = *std::max_element(scores_.begin(), scores_.end());
  for (Index a = 0; a < tags_; ++a) {
    first_.push_back(factor(score(boundary, a), largest_));
    last_.push_back(factor(score(a, boundary), largest_));
    for (Index b = 0; b < tags_; ++b) {
      ahead_.push_back(factor(score(a, b), largest_));
      back_.push_back(factor(score(b, a), largest_));
    }
  }
}

void Crf::losses(Threads threads, Matrix<const float> scores, const std::int64_t* gold,
                 std::span<const std::int64_t> lengths, float* out, Matrix<float> d_scores,
                 Matrix<float> d_transitions) const {
  const std::vector<Index> starts = starts_of(lengths);
  const Index count = Index(lengths.size());
  std::vector<std::vector<double>> pairs(gradient_parts, std::vector<double>(ahead_.size()));
  threads = threads.worth(double(scores.rows * tags_) * double(24 * tags_ + 400));
  parallel_for(threads, gradient_parts, [&](Index part) {
    for (Index sequence = part; sequence < count; sequence += gradient_parts) {
      const Index start = starts[std::size_t(sequence)], steps = lengths[std::size_t(sequence)];
      out[sequence] = 0;
      if (!steps) continue;
      double gold_score = score(gold[start + steps - 1], boundary);
      auto visit = [&](Index time, const double* marginals, auto) {
        const Index position = start + time, tag = gold[position];
        std::copy_n(marginals, tags_, d_scores[position]);
        d_scores[position][tag] = float(marginals[tag] - 1);
        gold_score += double(scores[position][tag]) + score(time ? gold[position - 1] : boundary, tag);
      };
      const double all = sum_paths(scores.row_range(start, steps), pairs[std::size_t(part)].data(), visit);
      out[sequence] = float(all - gold_score);
    }
  });

  std::fill_n(d_transitions[0], tags_ + 1, 0.0f);
  for (Index from = 0; from < tags_; ++from) {
    d_transitions[from + 1][0] = 0;
    for (Index to = 0; to < tags_; ++to) {
      const auto place = std::size_t(from * tags_ + to);
      double sum = 0;
      for (const auto& part : pairs) sum += part[place];
      d_transitions[from + 1][to + 1] = ahead_[place] > 0 ? float(sum * ahead_[place]) : 0;
    }
  }
  for (Index sequence = 0; sequence < count; ++sequence) {
    const Index first = starts[std::size_t(sequence)], last = starts[std::size_t(sequence) + 1] - 1;
    // At the ends, a transition is as likely as its tag.
    for (Index tag = 0; first <= last && tag < tags_; ++tag) {
      d_transitions[0][tag + 1] += d_scores[first][tag];
      d_transitions[tag + 1][0] += d_scores[last][tag];
    }
    for (Index position = first; position < last; ++position)
      d_transitions[gold[position] + 1][gold[position + 1] + 1] -= 1;
  }
}

bool Crf::viterbi(Matrix<const float> scores, std::int32_t* path) const {
  // Only the best scores are kept, in a loop that vectorises. The way back works out each choice again.
  std::vector<float> table(std::size_t(scores.rows * tags_), forbidden);
  const Matrix<float> best{table.data(), scores.rows, tags_, tags_};
  for (Index time = 0; time < scores.rows; ++time) {
    Pauses::offer();
    float* __restrict now = best[time];
    if (time) {
      kernels_.best_steps(best[time - 1], &scores_[std::size_t(tags_ + 2)], tags_ + 1, now, tags_);
    } else {
      std::copy_n(&scores_[1], tags_, now);
    }
    for (Index tag = 0; tag < tags_; ++tag) now[tag] += scores[time][tag];
    // Keeps the precision of a very long sequence.
    const float largest = *std::max_element(now, now + tags_);
    for (Index tag = 0; tag < tags_; ++tag) now[tag] -= largest;
  }
  for (Index time = scores.rows - 1, next = boundary; time >= 0; --time) {
    float top = forbidden;
    for (Index tag = 0; tag < tags_; ++tag) {
      if (const float value = best[time][tag] + score(tag, next); value > top)
        top = value, path[time] = std::int32_t(tag);
    }
    if (!std::isfinite(top)) return false;
    next = path[time];
  }
  return true;
}

bool Crf::decode(Threads threads, Matrix<const float> scores, std::span<const std::int64_t> lengths,
                 std::int32_t* path, float* confidences, const Chunking* chunking, float* factors) const {
  const std::vector<Index> starts = starts_of(lengths);
  const Index count = Index(lengths.size());
  std::atomic<bool> found = true;
  threads = threads.worth(double(scores.rows * tags_) * double(24 * tags_ + 400));
  parallel_for(threads, divide_up(count, sequences_in_a_job), [&](Index job) {
    for (Index sequence = job * sequences_in_a_job;
         sequence < std::min(count, (job + 1) * sequences_in_a_job); ++sequence) {
      const Index start = starts[std::size_t(sequence)];
      const Matrix<const float> own = scores.row_range(start, lengths[std::size_t(sequence)]);
      if (!own.rows) continue;
      if (!viterbi(own, path + start)) {
        found = false;
        return;
      }
      // Of the next position: whether it goes on with this one's chunk; and, jointly with this tag, the
      // chance that it does as the path has it or, if it does not, in any way.
      bool goes_on = false;
      double onward = 0;
      sum_paths(own, nullptr, [&](Index time, const double* marginals, auto joint) {
        const Index tag = path[start + time];
        const double marginal = marginals[tag];
        confidences[start + time] = float(std::min(marginal, 1.0));
        if (std::isnan(marginal)) found = false;
        if (!chunking) return;
        double share = marginal > 0 ? (goes_on ? onward : marginal - onward) / marginal : 0,
               begins = marginal;
        if (time) {
          const Index earlier = path[start + time - 1];
          const std::vector<Index>& next = chunking->after[std::size_t(earlier)];
          goes_on = std::ranges::count(next, tag);
          onward = 0;
          for (const Index to : next) onward += !goes_on || to == tag ? joint(earlier, to) : 0;
          for (const Index from : chunking->before[std::size_t(tag)])
            begins -= goes_on ? 0 : joint(from, tag);
        }
        factors[start + time] = float(std::clamp(share * (time && goes_on ? 1 : begins), 0.0, 1.0));
      });
    }
  });
  return found;
}

std::vector<double> Crf::conditionals(Matrix<const float> scores, std::span<const std::int32_t> tags) const {
  // `ahead` is the logarithm of the sum over all ways from each tag to the end, but for a constant.
  std::vector<double> results(tags.size()), values(std::size_t(3 * tags_));
  double *ahead = values.data(), *weights = ahead + tags_, *sums = weights + tags_;
  auto exponentiate = [&](auto logarithm) {
    double largest = forbidden, total = 0;
    for (Index tag = 0; tag < tags_; ++tag) largest = std::max(largest, weights[tag] = logarithm(tag));
    for (Index tag = 0; tag < tags_; ++tag) total += weights[tag] = std::exp(weights[tag] - largest);
    return largest + std::log(total);
  };
  for (Index time = scores.rows - 1; time >= 0; --time) {
    Pauses::offer();
    for (Index tag = 0; tag < tags_; ++tag)
      ahead[tag] = scores[time][tag] + (time + 1 == scores.rows ? score(tag, boundary) : std::log(sums[tag]));
    const Index before = time ? tags[std::size_t(time) - 1] : boundary;
    auto option = [&](Index tag) { return ahead[tag] + score(before, tag); };
    const double chosen = option(tags[std::size_t(time)]) - exponentiate(option);
    results[std::size_t(time)] = std::isnan(chosen) ? forbidden : chosen;
    exponentiate([&](Index tag) { return ahead[tag]; });
    kernels_.mix(weights, back_.data(), sums, tags_);
  }
  return results;
}

}  // namespace seqsmith
