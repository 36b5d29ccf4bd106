// Cuts raw text into words and sentences, as a tagger's training data was cut. See docs/formats.md.
#pragma once

#include "text/features.h"

namespace seqsmith {

// Where the data has no say. A join is a mark between the classes of its neighbours, or a mark twice.
inline constexpr std::string_view usual_joins[] = {"0.0", "0,0", "0:0", "a'a", "1'a", "a'1", "1'1",
                                                   "a-a", "1-a", " @a", " #a", "..",  "--"};

// Which marks stay with their neighbours is learnt from the data as `joins`. Its vocabulary adds the
// exceptions: abbreviations, clitics, and the words of scripts without spaces.
class WordTokenizer {
 public:
  // From the header's `tokenizer`, which may be null. `features` must outlive it.
  WordTokenizer(const Json& stored, const Features& features);

  // Adds views of `text`.
  void split(std::string_view text, std::vector<Token>& tokens) const;

 private:
  using Pieces = std::span<const Token>;

  std::int32_t rank(std::string_view word) const;
  bool is_joined(Pieces atoms, std::size_t mark, bool to_left) const;
  void apply_joins(Pieces atoms, std::vector<Token>& out) const;
  std::size_t known_pieces(Pieces pieces) const;
  void segment(Pieces clusters, std::vector<Token>& out) const;

  const Features& features_;
  bool at_spaces_, keeps_links_;
  StringMap joins_;
};

// The name of what a mark's neighbour is, in a join: a word, one letter, or a number.
char neighbour_class(std::string_view word, bool is_before);
// A web or mail address, without the marks around it.
bool is_link(std::string_view text);

// The lengths of the sentences that the tokens, which are views of one text, make.
std::vector<std::int64_t> sentence_lengths(std::span<const Token> tokens);

}  // namespace seqsmith
