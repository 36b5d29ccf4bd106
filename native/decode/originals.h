// A corpus with its suffix array, to tell what is copied from it. It is immutable.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "kernels/kernels.h"

namespace seqsmith {

class Originals {
 public:
  // The places where some text occurs, as a range of the suffix array.
  struct Match {
    std::uint32_t begin = 0, end = 0;
    std::uint32_t bytes = 0, characters = 0;  // of that text; only whole characters count
    bool operator==(const Match&) const = default;
  };
  // The ends of a text that occur in the corpus, longest first.
  using Spans = std::vector<Match>;

  // `text` is UTF-8, with a newline before and after each item. Throws std::length_error from 4 GB on.
  explicit Originals(std::string text);

  // The match of the empty text.
  Match everywhere() const { return {0, std::uint32_t(text_.size())}; }
  // Extends `match` for as long as `text` occurs after it, and returns how many bytes were left over.
  std::size_t extend(Match& match, std::string_view text) const;
  // Whether the first `bytes` of a match that starts with a newline are a whole item.
  bool is_item(Match match, std::size_t bytes) const;
  bool has_item(std::string_view item) const;

  void follow(Spans& spans, std::string_view text) const;
  // Whether adding `text` would make a copy of more than `limit` characters.
  bool would_copy(const Spans& spans, std::string_view text, std::size_t limit) const;
  // How many of the characters of `text` lie in such a copy.
  Index count_copied(std::string_view text, std::size_t limit) const;

 private:
  bool extend(Match& match, char byte) const;

  std::string text_;
  std::vector<std::uint32_t> suffixes_;
  std::uint32_t starts_[257] = {};  // of the suffixes with each first byte
};

// Training drops the white space after an item, so a line that has some is listed again without it.
std::string with_trimmed_items(std::string text);

}  // namespace seqsmith
