// Text to the ids of characters, bytes, words, spaced symbols or subwords, and back.
#pragma once

#include <span>

#include "io/fields.h"
#include "text/subwords.h"

namespace seqsmith {

using Symbols = std::vector<std::int32_t>;

enum class Unit { character, byte, word, symbols, subword };
Unit unit_in(Fields& stored);

// Pieces that add up to `text`. A word, or what stands between spaces, carries its leading space.
std::vector<std::string_view> split_pieces(Unit unit, std::string_view text);

// The distinct symbols that a vocabulary lacked, in order of appearance.
class Unseen {
 public:
  void add(std::string_view symbol);
  const std::vector<std::string>& symbols() const { return symbols_; }
  explicit operator bool() const { return !symbols_.empty(); }
  // "the model has never seen ..."
  std::string named() const;

 private:
  StringMap seen_;
  std::vector<std::string> symbols_;
};

class Vocabulary {
 public:
  static constexpr std::int32_t unknown = 0;

  // From its entry in a header. Throws Error if that is damaged.
  explicit Vocabulary(const Json& stored);

  Unit unit() const { return unit_; }
  std::string_view unit_name() const { return unit_name_.text(); }
  Index size() const { return std::ssize(symbols_); }
  // The text of each id; part of a character shows as <0xC3>.
  const std::vector<std::string>& symbols() const { return symbols_; }
  const std::vector<std::string>& spellings() const { return spellings_; }
  std::int32_t newline() const { return newline_; }  // -1 if it has none

  // Adds the ids of normalised text.
  void encode(std::string_view text, Symbols& ids, Unseen* unseen = nullptr) const;
  // The symbols of normalised text. Unseen ones keep their own text.
  std::vector<std::string> split(std::string_view text) const;
  // The ids' bytes, which may end inside a character.
  std::string spell(std::span<const std::int32_t> ids) const;
  std::string decode(std::span<const std::int32_t> ids) const;

 private:
  void read(Fields stored);
  void add(std::string_view symbol);

  Unit unit_;
  Json unit_name_;
  std::vector<std::string> symbols_, spellings_;
  std::int32_t newline_ = -1;
  Symbols by_code_;  // of characters and of bytes
  StringMap by_text_;
  std::optional<Subwords> subwords_;
};

}  // namespace seqsmith
