// Running text, word by word.
#pragma once

#include "models/seq2seq/prediction.h"

namespace seqsmith {

class RunningText {
 public:
  RunningText(const Prediction& prediction, const Json& given, const Call& call, Index input);

  // Adds one for each token that can be read.
  void ask(std::vector<Prediction::Question>& questions) const;
  // Takes their results from the front.
  Json result(std::span<const Json>& answers, Offsets unit) const;

 private:
  enum class Kind { word, number, symbol, punctuation };
  struct Piece {
    std::string_view text;
    Kind kind;
  };

  bool is_listed(std::string_view word) const;
  void add_run(std::string_view run);
  std::size_t add_compound(std::string_view run, std::size_t start, std::size_t end);

  const Seq2SeqModel& model_;
  Index input_;
  std::string_view text_;
  Symbols condition_;
  std::vector<Piece> pieces_;
};

}  // namespace seqsmith
