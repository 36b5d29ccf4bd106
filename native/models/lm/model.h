// A language model: its header, and the scores and vectors of given texts. generation.h writes new ones.
#pragma once

#include "models/lm/network.h"
#include "models/model.h"
#include "text/vocabulary.h"

namespace seqsmith {

// The settings that a header may give defaults for.
struct DrawSettings {
  Index length = 500, top_k = 0;
  double temperature = 1, top_p = 1;
  bool greedy = false;
  std::optional<std::uint64_t> seed;

  void update(Fields& given);
};

struct LanguageSpec {
  explicit LanguageSpec(const Json& header);

  Vocabulary vocabulary;
  Json::Array symbols;  // which results share
  LanguageShape shape;
  bool lines;
  std::int32_t start;  // the symbol read before a text's first; with `lines`, also the one that ends an item
  DrawSettings decoding;
};

// Symbols' log-probabilities, and the likeliest known symbols at each place.
struct Annotations {
  Json::Array logprobs, alternatives;

  // `scores` are those of all symbols.
  void add(const LanguageSpec& spec, const float* scores, std::int32_t id, Index count);
};

class LanguageModel : public Model {
 public:
  // The most log-probabilities, positions times symbols, that one call to the engine writes.
  static constexpr Index scores_at_once = 1 << 18;

  LanguageModel(const ModelFile& file, const Tensors& tensors);

  const LanguageSpec& spec() const { return *spec_; }
  const LanguageEngine& engine() const { return *engine_; }
  void use_engine(std::shared_ptr<const LanguageEngine> engine) { engine_ = std::move(engine); }

  // Each input is a text, which is read from a fresh state.
  void score(const Json::Array& inputs, Call& call) const override;
  // Row i of `out` [inputs, hidden] gets the last layer's mean output over the symbols of text i.
  void embed(const Json::Array& inputs, Call& call, Matrix<float> out) const;
  // Each result is a piece, as a Generation's are. Unlike `score`, it adds no end symbol.
  void annotate(const Json::Array& inputs, Call& call) const;

  std::string as_prompt(std::string_view text) const;
  // Of normalised text, with a warning of the symbols that the model lacks.
  Symbols encode(std::string_view text, Call& call) const;
  // The texts that a pattern, unless it is null, and stop strings allow. Throws std::length_error if the
  // pattern alone makes too large an automaton.
  std::shared_ptr<const Automaton> automaton(const Pattern* pattern, const Json::Array& stops) const;

 private:
  // Calls work(first input, ids, lengths) for parts of the inputs. With `ends`, an item has its end symbol.
  void read_in_parts(const Json::Array& inputs, Call& call, bool ends,
                     const std::function<void(Index, Symbols&, std::span<const std::int64_t>)>& work) const;

  std::shared_ptr<const LanguageSpec> spec_;
  std::shared_ptr<const LanguageEngine> engine_;
};

// One text that an engine reads in parts. It runs a symbol behind: the state lacks the last one.
struct Stream {
  explicit Stream(const LanguageModel& model);
  void read(std::span<const std::int32_t> ids, Matrix<float> table = {});

  const LanguageEngine& engine;
  std::int32_t previous;
  std::vector<float> state;
};

}  // namespace seqsmith
