// A pretrained encoder, from text to vectors.
#pragma once

#include "models/encoder/bert.h"
#include "text/word_pieces.h"

namespace seqsmith {

class Pretrained {
 public:
  // Takes the place of `Bert::run`, unless it is empty.
  using Engine = std::function<void(std::span<const std::int32_t> ids, std::span<const std::int64_t> lengths,
                                    Matrix<float> out)>;

  // From the header's `pretrained`.
  Pretrained(Fields stored, const Tensors& tensors);

  Index hidden() const { return network_.hidden(); }
  const Json& origin() const { return origin_; }  // its name, revision and licence

  // Adds a vector of length 1 to each text's row of `out`, which has zeros.
  void embed(std::span<const std::string_view> texts, int threads, const Engine& engine,
             Matrix<float> out) const;
  // Writes what `head` makes of each token's first piece.
  void encode(const Tokens& tokens, const Dense& head, int threads, const Engine& engine,
              Matrix<float> out) const;

 private:
  // Calls visit(first window, end window, first piece, states) for a few windows at a time.
  void for_states(const WordPieces::Windows& windows, int threads, const Engine& engine, auto visit) const;

  const Kernels& kernels_;
  WordPieces pieces_;
  Bert network_;
  bool pools_first_;  // each window's first piece alone, rather than all
  Json origin_;
};

}  // namespace seqsmith
