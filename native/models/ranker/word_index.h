// Finds texts by the cosine of TF-IDF vectors over their words and those words' character n-grams.
#pragma once

#include "text/ngrams.h"

namespace seqsmith {

// A text's vector is the sum of its words', so a query is compared once with each word, and not with each
// text.
class WordIndex {
 public:
  struct Query {
    std::vector<float> affinities;      // with each word
    std::vector<std::int32_t> related;  // the words for which that is above 0
  };

  // The texts before `second_field` have their own usual length, and so have the rest. `poll` is called
  // often.
  WordIndex(std::shared_ptr<const TextTokenizer> tokenizer, std::span<const std::string_view> texts,
            std::size_t second_field, const std::function<void()>& poll);

  std::size_t size() const { return text_words_.starts.size() - 1; }
  void read(std::string_view text, Query& query) const;
  float similarity(const Query& query, std::size_t text) const;
  // Of all texts, by the words that matter most, in bounded time.
  void estimate(Query& query, std::vector<float>& similarities) const;

 private:
  struct Entry {
    std::int32_t number;
    float value;
  };
  // A sparse matrix, by rows.
  struct Lists {
    std::vector<std::size_t> starts{0};
    std::vector<Entry> entries;

    std::span<const Entry> operator[](std::integral auto row) const {
      return {entries.data() + starts[std::size_t(row)], entries.data() + starts[std::size_t(row) + 1]};
    }
    void end_row() { starts.push_back(entries.size()); }
    Lists transposed(std::size_t columns) const;
  };

  void for_each_word(std::string_view text, auto visit) const;
  float rarity(double texts) const;

  std::shared_ptr<const TextTokenizer> tokenizer_;
  KeyMap words_, runs_;
  std::vector<float> word_rarities_, run_rarities_;
  Lists text_words_, word_texts_, run_words_;
};

// The places of the `count` highest scores, in no order. Among equals, the earliest stay.
std::vector<std::int32_t> highest(std::span<const float> scores, std::size_t count);

}  // namespace seqsmith
