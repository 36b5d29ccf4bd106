#include "models/ranker/matching.h"

#include <algorithm>
#include <numeric>
#include <stdexcept>

namespace seqsmith {
namespace {

constexpr float saturation = 1.2f, length_share = 0.75f;  // BM25's k1 and b
constexpr Index inputs = 1 + Terms::overlap_count;

// Calls visit(a's term, b's term) for each key that both hold.
template <class List, class Visit>
void for_shared(const List& a, const List& b, Visit visit) {
  auto other = b.begin();
  for (const auto& term : a) {
    while (other != b.end() && other->key < term.key) ++other;
    if (other != b.end() && other->key == term.key) visit(term, *other);
  }
}

float share(double part, double whole) { return whole > 0 ? float(part / whole) : 0; }

float dot(const Kernels& kernels, const float* a, const float* b, Index size) {
  float result;
  kernels.dots(a, {&b, 1, 0, size}, &result);
  return result;
}

}  // namespace

std::vector<Terms::Term> Terms::distinct(std::vector<Term> terms) {
  std::sort(terms.begin(), terms.end(), [](const Term& a, const Term& b) { return a.key < b.key; });
  std::size_t kept = 0;
  for (const Term& term : terms) {
    if (kept && terms[kept - 1].key == term.key) {
      ++terms[kept - 1].count;
    } else {
      terms[kept++] = term;
    }
  }
  terms.resize(kept);
  return terms;
}

Terms::Terms(std::span<const std::int64_t> keys, std::span<const float> weights,
             std::span<const std::int64_t> lengths) {
  std::size_t position = 0;
  for (const Index length : lengths) {
    std::vector<Term> words, pairs;
    words.reserve(std::size_t(length));
    pairs.reserve(std::size_t(length));
    for (Index step = 0; step < length; ++step, ++position) {
      const auto key = std::uint64_t(keys[position]);
      if (step) pairs.push_back({words.back().key * 0x9E3779B97F4A7C15 + key, 1, 1});
      words.push_back({key, weights[position], 1});
    }
    texts_.push_back({length, distinct(std::move(words)), distinct(std::move(pairs))});
  }
}

void Terms::overlaps(Index query, const Terms& candidates, Index candidate, float usual_length,
                     float* out) const {
  const Text &asked = texts_[std::size_t(query)], &offered = candidates.texts_[std::size_t(candidate)];
  const double relative_length = double(offered.length) / usual_length;
  const double damping = saturation * (1 - length_share + length_share * relative_length);
  double words = 0, weight = 0, pairs = 0, bm25 = 0, whole_weight = 0;
  for (const Term& term : asked.words) whole_weight += term.weight;
  for_shared(asked.words, offered.words, [&](const Term& term, const Term& found) {
    words += 1;
    weight += term.weight;
    bm25 += term.weight * (found.count / (found.count + damping));
  });
  for_shared(asked.pairs, offered.pairs, [&](const Term&, const Term&) { pairs += 1; });
  out[0] = share(words, double(asked.words.size()));
  out[1] = share(weight, whole_weight);
  out[2] = share(pairs, double(asked.pairs.size()));
  out[3] = share(bm25, whole_weight);
  out[4] = share(words, double(offered.words.size()));
  out[5] = share(relative_length, relative_length + 1);
}

Matcher::Matcher(const Kernels& kernels, Matrix<const float> joint, std::span<const float> verdict)
    : kernels_(kernels), hidden_(joint.rows), verdict_(verdict.begin(), verdict.end()) {
  if (hidden_ < 1 || joint.columns != inputs || Index(verdict.size()) != hidden_ + inputs + 1)
    throw std::invalid_argument("the shapes of the weights do not fit together");
  for (Index input = 0; input < inputs; ++input) {
    for (Index unit = 0; unit < hidden_; ++unit) joint_.push_back(joint[unit][input]);
  }
}

float Matcher::overlap_weight() const {
  const auto first = verdict_.begin() + hidden_ + 1;
  return std::max(std::accumulate(first, first + Terms::overlap_count - 1, 0.0f),
                  0.0f);  // the last is a length
}

void Matcher::logits(Threads threads, Matrix<const float> queries, Matrix<const float> candidates,
                     Matrix<const std::int64_t> pairs, Matrix<const float> overlaps, float* out) const {
  const Index similar = queries.columns - hidden_;
  const float* columns[inputs];
  for (Index input = 0; input < inputs; ++input) columns[input] = joint_.data() + input * hidden_;
  threads = threads.worth(40.0 * double(pairs.rows * queries.columns));
  parallel_ranges(threads, pairs.rows, 1, [&](Index begin, Index end) {
    std::vector<float> values(verdict_.size(), 1);
    float *units = values.data(), *x = units + hidden_;
    for (Index pair = begin; pair < end; ++pair) {
      const float *query = queries[pairs[pair][0]], *candidate = candidates[pairs[pair][1]];
      x[0] = dot(kernels_, query, candidate, similar);
      std::copy_n(overlaps[pair], Terms::overlap_count, x + 1);
      kernels_.blend(x, 1, {columns, inputs, 0, hidden_}, units);
      kernels_.add(query + similar, units, hidden_);
      kernels_.add(candidate + similar, units, hidden_);
      kernels_.squash(units, hidden_);
      out[pair] = dot(kernels_, units, verdict_.data(), Index(verdict_.size()));
    }
  });
}

}  // namespace seqsmith
