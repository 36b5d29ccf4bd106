// One call of `predict`: its settings, and the way from sources to their results.
#pragma once

#include "models/seq2seq/model.h"

namespace seqsmith {

inline constexpr double sources_at_once = 1 << 18;  // bytes of text, or columns of pixels

// Of an input, or of a pair. A flat image grows as it is scaled to the model's height.
double size_of(const Seq2SeqSpec& spec, const Json& given);

// Gathers the symbols of a call that the model has never seen.
class StrangerWarnings {
 public:
  void add(const Source& source);
  void give(Call& call, bool are_copied = false) const;

 private:
  Unseen skipped_, replaced_, unknown_;
};

class Prediction {
 public:
  struct Question {
    Source source;
    Index input;
  };

  Prediction(const Seq2SeqModel& model, const Json::Array& inputs, Call& call);

  const Seq2SeqModel& model() const { return model_; }
  bool reads_words() const { return reads_words_; }
  Index most_at_once() const { return std::max<Index>(inputs_at_once / n_best_, 1); }
  std::string_view condition_of(Index input) const { return own_of(conditions_, input); }
  Question question_of(Index input) const;

  Json::Array answer(std::span<const Question> questions);
  Json extent(std::span<const Question> questions) const;
  void warn();

 private:
  struct Candidate;
  struct Asked;
  enum class Origin { entry, plain_entry, network };

  static std::string_view own_of(const Json& setting, Index input);
  void choose_search(Fields& settings);
  Symbols prefix_of(Index input) const;
  Index limit(Index positions, const Symbols& prefix = {}) const;
  void require_room(Index positions) const;
  std::vector<Candidate> look_up(const Question& question, std::string_view word) const;
  void search(std::span<const Asked> asked);
  void rescore(std::vector<Hypothesis>& found, std::span<const std::int32_t> source) const;
  void spell(std::span<const Asked> asked, const std::vector<std::vector<Hypothesis>>& found) const;
  bool needs_links(const Source& source, const Hypothesis& own) const;
  void add_candidate(const Asked& asked, const Hypothesis& own, Alignment::Attention attention) const;
  void calibrate(const Source& source, std::vector<Candidate>& candidates) const;
  Json result_of(const Source& source, const std::vector<Candidate>& candidates, Origin origin);

  const Seq2SeqModel& model_;
  const Seq2SeqSpec& spec_;
  const Json::Array& inputs_;
  Call& call_;
  Search search_;
  Index n_best_, batch_, cut_results_ = 0;
  std::optional<Index> max_length_;
  double min_probability_;
  bool copies_words_, aligns_, reads_words_;
  Json prefixes_, conditions_;
  StrangerWarnings strangers_;
};

}  // namespace seqsmith
