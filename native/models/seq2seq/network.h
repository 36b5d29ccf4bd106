// A sequence-to-sequence model for inference. It is immutable: each search owns its state.
#pragma once

#include "models/seq2seq/convolutions.h"

namespace seqsmith {

// Sources end to end: symbols, or the columns of images. None is empty.
struct Sources {
  Symbols ids;
  std::vector<std::uint8_t> pixels;  // [columns, height]
  std::vector<Index> starts{0};

  Index count() const { return Index(starts.size()) - 1; }
  Index length(Index source) const { return starts[std::size_t(source) + 1] - starts[std::size_t(source)]; }
};

// What computes a search's scores: the network below, or one on a GPU.
class Seq2SeqEngine {
 public:
  virtual ~Seq2SeqEngine() = default;
  // `sources` must outlive the result.
  virtual std::unique_ptr<Reading> read(const Sources& sources) const = 0;
};

class Seq2SeqNetwork : public Seq2SeqEngine {
 public:
  Seq2SeqNetwork(const Architecture& architecture, const Tensors& tensors, Index source_symbols,
                 Index target_symbols);

  std::unique_ptr<Reading> read(const Sources& sources) const override;

 private:
  class OpenGroup;

  std::unique_ptr<Scorer> open(const Sources& sources, std::span<const Index> group) const;
  Sequences embed(const Sources& sources, std::span<const Index> group) const;

  Architecture shape_;
  std::optional<Table> source_table_;
  std::optional<ImageEncoder> images_;
  Table target_table_;
  Dense output_;
  std::unique_ptr<Body> body_;
};

}  // namespace seqsmith
