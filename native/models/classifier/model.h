// A text classifier.
#pragma once

#include "models/encoder/model.h"

namespace seqsmith {

class Classifier : public EncoderModel {
 public:
  Classifier(const ModelFile& file, const Tensors& tensors);

  void predict(const Json::Array& inputs, Call& call) const override;
  // Each input is a text, with its label.
  void score(const Json::Array& inputs, Call& call) const override;

 private:
  Scores logits_of(const Tokens& tokens, const Call& call) const;

  std::shared_ptr<const TextTokenizer> tokenizer_;
};

}  // namespace seqsmith
