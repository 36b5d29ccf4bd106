// A sequence-to-sequence model for inference. It is immutable: each search owns its state.
#pragma once

#include "models/seq2seq/convolutions.h"

namespace seqsmith {

// Sources end to end: symbols, or the columns of images. None is empty.
struct Sources {
  Symbols ids;
  std::vector<std::uint8_t> pixels;  // [columns, height]
  std::vector<Index> starts{0};
  std::vector<Symbols> conditions;

  Index count() const { return Index(starts.size()) - 1; }
  Index length(Index source) const { return starts[std::size_t(source) + 1] - starts[std::size_t(source)]; }
  std::span<const std::int32_t> symbols(Index source) const {
    return {ids.data() + starts[std::size_t(source)], std::size_t(length(source))};
  }
  const Symbols& condition(Index source) const { return conditions[std::size_t(source)]; }
};

// What computes a search's scores: a network here, or one on a GPU.
class Seq2SeqEngine {
 public:
  virtual ~Seq2SeqEngine() = default;
  // `sources` must outlive the result.
  virtual std::unique_ptr<Reading> read(const Sources& sources) const = 0;
};

class NativeEngine : public Seq2SeqEngine {
 public:
  std::unique_ptr<Reading> read(const Sources& sources) const final;
  virtual std::unique_ptr<Scorer> open(const Sources& sources, std::span<const Index> group) const = 0;
};

// A symbol's row of `name`, and those of its condition in `prefix` + "conditions.weight".
class Embedding {
 public:
  Embedding(const Tensors& tensors, const std::string& name, Index symbols, const std::string& prefix,
            Index conditions, Index width);

  Index width() const { return symbols_.columns(); }
  void write(std::int32_t symbol, const Symbols& condition, float* out) const;
  Sequences embed(const Sources& sources, std::span<const Index> group) const;

 private:
  Table symbols_;
  std::optional<Table> conditions_;
};

// An encoder, and a decoder that attends to it.
class Seq2SeqNetwork : public NativeEngine {
 public:
  Seq2SeqNetwork(const Architecture& architecture, const Tensors& tensors, Index source_symbols,
                 Index conditions, Index target_symbols);

  std::unique_ptr<Scorer> open(const Sources& sources, std::span<const Index> group) const override;

 private:
  class OpenGroup;

  Sequences embed_images(const Sources& sources, std::span<const Index> group) const;

  Architecture shape_;
  std::optional<Embedding> source_;
  std::optional<ImageEncoder> images_;
  Embedding target_;
  Dense output_;
  std::unique_ptr<Body> body_;
};

}  // namespace seqsmith
