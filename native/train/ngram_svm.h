// Trains a classifier's n-grams: a linear SVM for each label against the rest, over TF-IDF. The loss is the
// squared hinge, and the method dual coordinate descent (Hsieh et al., 2008).
#pragma once

#include <array>

#include "models/classifier/ngrams.h"

namespace seqsmith {

class NgramSvm {
 public:
  // The tensors and the header of an NgramModel.
  struct Result {
    std::vector<Key> keys;
    std::vector<float> squares, weights, bias;
    float unknown_word, unknown_run;
  };
  // What is learnt is added to a parent's scores. Each label has its column there, or -1.
  struct Parent {
    std::shared_ptr<const NgramModel> model;
    std::vector<std::int32_t> columns;
  };

  NgramSvm(Index labels, Parent parent);

  // `truth` has a 1 or 0 for each label, and `weight` multiplies the example's loss.
  void add(std::span<const Token> text, const std::uint8_t* truth, float weight);
  // Follows the last `add`. Keeps the `most` commonest n-grams of those that `min_count` different texts
  // hold.
  void choose(Index most, Index min_count);
  // Goes on from the last solution. A higher `cost` fits the examples more closely.
  void solve(Threads threads, float cost, int passes);
  Result result() const;

  Index labels() const { return labels_; }
  bool has_chosen() const { return !blocks_.empty(); }

 private:
  // Labels are solved for in blocks, each of which is one cache line for an n-gram and one job for a thread.
  static constexpr std::size_t block_labels = 16;
  struct alignas(64) Line : std::array<float, block_labels> {};
  struct Block {
    std::vector<Line> weights, duals;  // for each column, and for each example
    Line bias{};
  };

  struct Term {
    Key key;
    Ngram::Kind kind;
    std::int32_t texts = 0, last_text = -1, column = -1;
    std::int32_t word = -1;
  };
  struct Word {
    std::string text;
    std::vector<std::int32_t> runs;  // terms
  };
  struct Entry {
    std::int32_t column;
    float value;
  };

  std::int32_t term_of(Key key, Ngram::Kind kind);
  float rarity(std::int32_t texts) const;
  float value_of(const Term& term) const;  // before the norm
  float square_of(const Term& term) const;
  void for_each_entry(std::size_t example, auto visit) const;
  void weigh_by_purity();
  void solve_block(std::size_t number, float cost, int first_pass, int passes);

  Index labels_;
  std::int32_t unknown_texts_ = 0;  // that an unknown n-gram is taken to have
  Parent parent_;
  KeyMap numbers_;
  StringMap distinct_texts_;
  std::vector<Term> terms_;
  std::vector<Word> words_;
  std::vector<std::int32_t> columns_;  // their terms
  std::vector<float> purities_;        // of the columns

  // An example lists its terms. Each of those stands for some entries: its own, and a word's runs.
  std::vector<std::int32_t> listed_, entry_starts_;
  std::vector<Entry> entries_;
  std::vector<std::size_t> starts_{0};
  std::vector<std::uint8_t> truths_;
  std::vector<float> offsets_, weights_, scales_, squares_;
  float scale_ = 1;  // which makes the mean square of the examples 1
  std::vector<Block> blocks_;
  int passes_ = 0;
};

}  // namespace seqsmith
