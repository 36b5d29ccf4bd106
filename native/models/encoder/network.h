// The network of taggers, segmenters, classifiers and rankers: summed embeddings of each position's features,
// a bidirectional recurrent stack or convolutions, perhaps a pool, and a choice of linear heads.
#pragma once

#include <optional>

#include "layers/recurrent.h"

namespace seqsmith {

enum class Pooling { none, max, average };

struct EncoderShape {
  std::optional<Cell> cell;  // none for convolutions
  Index embedding, hidden, layers;
  std::vector<Index> widths;  // of the convolutions, each with `hidden` filters
  Pooling pool;
  Index features, vectors, vector_width;  // the rows of the embedding, and of the pretrained vectors
  std::vector<std::string> heads;         // the prefixes of linear layers
  Index head_outputs;
};

class Encoder {
 public:
  Encoder(EncoderShape shape, const Tensors& tensors);
  Encoder(const Encoder&) = delete;

  const EncoderShape& shape() const { return shape_; }
  bool pools() const { return shape_.pool != Pooling::none; }
  const std::vector<Dense>& heads() const { return heads_; }

  // `ids` [positions, slots] are rows of the embedding; with vectors, the last is a row of those.
  // `out` has a row for each position or, with a pool, for each sequence.
  void encode(Threads threads, Matrix<const std::int32_t> ids, std::span<const std::int64_t> lengths,
              const Dense& head, Matrix<float> out) const;

 private:
  void embed(Matrix<const std::int32_t> ids, Matrix<float> out) const;
  void pool(Matrix<const float> rows, bool first, float* out) const;
  void run_recurrent(Matrix<const std::int32_t> ids, std::span<const std::int64_t> lengths, const Dense& head,
                     Matrix<float> out) const;
  void convolve(Matrix<const std::int32_t> ids, float* pooled) const;

  const Kernels& kernels_;
  EncoderShape shape_;
  Table embedding_;
  std::optional<Table> vectors_;
  Index inputs_, outputs_;
  double operations_;  // for each position
  std::optional<BidirectionalStack> recurrent_;
  std::vector<Dense> convolutions_, heads_;
};

}  // namespace seqsmith
