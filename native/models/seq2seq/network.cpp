#include "models/seq2seq/network.h"

#include <algorithm>
#include <cmath>

namespace seqsmith {

// Embeddings are stored at the scale that suits an output layer.
Embedding::Embedding(const Tensors& tensors, const std::string& name, Index symbols,
                     const std::string& prefix, Index conditions, Index width)
    : symbols_(tensors.matrix(name, symbols, width), std::sqrt(float(width))) {
  if (conditions)
    conditions_.emplace(tensors.matrix(prefix + "conditions.weight", conditions, width),
                        std::sqrt(float(width)));
}

void Embedding::write(std::int32_t symbol, const Symbols& condition, float* out) const {
  std::copy_n(symbols_[symbol], width(), out);
  for (const std::int32_t id : condition)
    std::transform(out, out + width(), (*conditions_)[id], out, std::plus{});
}

Sequences Embedding::embed(const Sources& sources, std::span<const Index> group) const {
  Sequences embedded;
  for (const Index source : group) embedded.starts.push_back(embedded.starts.back() + sources.length(source));
  embedded.allocate(width());
  for (Index row = 0; const Index source : group) {
    for (const std::int32_t id : sources.symbols(source))
      write(id, sources.condition(source), embedded.rows[row++]);
  }
  return embedded;
}

std::unique_ptr<Reading> NativeEngine::read(const Sources& sources) const {
  struct Own : Reading {
    Own(const NativeEngine& reader, const Sources& all) : network(reader), given(all) {}
    Index sources() const override { return given.count(); }
    std::unique_ptr<Scorer> open(std::span<const Index> group) const override {
      return network.open(given, group);
    }
    const NativeEngine& network;
    const Sources& given;
  };
  return std::make_unique<Own>(*this, sources);
}

class Seq2SeqNetwork::OpenGroup : public Scorer {
 public:
  OpenGroup(const Seq2SeqNetwork& model, std::unique_ptr<Decoder> decoder)
      : model_(model), decoder_(std::move(decoder)) {}

  Matrix<float> advance(Index step, const Symbols& parents, const Symbols& symbols) override {
    const Matrix<float> embedded = scratch_matrix(embedded_, Index(symbols.size()), model_.shape_.embedding);
    for (Index row = 0; row < embedded.rows; ++row)
      model_.target_.write(symbols[std::size_t(row)], {}, embedded[row]);
    return model_.output_.apply(decoder_->advance(step, parents, embedded), logits_, step % 2);
  }

  std::span<const float> attention(Index row) const override { return decoder_->attention(row); }

 private:
  const Seq2SeqNetwork& model_;
  std::unique_ptr<Decoder> decoder_;
  Buffer embedded_, logits_;
};

Seq2SeqNetwork::Seq2SeqNetwork(const Architecture& a, const Tensors& tensors, Index source_symbols,
                               Index conditions, Index target_symbols)
    : shape_(a),
      target_(tensors, "target.weight", target_symbols, "", 0, a.embedding),
      output_(tensors.dense("target.", target_symbols, a.embedding)),
      body_(a.cell ? recurrent_body(a, tensors) : transformer_body(a, tensors)) {
  if (a.image_height) {
    images_.emplace(a, tensors);
  } else {
    source_.emplace(tensors, "source.weight", source_symbols, "", conditions, a.embedding);
  }
}

Sequences Seq2SeqNetwork::embed_images(const Sources& sources, std::span<const Index> group) const {
  const Index bands = images_->bands(), height = shape_.image_height;
  Sequences embedded;
  for (const Index source : group) {
    for (Index band = 0; band < bands; ++band)
      embedded.starts.push_back(embedded.starts.back() +
                                sources.length(source) / ImageEncoder::position_width);
  }
  embedded.allocate(shape_.embedding);
  for (Index row = 0; const Index source : group) {
    const Index length = sources.length(source);
    const Matrix<float> own = embedded.rows.row_range(row, bands * length / ImageEncoder::position_width);
    images_->embed(
        {&sources.pixels[std::size_t(sources.starts[std::size_t(source)] * height)], length, height, height},
        own);
    row += own.rows;
  }
  return embedded;
}

std::unique_ptr<Scorer> Seq2SeqNetwork::open(const Sources& sources, std::span<const Index> group) const {
  Sequences encoded = body_->encode(images_ ? embed_images(sources, group) : source_->embed(sources, group));
  // The encoder reads each band of an image alone; the decoder attends to them all.
  const std::size_t bands = std::size_t(encoded.count()) / group.size();
  for (std::size_t place = 0; place <= group.size(); ++place)
    encoded.starts[place] = encoded.starts[place * bands];
  encoded.starts.resize(group.size() + 1);
  return std::make_unique<OpenGroup>(*this, body_->start(encoded));
}

}  // namespace seqsmith
