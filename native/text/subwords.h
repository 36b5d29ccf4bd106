// Byte-pair encoding by a SentencePiece model, of the one kind that training makes: it has byte fallback, and
// changes no text.
#pragma once

#include <array>

#include "text/string_map.h"

namespace seqsmith {

class Subwords {
 public:
  struct Piece {
    std::string symbol, spelling;  // they differ for a byte, whose symbol is such as <0xC3>
    float score;
  };

  // From the model's protocol buffer. Throws std::invalid_argument for any other kind.
  explicit Subwords(std::string_view model);

  const std::vector<Piece>& pieces() const { return pieces_; }
  // `text` has no surrogate.
  void encode(std::string_view text, std::vector<std::int32_t>& ids) const;

 private:
  struct Merger;

  void add_piece(std::string_view record);

  std::vector<Piece> pieces_;
  StringMap ids_;  // of the learnt pieces, by spelling
  std::array<std::int32_t, 256> byte_ids_{};
  bool spans_words_ = false;  // whether a piece has a space after another character
};

}  // namespace seqsmith
