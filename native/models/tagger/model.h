// A tagger: a tag for each word or character, and the entities that they mark.
#pragma once

#include "models/encoder/chain.h"
#include "models/tagger/tokenizer.h"

namespace seqsmith {

class Tagger : public ChainModel {
 public:
  Tagger(const ModelFile& file, const Tensors& tensors);

  // Each input is a text, or a list of tokens.
  void predict(const Json::Array& inputs, Call& call) const override;
  // Each input is such a one, with its list of tags.
  void score(const Json::Array& inputs, Call& call) const override;

 private:
  struct Entity {
    std::string_view label, text;
    float confidence;
    double probability;
  };

  // Returns the text that offsets refer to. Raw text may become several of the texts of `tokens`: its
  // sentences.
  std::string_view add(const Call& call, Index input, const Json& given, bool is_raw, Tokens& tokens) const;
  // In parts, so that the scores of a long document are never held at once.
  Paths decode_in_parts(const Tokens& tokens, const Call& call) const;
  void find_entities(std::span<const Token> sentence, const Paths& paths, std::size_t start,
                     std::vector<Entity>& found) const;

  std::shared_ptr<const WordTokenizer> tokenizer_;
  std::shared_ptr<const Crf::Chunking> chunking_;  // none if the tags are plain
  double slope_, bias_;                            // that calibrate an entity's log-odds
};

}  // namespace seqsmith
