#include "decode/search.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <utility>

namespace seqsmith {
namespace {

constexpr float never = -std::numeric_limits<float>::infinity();
// Fewer sources than this do not pay for starting a thread.
constexpr Index sources_a_thread = 4;

double log_total(const Kernels& kernels, std::span<const float> logits) {
  thread_local Buffer buffer;
  const Index size = Index(logits.size());
  const auto [largest, sum] = kernels.exponentiate(logits.data(), buffer.reserve<float>(size), size, 1);
  return double(largest) + std::log(sum);
}

// Few symbols can enter a beam. With no branch, this rules out a run of them in vector instructions.
constexpr std::int32_t scanned_at_once = 32;
bool any_reaches(const float* logits, float least) {
  int found = 0;
  for (std::int32_t i = 0; i < scanned_at_once; ++i) found |= -int(logits[i] >= least);
  return found;
}

std::span<float> row_of(Matrix<float> logits, Index row) {
  return {logits[row], std::size_t(logits.columns)};
}

class MeanScorer : public Scorer {
 public:
  MeanScorer(const Kernels& kernels, std::vector<std::unique_ptr<Scorer>> members)
      : kernels_(kernels), members_(std::move(members)) {}

  Matrix<float> advance(Index step, const Symbols& parents, const Symbols& symbols) override {
    Matrix<float> sums;
    for (const auto& member : members_) {
      const Matrix<float> logits = member->advance(step, parents, symbols);
      for (Index row = 0; row < logits.rows; ++row) {
        const float sum = kernels_.exponentiate(logits[row], logits[row], logits.columns, 1).sum;
        // The shift keeps a probability that underflowed from becoming impossible.
        kernels_.scale(logits[row], logits.columns, 1 / sum, std::numeric_limits<float>::min());
        if (sums.data) kernels_.add(logits[row], sums[row], logits.columns);
      }
      if (!sums.data) sums = logits;
    }
    for (Index row = 0; row < sums.rows; ++row) {
      for (float& value : row_of(sums, row)) value = std::log(value);
    }
    return sums;
  }

  std::span<const float> attention(Index row) const override { return members_.front()->attention(row); }

 private:
  const Kernels& kernels_;
  std::vector<std::unique_ptr<Scorer>> members_;
};

// Sources of like length share a group, so that they end together.
template <class Length, class Job>
void for_each_group(const Decoding& decoding, Length length, Job job) {
  const Index count = decoding.reading.sources();
  if (count == 0) return;
  std::vector<Index> order(std::size_t(count), 0);
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(), [&](Index a, Index b) { return length(a) > length(b); });
  const Threads threads{int(std::clamp<Index>(count / sources_a_thread, 1, decoding.threads))};
  // Each round's sources are dealt out in turn, a group for each thread, so that the threads end together
  // too.
  const Index rounds = divide_up(divide_up(count, threads.count), decoding.group_size);
  parallel_for(threads, rounds * threads.count, [&](Index number) {
    const Index round = number / threads.count, last = (round + 1) * count / rounds;
    std::vector<Index> group;
    for (Index rank = round * count / rounds + number % threads.count; rank < last; rank += threads.count)
      group.push_back(order[std::size_t(rank)]);
    if (group.empty()) return;
    job(group, *decoding.reading.open(group));
  });
}

struct Candidate {
  double logprob;
  std::int32_t parent, symbol;
};

bool is_better(const Candidate& a, const Candidate& b) {
  if (a.logprob != b.logprob) return a.logprob > b.logprob;
  return std::pair(a.parent, a.symbol) < std::pair(b.parent, b.symbol);
}

// The search for one source. Each step keeps the `width` likeliest extensions; those that end leave the beam.
class Beam {
 public:
  Beam(const Decoding& decoding, const Search& settings, const Request& request, Index width, Index place,
       double least)
      : decoding_(&decoding),
        settings_(&settings),
        request_(&request),
        width_(std::size_t(width)),
        limit_(std::max(request.limit, Index(request.prefix.size()))),
        end_(decoding.stop()),
        deletion_(decoding.edits ? Edits::substitution(decoding.end) : -1),
        least_(least),
        live_{{{}, 0, 0, std::int32_t(place)}} {}

  void add_rows(Symbols& parents, Symbols& symbols) {
    first_row_ = std::int32_t(parents.size());
    for (const Live& live : live_) {
      parents.push_back(live.parent);
      symbols.push_back(live.steps.empty() ? end_ : live.steps.back());
    }
  }

  void extend(Matrix<float> logits, Index step) {
    if (live_.empty()) return;
    candidates_.clear();
    for (std::int32_t i = 0; i < std::int32_t(live_.size()); ++i)
      propose(i, row_of(logits, first_row_ + i), step);
    std::sort(candidates_.begin(), candidates_.end(), is_better);
    if (candidates_.size() > width_) {
      best_dropped_ = std::max(best_dropped_, candidates_.back().logprob);
      candidates_.pop_back();
    }
    std::vector<Live> next;
    for (const auto [logprob, parent, symbol] : candidates_) {
      const Live& before = live_[std::size_t(parent)];
      if (symbol == end_) {
        finish(before, logprob, false);
      } else {
        next.push_back({before.steps, before.written + (symbol != deletion_), logprob, first_row_ + parent});
        next.back().steps.push_back(symbol);
      }
    }
    // Whatever would take the place of a hopeless hypothesis is hopeless too, so this changes no result.
    std::erase_if(next, [&](const Live& live) { return is_hopeless(live.logprob); });
    live_ = std::move(next);
  }

  // Nothing that fell off the beam could have won, so a wider beam would find the same.
  bool is_optimal() const { return is_hopeless(best_dropped_); }
  // The lowest log-probability that is still wanted.
  double least() const { return least_; }
  std::vector<Hypothesis> take_results() { return std::exchange(ended_, {}); }

 private:
  struct Live {
    Symbols steps;  // symbols, or edits
    Index written;
    double logprob;
    std::int32_t parent;  // its row at the step before
  };

  double score(double logprob, Index symbols) const {
    return logprob / std::pow(double(symbols + 1), settings_->length_penalty);
  }

  // A log-probability only falls, and the longest output divides it by the most.
  bool is_hopeless(double logprob) const {
    return logprob < least_ ||
           (Index(ended_.size()) == settings_->n_best && score(logprob, limit_) < ended_.back().score);
  }

  Symbols symbols_of(const Live& live) const {
    if (!decoding_->edits) return live.steps;
    Symbols symbols;
    for (const std::int32_t action : live.steps) {
      if (action != deletion_) symbols.push_back(Edits::symbol_of(action));
    }
    return symbols;
  }

  // Calls visit(id) for each way to write the symbol.
  void for_each_way(std::int32_t symbol, auto visit) const {
    if (!decoding_->edits) return visit(symbol);
    visit(Edits::insertion(symbol));
    if (symbol != decoding_->end) visit(Edits::substitution(symbol));
  }

  void finish(const Live& live, double logprob, bool cut) {
    if (!std::isfinite(logprob)) return;
    least_ = std::max(least_, logprob - settings_->margin);
    const double own = score(logprob, live.written);
    auto is_worse = [&](const Hypothesis& other) { return other.score < own; };
    ended_.insert(std::find_if(ended_.begin(), ended_.end(), is_worse),
                  {symbols_of(live), decoding_->edits ? live.steps : Symbols{}, logprob, own, cut});
    if (Index(ended_.size()) > settings_->n_best) ended_.pop_back();
  }

  // The end, deletions and copies of the unknown are never masked, so there is always a way on.
  void mask(const Live& live, std::span<float> logits) const {
    const float end_logit = logits[std::size_t(end_)], copy_logit = logits[Edits::copy];
    auto forbid = [&](std::int32_t id) { logits[std::size_t(id)] = never; };
    std::ranges::for_each(settings_->banned, forbid);
    if (const Index size = settings_->no_repeat; size > 0 && live.written >= size) {
      const Symbols written = symbols_of(live);
      const auto tail = written.end() - (size - 1);
      for (auto start = written.begin(); start < tail; ++start) {
        if (std::equal(tail, written.end(), start)) for_each_way(start[size - 1], forbid);
      }
    }
    logits[std::size_t(end_)] = end_logit;
    if (decoding_->edits) logits[Edits::copy] = copy_logit;
  }

  void propose(std::int32_t parent, std::span<float> logits, Index step) {
    const Live& live = live_[std::size_t(parent)];
    // Masks do not renormalise: a log-probability is always the model's own.
    const double base = live.logprob - log_total(decoding_->kernels, logits);
    if (!std::isfinite(base)) return;
    auto candidate = [&](std::int32_t id) { return Candidate{base + logits[std::size_t(id)], parent, id}; };
    if (live.written < Index(request_->prefix.size())) {
      if (decoding_->edits) offer(candidate(deletion_));
      return for_each_way(request_->prefix[std::size_t(live.written)],
                          [&](std::int32_t id) { offer(candidate(id)); });
    }
    mask(live, logits);
    if (live.written == limit_) {
      const float largest = *std::max_element(logits.begin(), logits.end());
      if (decoding_->edits && logits[std::size_t(deletion_)] == largest) return offer(candidate(deletion_));
      const bool cut = logits[std::size_t(end_)] < largest;
      return finish(live, cut ? live.logprob : candidate(end_).logprob, cut);
    }
    if (settings_->sampling) {
      std::vector<float> copy(logits.begin(), logits.end());
      return offer(candidate(
          sample(decoding_->kernels, *settings_->sampling, copy, request_->stream, std::uint64_t(step))));
    }
    double floor = std::max(worst_kept(), least_);
    const auto size = std::int32_t(logits.size());
    for (std::int32_t first = 0; first < size; first += scanned_at_once) {
      const std::int32_t last = std::min(first + scanned_at_once, size);
      if (last - first == scanned_at_once && !any_reaches(logits.data() + first, float(floor - base)))
        continue;
      for (std::int32_t id = first; id < last; ++id) {
        if (base + logits[std::size_t(id)] > floor) [[unlikely]] {
          offer(candidate(id));
          floor = std::max(worst_kept(), least_);
        }
      }
    }
  }

  // `candidates_` is a heap with the worst on top. It holds one more than the beam, for `best_dropped_`.
  double worst_kept() const { return candidates_.size() > width_ ? candidates_.front().logprob : never; }

  void offer(const Candidate& candidate) {
    if (!std::isfinite(candidate.logprob)) return;
    candidates_.push_back(candidate);
    std::push_heap(candidates_.begin(), candidates_.end(), is_better);
    if (candidates_.size() <= width_ + 1) return;
    std::pop_heap(candidates_.begin(), candidates_.end(), is_better);
    candidates_.pop_back();
  }

  const Decoding* decoding_;
  const Search* settings_;
  const Request* request_;
  std::size_t width_;
  Index limit_;
  std::int32_t end_, deletion_, first_row_ = 0;
  double least_, best_dropped_ = never;
  std::vector<Live> live_;
  std::vector<Candidate> candidates_;
  std::vector<Hypothesis> ended_;  // the best first
};

void run_to_the_end(std::vector<Beam>& beams, Scorer& scorer) {
  Symbols parents, symbols;
  for (Index step = 0;; ++step) {
    parents.clear();
    symbols.clear();
    for (Beam& beam : beams) beam.add_rows(parents, symbols);
    if (parents.empty()) return;
    const Matrix<float> logits = scorer.advance(step, parents, symbols);
    for (Beam& beam : beams) beam.extend(logits, step);
  }
}

}  // namespace

std::unique_ptr<Scorer> mean_of(const Kernels& kernels, std::vector<std::unique_ptr<Scorer>> members) {
  if (members.size() == 1) return std::move(members.front());
  return std::make_unique<MeanScorer>(kernels, std::move(members));
}

std::vector<std::vector<Hypothesis>> search(const Decoding& decoding, const Search& settings,
                                            const std::vector<Request>& requests) {
  std::vector<std::vector<Hypothesis>> results(requests.size());
  // With no length penalty a greedy pass can usually prove its own result the best, at a fraction of the
  // cost.
  const bool greedy_first = (settings.n_best == 1 || decoding.edits) && settings.length_penalty == 0;
  const Index width = settings.sampling ? 1 : settings.beam;
  auto limit = [&](Index source) { return requests[std::size_t(source)].limit; };
  for_each_group(decoding, limit, [&](std::span<const Index> group, Scorer& scorer) {
    auto start = [&](std::size_t place, Index rows, double least) {
      return Beam(decoding, settings, requests[std::size_t(group[place])], rows, Index(place), least);
    };
    std::vector<Beam> beams;
    for (std::size_t place = 0; place < group.size(); ++place)
      beams.push_back(start(place, greedy_first ? 1 : width, never));
    run_to_the_end(beams, scorer);
    for (std::size_t place = 0; place < group.size(); ++place) {
      const bool is_settled = !greedy_first || width == 1 || beams[place].is_optimal();
      results[std::size_t(group[place])] = beams[place].take_results();
      if (!is_settled) beams[place] = start(place, width, beams[place].least());
    }
    run_to_the_end(beams, scorer);
    for (std::size_t place = 0; place < group.size(); ++place) {
      std::vector<Hypothesis> wider = beams[place].take_results();
      std::vector<Hypothesis>& found = results[std::size_t(group[place])];
      // Paths of edits are at different symbols when they are compared, so a beam can lose the greedy one.
      if (decoding.edits && !found.empty() &&
          !std::ranges::count(wider, found[0].actions, &Hypothesis::actions))
        wider.insert(std::ranges::lower_bound(wider, found[0].score, std::greater{}, &Hypothesis::score),
                     found[0]);
      if (!wider.empty()) found = std::move(wider);
    }
  });
  return results;
}

std::vector<Followed> follow(const Decoding& decoding, const std::vector<Symbols>& outputs, bool attention) {
  std::vector<Followed> results(outputs.size());
  auto length = [&](Index source) { return Index(outputs[std::size_t(source)].size()); };
  for_each_group(decoding, length, [&](std::span<const Index> group, Scorer& scorer) {
    Symbols rows(group.size()), symbols(group.size(), decoding.stop());
    std::iota(rows.begin(), rows.end(), 0);
    for (Index step = 0; step < length(group.front()); ++step) {
      while (length(group[rows.size() - 1]) <= step) {  // the shortest come last
        rows.pop_back();
        symbols.pop_back();
      }
      const Matrix<float> logits = scorer.advance(step, rows, symbols);
      for (Index row = 0; row < logits.rows; ++row) {
        const auto source = std::size_t(group[std::size_t(row)]);
        const std::int32_t id = symbols[std::size_t(row)] = outputs[source][std::size_t(step)];
        results[source].logprobs.push_back(
            float(logits[row][id] - log_total(decoding.kernels, row_of(logits, row))));
        if (!attention) continue;
        const auto weights = scorer.attention(row);
        results[source].attention.emplace_back(weights.begin(), weights.end());
      }
    }
  });
  return results;
}

}  // namespace seqsmith
