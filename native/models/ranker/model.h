// A ranker: how likely a candidate is to answer a query.
#pragma once

#include "models/encoder/model.h"
#include "models/ranker/matching.h"
#include "models/ranker/word_index.h"

namespace seqsmith {

// Words of the same form have the same key, also those that the model has never seen.
std::int64_t key_of(const Token& token);

class Ranker : public EncoderModel {
 public:
  // An encoding: the terms of the bilinear similarity, then those of the hidden layer. A pretrained
  // encoder's vector stands for the first, and zeros for the second.
  static constexpr Index learnt_terms = 32, joint_units = 32;

  struct Encoded {
    Scores vectors;
    Terms terms = {};
  };
  // Texts that have been encoded once, to be searched by any number of queries.
  struct Candidates {
    struct Answer {
      std::int32_t entry, last_question = -1;
    };
    struct Question {
      std::int32_t entry, answer, earlier;  // the question before it that has the same answer, or -1
    };

    Json::Array entries;  // each an answer, or [question or null, answer] with perhaps its line in a file
    bool has_questions = false, has_bare_answers = false;  // the second only with the first
    std::vector<Answer> answers = {};
    std::vector<Question> questions = {};
    Encoded encoded = {};  // the answers and then, under a pretrained encoder, the questions
    // A FAQ's answers and then its questions. Without it, every answer is scored as a pair.
    std::optional<WordIndex> words = {};
    PackedWeights similarity_terms = {};
  };
  struct Hit {
    std::int32_t answer, entry;
    float question_similarity, question_meaning, answer_similarity,
        logit;     // the second is an encoder's cosine
    double score;  // a probability
  };

  Ranker(const ModelFile& file, const Tensors& tensors);

  // Each input is a query and a candidate, or both with a tab between. With the setting `candidates`, or
  // candidates in the file, it is a query, and the result has the `n_best` of them.
  void predict(const Json::Array& inputs, Call& call) const override;
  // Each input is such a pair, with whether the candidate is relevant.
  void score(const Json::Array& inputs, Call& call) const override;
  // Each result is a pair's logit, which keeps apart what rounds to one probability.
  void logits(const Json::Array& inputs, Call& call) const;

  // A file's tensors spare encoding the answers.
  Candidates index(Json::Array entries, const Call& call, const Tensors* stored = nullptr) const;
  const std::shared_ptr<const Candidates>& stored() const { return stored_; }
  // Each input is a query. Its output has the `n_best` candidates.
  void search(const Candidates& candidates, const Json::Array& inputs, Call& call) const;
  // The best first, and among equals the earliest. Empty texts match nothing.
  std::vector<Hit> top(const Candidates& candidates, std::string_view query, Index count, bool uses_questions,
                       int threads) const;

 private:
  static constexpr std::size_t query_head = 0, candidate_head = 1;

  // Of a hit's evidence, in its logit; and the logit of there being no answer.
  struct SearchWeights {
    SearchWeights() = default;
    explicit SearchWeights(Fields stored);

    float question = 15, meaning = 0, answer = 13, network = 0.1f, none = 5.5f;
  };

  Index similarity_terms() const { return pretrained() ? pretrained()->hidden() : learnt_terms; }
  Scores no_vectors() const { return {{}, similarity_terms() + joint_units}; }
  // Finds the nearest of the questions of the hit's answer.
  void add_question(const Candidates& candidates, const Encoded& asked, const WordIndex::Query& words,
                    const SearchWeights& weights, Hit& hit) const;
  std::shared_ptr<const Candidates> stored_in(const Tensors& tensors) const;
  std::vector<std::int32_t> shortlist(const Candidates& candidates, const Encoded& asked,
                                      WordIndex::Query& words, const SearchWeights& weights,
                                      bool uses_questions, std::size_t count) const;
  // With no head, there are no vectors.
  Encoded encode(std::span<const std::string_view> texts, std::optional<std::size_t> head, int threads) const;
  // `rows` has the number of a query and then of a candidate, for each logit.
  std::vector<float> match(const Encoded& queries, const Encoded& candidates,
                           std::span<const std::int64_t> rows, int threads) const;
  // Delivers result(input, logit), with a logit of -infinity if either text is empty and `skips_empty`.
  void answer_pairs(const Json::Array& inputs, Call& call, bool has_answers, bool skips_empty,
                    const std::function<Json(const Json&, double)>& result) const;

  std::shared_ptr<const TextTokenizer> tokenizer_, word_tokenizer_;
  std::shared_ptr<const Matcher> matcher_;
  std::vector<float> rarity_;
  SearchWeights question_weights_;               // where candidates have questions
  std::optional<SearchWeights> answer_weights_;  // where they have none, of a model that was trained on a FAQ
  std::shared_ptr<const Candidates> stored_;
};

}  // namespace seqsmith
