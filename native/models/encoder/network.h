// The network of taggers, segmenters, classifiers and rankers: summed embeddings of each position's features,
// a bidirectional recurrent stack or convolutions, perhaps a pool, and a choice of linear heads.
#pragma once

#include <optional>

#include "layers/recurrent.h"
#include "text/features.h"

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
  static constexpr Index most_slots = Features::most_slots;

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
  // Sequences that share the work on their tokens: each distinct row of ids is a type.
  struct Text {
    Index number, start, length, first_type;  // `start` is among all positions; `first_type` in `types`
  };
  struct Batch {
    std::vector<Text> texts;
    std::vector<std::int32_t> types;  // of each position
    std::vector<std::int32_t> ids;    // [types, columns]
  };

  void read_convolutions(const Tensors& tensors);
  void embed(Matrix<const std::int32_t> ids, Matrix<float> out) const;
  Matrix<float> terms_of(Matrix<const std::int32_t> ids, Buffer& buffer) const;
  void pool(Matrix<const float> rows, bool first, float* out) const;
  // With a pool, `out` has a row for each text, before the head.
  void run(Batch& batch, Index columns, const Dense& head, Matrix<float> out) const;
  void run_recurrent(Batch& batch, Matrix<const float> terms, const Dense& head, Matrix<float> out) const;
  void run_long(Matrix<const std::int32_t> ids, const Dense& head, Matrix<float> out) const;
  // At positions `first` to `end` of a text, or of a stretch of it that has a margin around them.
  void convolve(Matrix<const float> terms, std::span<const std::int32_t> types, Index first, Index end,
                bool is_start, float* pooled) const;

  const Kernels& kernels_;
  EncoderShape shape_;
  Table embedding_;
  std::optional<Table> vectors_;
  Index inputs_, outputs_;
  Index term_count_;   // that a type has: what the first layer makes of it or, before int8 convolutions, its
                       // embedding
  Index margin_ = 0;   // the most positions that a window reaches to one side
  double operations_;  // for each position
  std::optional<BidirectionalStack> recurrent_;
  // In fp32, a convolution is the sum of its taps, each a layer over one position. Int8 rounds a window as a
  // whole.
  std::vector<Dense> taps_, convolutions_, heads_;
};

}  // namespace seqsmith
