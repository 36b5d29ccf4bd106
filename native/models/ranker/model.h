// A ranker: how likely a candidate is to answer a query.
#pragma once

#include "models/encoder/model.h"
#include "models/ranker/matching.h"

namespace seqsmith {

// Words of the same form have the same key, also those that the model has never seen.
std::int64_t key_of(const Token& token);

class Ranker : public EncoderModel {
 public:
  // An encoding: the terms of the bilinear similarity, then those of the hidden layer.
  static constexpr Index similarity_terms = 32, joint_units = 32;

  struct Encoded {
    Scores vectors;
    Terms terms;
  };
  // Texts that have been encoded once, to be searched by any number of queries.
  struct Candidates {
    Json::Array texts;
    std::vector<Encoded> parts;
  };

  Ranker(const ModelFile& file, const Tensors& tensors);

  // Each input is a query and a candidate, or both with a tab between. With the setting `candidates`, it is a
  // query, and the result has the `n_best` of them.
  void predict(const Json::Array& inputs, Call& call) const override;
  // Each input is such a pair, with whether the candidate is relevant.
  void score(const Json::Array& inputs, Call& call) const override;
  // Each result is a pair's logit, which keeps apart what rounds to one probability.
  void logits(const Json::Array& inputs, Call& call) const;

  Candidates index(Json::Array texts, const Call& call) const;
  // Each input is a query. Its output has the `n_best` candidates, the best first and among equals the
  // earliest. Empty texts match nothing.
  void search(const Candidates& candidates, const Json::Array& inputs, Call& call) const;

 private:
  using Pair = std::pair<std::string_view, std::string_view>;

  Json top(const Candidates& candidates, std::string_view query, Index count, const Call& call) const;
  Encoded encode(std::span<const std::string_view> texts, std::size_t head, int threads) const;
  // `rows` has the number of a query and then of a candidate, for each logit.
  std::vector<float> match(const Encoded& queries, const Encoded& candidates,
                           std::span<const std::int64_t> rows, int threads) const;
  // Delivers result(input, logit), with a logit of -infinity if either text is empty and `skips_empty`.
  void answer_pairs(const Json::Array& inputs, Call& call, bool has_answers, bool skips_empty,
                    const std::function<Json(const Json&, double)>& result) const;

  std::shared_ptr<const TextTokenizer> tokenizer_;
  std::shared_ptr<const Matcher> matcher_;
  std::vector<float> rarity_;
};

}  // namespace seqsmith
