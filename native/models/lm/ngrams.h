// Counted n-grams as terms of a language model's logits.
//
// Each symbol that has followed the last k symbols gains gate[2k] + gate[2k + 1] · log(count), scaled. The
// gates come from a linear layer on the network's output and on `describe`.
#pragma once

#include <span>
#include <vector>

#include "kernels/kernels.h"

namespace seqsmith {

// A trie, breadth first and without its root. docs/formats.md has the layout.
struct NgramTable {
  std::span<const std::uint32_t> symbols, children;
  std::span<const std::uint8_t> codes;
  std::span<const std::uint8_t> own;  // whether each count is that of the text being trained on
};

// `contexts` are the nodes of the last 1 to `orders` symbols, or 0. They are floats, as all of a state is.
//
// In training, a position must not find itself in the counts, or the model would trust them too far.
// `left_out` is then its target, and else `nothing`.
class Ngrams {
 public:
  static constexpr std::int32_t nothing = -1;

  // Throws std::invalid_argument unless the table is a trie over that many symbols.
  Ngrams(const NgramTable& table, Index orders, Index symbols);

  Index orders() const { return orders_; }
  Index symbols() const { return symbols_; }
  Index size() const { return Index(nodes_.size()) - 3; }
  Index gates() const { return 2 * orders_; }

  void advance(float* contexts, std::int32_t symbol) const;
  // Writes gates() values: for each context whether it is known, and its log count.
  void describe(const float* contexts, std::int32_t left_out, float* out) const;
  void add_terms(const float* contexts, std::int32_t left_out, const float* gates, float* logits) const;
  void backward(const float* contexts, std::int32_t left_out, const float* d_logits, float* d_gates) const;

 private:
  struct Node {
    std::uint32_t first_child;
    std::uint32_t symbol : 23, count : 9;  // the count's code, plus 256 if it is the text's own
  };
  struct Features {
    float known, log_count;
  };

  std::span<const Node> children(float context) const;
  const Features& features(const Node& node, bool is_left_out) const {
    return features_[node.count & (is_left_out ? 511 : 255)];
  }

  Index orders_, symbols_;
  std::vector<Node> nodes_;  // no node, the root, the table's, and an end
  Features features_[512];   // by code; then for one occurrence fewer
};

}  // namespace seqsmith
