// An encoder under a linear-chain CRF, which gives each token a tag.
#pragma once

#include "decode/crf.h"
#include "models/encoder/model.h"

namespace seqsmith {

class ChainModel : public EncoderModel {
 public:
  static constexpr Index most_tags = 2000;  // a CRF's work grows with their square

  // Each input is a list of tokens as training has them, and each result a list of tags.
  void tag(const Json::Array& inputs, Call& call) const;
  // Of such inputs, before the CRF: [tokens, tags]
  Scores scores(const Json::Array& inputs, int threads) const;

 protected:
  struct Paths {
    std::vector<std::int32_t> tags;
    std::vector<float> confidences;  // the marginal probability of each
    std::vector<float> factors;      // with a chunking: see Crf::decode
  };

  ChainModel(const ModelFile& file, const Tensors& tensors);

  // Adds a text of these tokens, and returns it: they are joined by spaces or, if they are characters, by
  // nothing.
  std::string_view add_listed(const Json::Array& listed, Tokens& tokens) const;
  Paths decode(const Tokens& tokens, const Call& call, const Crf::Chunking* chunking = nullptr) const;
  // `tags` has one for each token.
  Json::Array score_paths(const Tokens& tokens, std::span<const std::int32_t> tags, const Call& call) const;
  Json names_of(std::span<const std::int32_t> tags) const;

  // May forbid tags, by setting a text's scores to -infinity.
  virtual void constrain(std::span<const Token>, Matrix<float>) const {}

  std::vector<Tag> tags_;

 private:
  Scores scores_of(const Tokens& tokens, const Call& call) const;

  std::shared_ptr<const Crf> crf_;
};

// Sets to -infinity each move of [tags + 1, tags + 1] that the scheme forbids. Index 0 is a start or an end.
void forbid_transitions(Scheme scheme, std::span<const Tag> tags, Matrix<float> transitions);

}  // namespace seqsmith
