// A sequence-to-sequence model for inference. It is immutable: each search owns its state.
#pragma once

#include "models/seq2seq/convolutions.h"

namespace seqsmith {

// Sources end to end: symbols, or the columns of images. None is empty.
struct Sources {
  const std::int32_t* ids;
  Matrix<const std::uint8_t> pixels;
  std::vector<Index> starts;
};

class Seq2SeqNetwork {
 public:
  // Throws std::invalid_argument unless the architecture and the tensors fit together.
  Seq2SeqNetwork(const Architecture& architecture, const Tensors& tensors, Index source_symbols,
                 Index target_symbols);

  const Architecture& architecture() const { return shape_; }
  Index source_symbols() const { return source_table_ ? source_table_->rows() : 0; }
  Index target_symbols() const { return output_.outputs(); }
  std::unique_ptr<Scorer> open(const Sources& sources, std::span<const Index> group) const;

 private:
  class OpenGroup;

  Sequences embed(const Sources& sources, std::span<const Index> group) const;

  Architecture shape_;
  std::optional<Table> source_table_;
  std::optional<ImageEncoder> images_;
  Table target_table_;
  Dense output_;
  std::unique_ptr<Body> body_;
};

}  // namespace seqsmith
