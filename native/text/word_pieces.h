// BERT's tokenizer, and the windows in which an encoder reads its pieces. See docs/formats.md.
#pragma once

#include "io/fields.h"
#include "text/tokens.h"

namespace seqsmith {

class WordPieces {
 public:
  static constexpr Index most_in_token = 6;  // only the first is tagged, and links have dozens

  // Each begins and ends with a special piece. They lie end to end.
  struct Windows {
    std::vector<std::int32_t> ids;
    std::vector<std::int64_t> lengths;
    // Of texts: each window's text. Of tokens: each token's first piece, as a place in `ids`.
    std::vector<std::int64_t> places;
  };

  // From the header's `pretrained.tokenizer`.
  explicit WordPieces(Fields stored);

  Index size() const { return size_; }
  Index window() const { return window_; }

  // A long text is cut into even parts.
  Windows of_texts(std::span<const std::string_view> texts) const;
  // The windows of a long sentence overlap, so that each token has context on both sides.
  Windows of_tokens(const Tokens& tokens) const;

 private:
  void add_text(std::string_view text, std::vector<std::int32_t>& ids) const;
  void add_word(std::string_view word, std::vector<std::int32_t>& ids) const;
  void add_window(std::span<const std::int32_t> ids, Windows& windows) const;

  Index size_, window_;
  bool lowercases_, strips_accents_, splits_chinese_;
  std::int32_t unknown_, start_, end_;
  StringMap heads_, tails_;  // the pieces that begin a word, and those that go on with one
  std::size_t longest_ = 0;  // in bytes
};

}  // namespace seqsmith
