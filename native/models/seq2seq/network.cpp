#include "models/seq2seq/network.h"

#include <algorithm>
#include <cmath>

namespace seqsmith {
namespace {

// Embeddings are stored at the scale that suits the output layer.
Table embedding(const Tensors& tensors, const std::string& name, Index symbols, Index width) {
  return {tensors.matrix(name, symbols, width), std::sqrt(float(width))};
}

}  // namespace

class Seq2SeqNetwork::OpenGroup : public Scorer {
 public:
  OpenGroup(const Seq2SeqNetwork& model, std::unique_ptr<Decoder> decoder)
      : model_(model), decoder_(std::move(decoder)) {}

  Matrix<float> advance(Index step, const Symbols& parents, const Symbols& symbols) override {
    const Matrix<float> embedded = scratch_matrix(embedded_, Index(symbols.size()), model_.shape_.embedding);
    for (Index row = 0; row < embedded.rows; ++row)
      std::copy_n(model_.target_table_[symbols[std::size_t(row)]], embedded.columns, embedded[row]);
    return model_.output_.apply(decoder_->advance(step, parents, embedded), logits_, step % 2);
  }

  std::span<const float> attention(Index row) const override { return decoder_->attention(row); }

 private:
  const Seq2SeqNetwork& model_;
  std::unique_ptr<Decoder> decoder_;
  Buffer embedded_, logits_;
};

Seq2SeqNetwork::Seq2SeqNetwork(const Architecture& a, const Tensors& tensors, Index source_symbols,
                               Index target_symbols)
    : shape_(a),
      target_table_(embedding(tensors, "target.weight", target_symbols, a.embedding)),
      output_(tensors.dense("target.", target_symbols, a.embedding)),
      body_(a.cell ? recurrent_body(a, tensors) : transformer_body(a, tensors)) {
  if (a.image_height) {
    images_.emplace(a, tensors);
  } else {
    source_table_ = embedding(tensors, "source.weight", source_symbols, a.embedding);
  }
}

Sequences Seq2SeqNetwork::embed(const Sources& sources, std::span<const Index> group) const {
  auto start = [&](Index source) { return sources.starts[std::size_t(source)]; };
  const Index bands = images_ ? images_->bands() : 1, shrink = images_ ? ImageEncoder::position_width : 1;
  Sequences embedded;
  for (const Index source : group) {
    for (Index band = 0; band < bands; ++band)
      embedded.starts.push_back(embedded.starts.back() + (start(source + 1) - start(source)) / shrink);
  }
  embedded.allocate(shape_.embedding);
  Index row = 0;
  for (const Index source : group) {
    const Index length = start(source + 1) - start(source);
    const Matrix<float> own = embedded.rows.row_range(row, bands * length / shrink);
    row += own.rows;
    if (images_) {
      images_->embed({&sources.pixels[std::size_t(start(source) * shape_.image_height)], length,
                      shape_.image_height, shape_.image_height},
                     own);
      continue;
    }
    for (Index i = 0; i < length; ++i)
      std::copy_n((*source_table_)[sources.ids[std::size_t(start(source) + i)]], own.columns, own[i]);
  }
  return embedded;
}

std::unique_ptr<Reading> Seq2SeqNetwork::read(const Sources& sources) const {
  struct Own : Reading {
    Own(const Seq2SeqNetwork& reader, const Sources& all) : network(reader), given(all) {}
    Index sources() const override { return given.count(); }
    std::unique_ptr<Scorer> open(std::span<const Index> group) const override {
      return network.open(given, group);
    }
    const Seq2SeqNetwork& network;
    const Sources& given;
  };
  return std::make_unique<Own>(*this, sources);
}

std::unique_ptr<Scorer> Seq2SeqNetwork::open(const Sources& sources, std::span<const Index> group) const {
  Sequences encoded = body_->encode(embed(sources, group));
  // The encoder reads each band of an image alone; the decoder attends to them all.
  const std::size_t bands = std::size_t(encoded.count()) / group.size();
  for (std::size_t place = 0; place <= group.size(); ++place)
    encoded.starts[place] = encoded.starts[place * bands];
  encoded.starts.resize(group.size() + 1);
  return std::make_unique<OpenGroup>(*this, body_->start(encoded));
}

}  // namespace seqsmith
