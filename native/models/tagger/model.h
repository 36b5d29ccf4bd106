// A tagger: a tag for each word or character, and the entities that they mark.
#pragma once

#include "models/encoder/chain.h"

namespace seqsmith {

class Tagger : public ChainModel {
 public:
  Tagger(const ModelFile& file, const Tensors& tensors);

  // Each input is a text, or a list of tokens.
  void predict(const Json::Array& inputs, Call& call) const override;
  // Each input is such a one, with its list of tags.
  void score(const Json::Array& inputs, Call& call) const override;

 private:
  // Returns the text that offsets refer to.
  std::string_view add(const Call& call, Index input, const Json& given, Tokens& tokens) const;
  Json entities(std::string_view text, std::span<const Token> tokens, const std::int32_t* path,
                const float* confidences, Offsets unit) const;
};

}  // namespace seqsmith
