#include "models/seq2seq/graphones.h"

#include <array>
#include <utility>

#include "io/varint.h"

namespace seqsmith {

Graphones::Graphones(std::string_view bytes) : nodes_{{0}} {
  VarintReader reader{bytes, "graphones"};
  const std::uint32_t count = reader.next(bytes.size());
  for (std::uint32_t token = 0; token < count; ++token) {
    const auto read = std::int32_t(reader.next(INT32_MAX));
    tokens_[{read, std::int32_t(reader.next(INT32_MAX))}] = token;
  }
  std::array<float, 256> shares;
  for (std::size_t code = 0; code < shares.size(); ++code)
    shares[code] = float(std::exp(-step * double(code)));
  nodes_.reserve(bytes.size() / 3 + 1);
  for (std::size_t parent = 0; parent < nodes_.size(); ++parent) {
    const std::uint32_t children = reader.next(count);
    nodes_[parent].first_child = std::uint32_t(nodes_.size());
    nodes_[parent].children = children;
    for (std::uint32_t done = 0, token = 0; done < children; ++done) {
      token += reader.next(count);
      nodes_.push_back({.token = token, .share = shares[std::uint8_t(reader.take(1)[0])]});
      nodes_[parent].rest = std::max(nodes_[parent].rest - nodes_.back().share, 1e-6f);
    }
  }
  reader.require(reader.rest.empty());
}

const Graphones::Node* Graphones::child(const Node& parent, std::uint32_t token) const {
  const std::span children(nodes_.data() + parent.first_child, parent.children);
  const auto found = std::ranges::lower_bound(children, token, {}, &Node::token);
  return found != children.end() && found->token == token ? &*found : nullptr;
}

double Graphones::logprob(std::span<const Graphone> path) const {
  // The nodes of the last 0, 1, 2… graphones, as far as they were counted.
  std::array<const Node*, longest + 1> contexts{nodes_.data()};
  auto advance = [&](Graphone graphone) {
    const auto found = tokens_.find(graphone);
    double chance = 1.0 / double(tokens_.size() + 1);
    const Node* shorter = nodes_.data();
    for (const Node*& context : contexts) {
      const Node* longer = context && found != tokens_.end() ? child(*context, found->second) : nullptr;
      if (context) chance = context->rest * chance + (longer ? longer->share : 0);
      context = std::exchange(shorter, longer);
    }
    return std::log(chance);
  };
  advance(start);
  double total = 0;
  for (const Graphone& graphone : path) total += advance(graphone);
  return total;
}

}  // namespace seqsmith
