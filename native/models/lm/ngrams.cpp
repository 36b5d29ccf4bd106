#include "models/lm/ngrams.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <stdexcept>

namespace seqsmith {
namespace {

// tasks/lm/ngrams.py has the same constants.
constexpr int exact_counts = 64, codes_an_octave = 8;
constexpr float term_scale = 0.3f, log_count_scale = 0.25f;
constexpr std::uint32_t root = 1, first_node = 2;

double count_of(int code) {
  return code <= exact_counts ? code
                              : exact_counts * std::exp2(double(code - exact_counts) / codes_an_octave);
}

void require(bool condition) {
  if (!condition) throw std::invalid_argument("the n-grams do not form a trie");
}

}  // namespace

Ngrams::Ngrams(const NgramTable& table, Index orders, Index symbols) : orders_(orders), symbols_(symbols) {
  const std::size_t size = table.symbols.size();
  const auto with_parent = std::accumulate(table.children.begin(), table.children.end(), std::uint64_t{0});
  // A float holds every number under 2^24.
  require(orders > 0 && symbols < 1 << 23 && size + first_node < 1 << 24 && with_parent <= size);
  require(table.children.size() == size && table.codes.size() == size && table.own.size() == size);
  nodes_.reserve(size + first_node + 1);
  nodes_.assign(first_node, {first_node, 0, 0});
  auto next = std::uint32_t(first_node + size - with_parent);
  for (std::size_t i = 0; i < size; ++i) {
    require(table.symbols[i] < std::uint32_t(symbols) && table.codes[i] > 1 && next > nodes_.size());
    nodes_.push_back({next, table.symbols[i], table.codes[i] + (table.own[i] ? 256u : 0u)});
    next += table.children[i];
  }
  nodes_.push_back({next, 0, 0});
  for (std::size_t node = root; node < size + first_node; ++node) {
    for (auto child = nodes_[node].first_child + 1; child < nodes_[node + 1].first_child; ++child)
      require(nodes_[child - 1].symbol < nodes_[child].symbol);
  }

  // What falls under the table's lowest count would not have been stored.
  const int least = size ? *std::min_element(table.codes.begin(), table.codes.end()) : 2;
  for (int code = 0; code < 256; ++code) {
    features_[code] = code >= least ? Features{1, float(std::log(count_of(code)))} : Features{};
    features_[256 + code] = code > least ? Features{1, float(std::log(count_of(code) - 1))} : Features{};
  }
}

std::span<const Ngrams::Node> Ngrams::children(float context) const {
  const Node* node = &nodes_[std::size_t(context)];
  return {nodes_.data() + node[0].first_child, nodes_.data() + node[1].first_child};
}

void Ngrams::advance(float* contexts, std::int32_t symbol) const {
  for (Index order = orders_ - 1; order >= 0; --order) {
    const float parent = order ? contexts[order - 1] : float(root);
    contexts[order] = 0;
    if (!(parent > 0 && parent < float(nodes_.size() - 1))) continue;  // a state comes from outside
    const auto candidates = children(parent);
    if (candidates.empty()) continue;
    // A search with no branch to mispredict.
    const Node* found = candidates.data();
    for (std::size_t left = candidates.size(); left > 1; left -= left / 2)
      found += std::int32_t(found[left / 2].symbol) <= symbol ? left / 2 : 0;
    if (std::int32_t(found->symbol) != symbol) continue;
    contexts[order] = float(found - nodes_.data());
    __builtin_prefetch(nodes_.data() + found->first_child);
  }
}

void Ngrams::describe(const float* contexts, std::int32_t left_out, float* out) const {
  for (Index order = 0; order < orders_; ++order) {
    const Features& context = features(nodes_[std::size_t(contexts[order])], left_out != nothing);
    out[2 * order] = context.known;
    out[2 * order + 1] = context.log_count * log_count_scale;
  }
}

void Ngrams::add_terms(const float* contexts, std::int32_t left_out, const float* gates,
                       float* logits) const {
  for (Index order = 0; order < orders_; ++order) {
    const float offset = gates[2 * order] * term_scale, slope = gates[2 * order + 1] * term_scale;
    for (const Node& next : children(contexts[order])) {
      const Features& own = features(next, std::int32_t(next.symbol) == left_out);
      logits[next.symbol] += offset * own.known + slope * own.log_count;
    }
  }
}

void Ngrams::backward(const float* contexts, std::int32_t left_out, const float* d_logits,
                      float* d_gates) const {
  for (Index order = 0; order < orders_; ++order) {
    float d_offset = 0, d_slope = 0;
    for (const Node& next : children(contexts[order])) {
      const Features& own = features(next, std::int32_t(next.symbol) == left_out);
      d_offset += d_logits[next.symbol] * own.known;
      d_slope += d_logits[next.symbol] * own.log_count;
    }
    d_gates[2 * order] = d_offset * term_scale;
    d_gates[2 * order + 1] = d_slope * term_scale;
  }
}

}  // namespace seqsmith
