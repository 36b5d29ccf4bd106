// The networks of an edit transducer, which reads one source symbol at a time and has no attention.
#pragma once

#include "models/seq2seq/network.h"

namespace seqsmith {

// Its scorers read and score a network's actions, as the mean of all members.
std::shared_ptr<const Seq2SeqEngine> open_transducer(const Architecture& architecture, const Tensors& tensors,
                                                     Index source_symbols, Index conditions,
                                                     Index target_symbols);

// Between a network's actions and a search's, in which a copy is the substitution that it amounts to.
class EditRules {
 public:
  // For each source symbol, `copies` has the same one among the target's, or the unknown one.
  EditRules(Symbols copies, std::int32_t end)
      : copies_(std::move(copies)), end_(end), is_copying_(std::ranges::max(copies_) > 0) {}

  std::int32_t for_network(std::int32_t action, std::int32_t read) const;
  // Also rules out what cannot be done there. An unknown symbol can only be passed by copying it.
  void for_search(std::span<float> logits, std::int32_t read, bool is_last) const;

  // Of a network's scorer, for the sources of its group.
  std::unique_ptr<Scorer> apply(std::unique_ptr<Scorer> network, const Sources& sources,
                                std::span<const Index> group) const;

 private:
  Symbols copies_;
  std::int32_t end_;
  bool is_copying_;
};

}  // namespace seqsmith
