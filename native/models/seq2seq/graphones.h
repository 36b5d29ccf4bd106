// A joint n-gram model over graphones: a source symbol with the edit that was made at it.
#pragma once

#include <map>

#include "decode/search.h"

namespace seqsmith {

// Interpolated Kneser-Ney, as a trie. docs/formats.md has the layout.
class Graphones {
 public:
  static constexpr Index longest = 16;      // n-gram
  static constexpr double step = 1.0 / 16;  // of a share's code, in nats

  using Graphone = std::pair<std::int32_t, std::int32_t>;  // the source symbol, and a network's action
  static constexpr Graphone start{0, 0};                   // stands before the first

  // Throws Error if they are damaged.
  explicit Graphones(std::string_view bytes);

  double logprob(std::span<const Graphone> path) const;

 private:
  struct Node {
    std::uint32_t token, first_child = 0, children = 0;
    float share = 0;  // of its parent's probability, after the discount
    float rest = 1;   // what its children leave to the shorter context
  };

  const Node* child(const Node& parent, std::uint32_t token) const;

  std::map<Graphone, std::uint32_t> tokens_;
  std::vector<Node> nodes_;
};

}  // namespace seqsmith
