// Cuts text into the tokens that an encoder reads, and finds listed phrases among them.
#pragma once

#include <deque>
#include <functional>
#include <span>

#include "io/json.h"
#include "text/string_map.h"

namespace seqsmith {

struct Token {
  std::string_view text;
  bool is_spaced = false;  // a character that white space parts from the one before
};

// Each of these adds to `tokens`, which are views of `text`.
void split_at_spaces(std::string_view text, std::vector<Token>& tokens);
// What a reader sees as single characters: a letter with its marks, a flag, a joined emoji.
void split_clusters(std::string_view word, std::vector<Token>& tokens);
// The clusters that are not white space.
void split_characters(std::string_view text, std::vector<Token>& tokens);
// Words and punctuation marks. In scripts that are written without spaces, each cluster is a word.
void split_words(std::string_view text, std::vector<Token>& tokens);

std::size_t count_clusters(std::string_view word);
// Training writes a spaced character with a leading space.
Token as_character(std::string_view written);

// Several texts' tokens, end to end.
struct Tokens {
  std::vector<Token> all;
  std::vector<std::int64_t> lengths;
  std::deque<std::string> rewritten;  // what tokens are views of, where that is not the text as given
  std::size_t ended = 0;

  void end_text() { lengths.push_back(std::int64_t(all.size() - std::exchange(ended, all.size()))); }

  // Calls visit(number, first, tokens) for each text. `first` is its first token's place in `all`.
  void for_each_text(auto visit) const {
    for (std::size_t number = 0, first = 0; number < lengths.size(); first += std::size_t(lengths[number++]))
      visit(number, first, std::span(all).subspan(first, std::size_t(lengths[number])));
  }
};

// Runs of tokens to look for, in any letter case.
class Phrases {
 public:
  void add(std::span<const Token> phrase);
  bool is_empty() const { return nodes_.size() == 0; }

  // The starts and ends of the leftmost, and there the longest, that begin and end where `may_cut` allows.
  // Only a phrase's first token may be spaced.
  std::vector<std::pair<std::size_t, std::size_t>> find(
      std::span<const Token> tokens, const std::function<bool(std::size_t)>& may_cut) const;

 private:
  StringMap nodes_;  // of a trie, by their parent's number and their form
  std::vector<bool> ends_{false};
};

// Cuts a whole text into words or characters, and leaves out the stop words.
class TextTokenizer {
 public:
  TextTokenizer(bool by_word, const Json::Array& stop_words);
  void add(std::string_view text, Tokens& tokens) const;

 private:
  bool by_word_;
  Phrases stop_words_;
};

}  // namespace seqsmith
