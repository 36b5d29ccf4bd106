#include "models/seq2seq/transducer.h"

#include <utility>

#include "decode/edits.h"
#include "layers/recurrent.h"
#include "runtime/error.h"

namespace seqsmith {
namespace {

constexpr std::int32_t unknown = 0;

// The source symbol that each row of a search is reading.
class Pointers {
 public:
  struct Pointer {
    Index place, position;  // in the group, and in that source
  };

  void advance(Index step, const Symbols& parents, const Symbols& actions) {
    std::swap(rows, before_);
    rows.clear();
    for (std::size_t row = 0; row < parents.size(); ++row) {
      rows.push_back(step ? before_[std::size_t(parents[row])] : Pointer{parents[row], 0});
      rows.back().position += Edits::moves(actions[row]);
    }
  }

  std::vector<Pointer> rows;

 private:
  std::vector<Pointer> before_;
};

struct Member {
  Member(const Architecture& a, const Tensors& tensors, const std::string& prefix, Index source_symbols,
         Index conditions, Index actions)
      : Member(a, tensors, prefix, source_symbols, conditions, actions,
               tensors.linear(prefix + "decoder.0.input_", 4 * a.hidden, a.embedding + a.hidden),
               tensors.linear(prefix + "readout.", a.hidden, 2 * a.hidden)) {}

  // The products with an encoded symbol are made once, for all the hypotheses that come to it.
  Member(const Architecture& a, const Tensors& tensors, const std::string& prefix, Index source_symbols,
         Index conditions, Index actions, const Weights& input, const Weights& readout)
      : source(tensors, prefix + "source.weight", source_symbols, prefix, conditions, a.embedding),
        previous(tensors, prefix + "actions.weight", actions, prefix, conditions, a.embedding),
        encoder(tensors, prefix + "encoder.layers.", Cell::lstm, a.embedding, a.hidden, a.encoder_layers),
        read_terms(tensors.kernels, input.column_range(a.embedding, a.hidden)),
        read_features(tensors.kernels, readout.column_range(0, a.hidden)),
        state_features(tensors.kernels, readout.column_range(a.hidden, a.hidden)),
        output(tensors.dense(prefix + "output.", actions, a.hidden)) {
    decoder.emplace_back(tensors, prefix + "decoder.0.", Cell::lstm, input.column_range(0, a.embedding),
                         a.hidden);
    for (Index depth = 1; depth < a.layers; ++depth)
      decoder.emplace_back(tensors, sentence(prefix, "decoder.", depth, "."), Cell::lstm, a.hidden, a.hidden);
  }

  Embedding source, previous;
  BidirectionalStack encoder;
  Dense read_terms, read_features, state_features, output;
  std::vector<RecurrentLayer> decoder;
};

class MemberScorer : public Scorer {
 public:
  MemberScorer(const Member& member, const Sources& sources, std::span<const Index> group)
      : member_(member),
        sources_(sources),
        group_(group.begin(), group.end()),
        hidden_(member.decoder[0].hidden) {
    const Sequences encoded = member.encoder.run(member.source.embed(sources, group));
    memory_.starts = encoded.starts;
    memory_.allocate(5 * hidden_);
    member.read_terms.write(encoded.rows, memory_.rows.column_range(0, 4 * hidden_));
    member.read_features.write(encoded.rows, memory_.rows.column_range(4 * hidden_, hidden_));
  }

  Matrix<float> advance(Index step, const Symbols& parents, const Symbols& actions) override {
    thread_local Buffer embedded_buffer, term_buffer, feature_buffer;
    const Kernels& kernels = member_.decoder[0].kernels;
    const bool backwards = step % 2;
    pointers_.advance(step, parents, actions);
    auto read = [&](Index row) {
      const auto [place, position] = pointers_.rows[std::size_t(row)];
      return memory_.rows[memory_.start(place) + std::min(position, memory_.length(place) - 1)];
    };
    const Matrix<float> before = states_;  // each layer's h and c
    states_ =
        scratch_matrix(buffers_[step % 2], std::ssize(parents), 2 * hidden_ * std::ssize(member_.decoder));
    Matrix<float> below = scratch_matrix(embedded_buffer, states_.rows, member_.previous.width());
    for (Index row = 0; row < states_.rows; ++row) {
      step ? std::copy_n(before[parents[std::size_t(row)]], states_.columns, states_[row])
           : std::fill_n(states_[row], states_.columns, 0.0f);
      const Index source = group_[std::size_t(pointers_.rows[std::size_t(row)].place)];
      member_.previous.write(actions[std::size_t(row)], sources_.condition(source), below[row]);
    }
    for (Index depth = 0; const RecurrentLayer& layer : member_.decoder) {
      const Matrix<float> terms = layer.input.apply(below, term_buffer, backwards);
      for (Index row = 0; depth == 0 && row < terms.rows; ++row)
        kernels.add(read(row), terms[row], terms.columns);
      below = states_.column_range(2 * hidden_ * depth++, hidden_);
      layer.step(below, below.column_range(hidden_, hidden_), backwards,
                 [&](Index row) { return terms[row]; });
    }
    const Matrix<float> features = member_.state_features.apply(below, feature_buffer, backwards);
    for (Index row = 0; row < features.rows; ++row)
      kernels.add(read(row) + 4 * hidden_, features[row], hidden_);
    rectify(features);
    return member_.output.apply(features, logits_, backwards);
  }

 private:
  const Member& member_;
  const Sources& sources_;
  std::vector<Index> group_;
  Index hidden_;
  Sequences memory_;  // each position's terms of the first layer, and of the readout
  Pointers pointers_;
  Buffer buffers_[2], logits_;
  Matrix<float> states_;
};

struct Transducer : NativeEngine {
  explicit Transducer(const Kernels& own_kernels) : kernels(own_kernels) {}

  std::unique_ptr<Scorer> open(const Sources& sources, std::span<const Index> group) const override {
    std::vector<std::unique_ptr<Scorer>> scorers;
    for (const Member& member : members)
      scorers.push_back(std::make_unique<MemberScorer>(member, sources, group));
    return mean_of(kernels, std::move(scorers));
  }

  const Kernels& kernels;
  std::vector<Member> members;
};

class RuledScorer : public Scorer {
 public:
  RuledScorer(const EditRules& rules, std::unique_ptr<Scorer> network,
              std::vector<std::span<const std::int32_t>> sources)
      : rules_(rules), network_(std::move(network)), sources_(std::move(sources)) {}

  Matrix<float> advance(Index step, const Symbols& parents, const Symbols& actions) override {
    pointers_.advance(step, parents, actions);
    actions_ = actions;
    for (std::size_t row = 0; row < actions.size(); ++row) {
      const auto [place, position] = pointers_.rows[row];
      if (Edits::moves(actions[row]))
        actions_[row] =
            rules_.for_network(actions[row], sources_[std::size_t(place)][std::size_t(position - 1)]);
    }
    const Matrix<float> logits = network_->advance(step, parents, actions_);
    for (Index row = 0; const auto [place, position] : pointers_.rows) {
      const std::span source = sources_[std::size_t(place)];
      rules_.for_search({logits[row++], std::size_t(logits.columns)}, source[std::size_t(position)],
                        position + 1 == std::ssize(source));
    }
    return logits;
  }

 private:
  const EditRules& rules_;
  std::unique_ptr<Scorer> network_;
  std::vector<std::span<const std::int32_t>> sources_;
  Pointers pointers_;
  Symbols actions_;
};

}  // namespace

std::shared_ptr<const Seq2SeqEngine> open_transducer(const Architecture& a, const Tensors& tensors,
                                                     Index source_symbols, Index conditions,
                                                     Index target_symbols) {
  auto transducer = std::make_shared<Transducer>(tensors.kernels);
  for (Index number = 0; number < a.members; ++number)
    transducer->members.emplace_back(a, tensors, sentence("members.", number, "."), source_symbols,
                                     conditions, 2 * target_symbols);
  return transducer;
}

std::int32_t EditRules::for_network(std::int32_t action, std::int32_t read) const {
  return action == Edits::substitution(copies_[std::size_t(read)]) ? Edits::copy : action;
}

void EditRules::for_search(std::span<float> logits, std::int32_t read, bool is_last) const {
  constexpr float never = -HUGE_VALF, certain = 30;
  float onward = logits[Edits::copy];
  if (is_last || read == unknown) {
    for (std::size_t action = 1; action < logits.size(); action += 2)
      onward = std::max(onward, std::exchange(logits[action], never));
    if (is_last) return;
    // The other actions stay only so that any target has a score. A model that copies has met such symbols.
    logits[std::size_t(Edits::substitution(end_))] = onward - certain * is_copying_;
    onward += certain * !is_copying_;
  }
  logits[Edits::copy] = logits[std::size_t(Edits::insertion(end_))] = never;
  if (const std::int32_t same = copies_[std::size_t(read)]; same != unknown || read == unknown)
    logits[std::size_t(Edits::substitution(same))] = onward;
}

std::unique_ptr<Scorer> EditRules::apply(std::unique_ptr<Scorer> network, const Sources& sources,
                                         std::span<const Index> group) const {
  std::vector<std::span<const std::int32_t>> own;
  for (const Index source : group) own.push_back(sources.symbols(source));
  return std::make_unique<RuledScorer>(*this, std::move(network), std::move(own));
}

}  // namespace seqsmith
