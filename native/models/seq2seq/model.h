// A sequence-to-sequence model: from sources to outputs, and the scores of given ones.
#pragma once

#include "models/seq2seq/ensemble.h"
#include "models/seq2seq/graphones.h"
#include "models/seq2seq/lexicon.h"

namespace seqsmith {

class Seq2SeqModel : public Model {
 public:
  Seq2SeqModel(const ModelFile& file, const Tensors& tensors);

  const Seq2SeqSpec& spec() const { return own_.spec(); }
  const Lexicon& lexicon() const { return *lexicon_; }
  void use_engine(std::shared_ptr<const Seq2SeqEngine> engine);
  // Averages the probabilities of this one and the other, with this one's defaults.
  Seq2SeqModel with_member(const Seq2SeqModel& other) const;
  Seq2SeqModel with_entries(std::vector<Lexicon::Entry> entries) const;

  // Each input is a text, with its condition after a tab or in a list, or an image.
  void predict(const Json::Array& inputs, Call& call) const override;
  // Each input is such a one, with its target.
  void score(const Json::Array& inputs, Call& call) const override;
  // How large each input's search may grow in `predict`, without running the network.
  void measure(const Json::Array& inputs, Call& call) const;

 private:
  friend class Prediction;

  std::vector<std::vector<float>> follow(const Ensemble::Encoded& encoded,
                                         const std::vector<Symbols>& targets, const Call& call) const;

  Ensemble own_;  // attention always comes from this model alone, in the native core
  Ensemble ensemble_;
  std::shared_ptr<const Graphones> graphones_;  // may be null
  std::shared_ptr<const Lexicon> lexicon_;
};

}  // namespace seqsmith
