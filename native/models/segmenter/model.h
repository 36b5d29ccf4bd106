// A word segmenter: a tagger of characters, whose tags B, M, E and S mark the words.
#pragma once

#include "models/encoder/chain.h"

namespace seqsmith {

// What white space and a dictionary settle, whatever the network says.
class Boundaries {
 public:
  explicit Boundaries(Json::Array words);

  const Json::Array& words() const { return words_; }
  // Sets the scores [tokens, tags] of forbidden tags to -infinity.
  void constrain(std::span<const Token> tokens, Matrix<float> scores) const;

 private:
  Json::Array words_;
  Phrases dictionary_;
};

class Segmenter : public ChainModel {
 public:
  Segmenter(const ModelFile& file, const Tensors& tensors);

  // The same model, which also keeps these words whole.
  Segmenter with_dictionary(const Json::Array& words) const;

  // The setting `dictionary` does that for one call.
  void predict(const Json::Array& inputs, Call& call) const override;
  // Each input is a text, with its list of words.
  void score(const Json::Array& inputs, Call& call) const override;

 private:
  void constrain(std::span<const Token> tokens, Matrix<float> scores) const override {
    boundaries_->constrain(tokens, scores);
  }
  void segment(const Json::Array& inputs, Call& call) const;

  std::shared_ptr<const Boundaries> boundaries_;
};

}  // namespace seqsmith
