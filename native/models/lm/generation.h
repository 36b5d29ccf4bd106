// Samples texts from a language model, piece by piece.
#pragma once

#include "models/lm/model.h"
#include "text/unicode.h"

namespace seqsmith {

// What a caller has built beforehand, in the place of the settings `stop` and `novel`.
struct Guidance {
  std::shared_ptr<const Automaton> automaton;
  std::shared_ptr<const Originals> originals;
};

// Continues one prompt under one set of settings. One thread may use it at a time.
class Generation {
 public:
  // `pieces` come as they are written, each text's in order between those of its neighbours. `texts` are
  // strings, which are written many at a time.
  enum class Results { pieces, texts };

  // Checks the settings, and reads the prompt.
  Generation(std::shared_ptr<const LanguageModel> model, std::string_view prompt, Call& call, Results form,
             Guidance given = {});
  Generation(const Generation&) = delete;

  const LanguageEngine& engine() const { return model_->engine(); }
  bool is_done() const { return texts_.empty() && next_number_ == count_; }

  // Advances them as one batch, for a few milliseconds. They must be of one engine, and none may be done.
  // Batching changes no text. If it throws, they are all done.
  static void advance(std::span<Generation* const> generations, int threads);
  Json::Array take_results() { return std::exchange(results_, {}); }
  // Of the texts so far.
  std::vector<std::string> warnings() const;

 private:
  // What a text has written and not yet given out. It holds back what may yet be part of a stop string.
  struct Text {
    Symbols held;
    Annotations annotations;
    Utf8Decoder decoder;
  };

  void prepare_guide(Fields& settings, Guidance given, std::string_view prompt,
                     std::span<const std::int32_t> ids);
  void start_group();
  Writing next_writing();
  void collect(const Writing& writing);
  void give_out(std::size_t row, const char* finish, std::int64_t written);

  std::shared_ptr<const LanguageModel> model_;
  Results form_;
  Index count_, length_, symbols_at_once_, streams_at_once_;
  std::optional<Index> alternatives_;  // without it, pieces have no symbols and scores
  Sampling sampling_;
  std::optional<Guide> guide_;
  bool has_pattern_ = false;
  Stream prompt_;

  // The group that is being written; all but `wholes_` have a row for each of its texts that goes on.
  Index first_number_ = 0, next_number_ = 0, position_ = 0, piece_size_ = 0;
  std::vector<Text> texts_;
  std::vector<std::int64_t> numbers_, lengths_;
  Symbols previous_, out_;
  std::vector<float> states_, table_;
  std::vector<std::string> wholes_;

  Json::Array results_;
  Index cut_items_ = 0, blocked_ = 0;
};

}  // namespace seqsmith
