// What lies between a sequence-to-sequence model's embeddings and its logits.
#pragma once

#include "decode/search.h"
#include "layers/attention.h"
#include "layers/dense.h"
#include "layers/sequences.h"

namespace seqsmith {

// Each field is the setting of the same name.
struct Architecture {
  std::optional<Cell> cell;  // none for a Transformer
  Index hidden, embedding, encoder_layers, layers, heads, feed_forward;
  bool input_feeding;
  Index image_height, channels;  // 0 for text
  Index members, ngrams;         // 0 unless it is a transducer
};

// The encoded sources of a group, as each row of a search attends to them.
class Memory {
 public:
  explicit Memory(Sequences sequences);

  const Sequences& sequences() const { return sequences_; }
  // Starts a step: see Scorer::advance.
  void assign_rows(Index step, const Symbols& parents);
  // The keys and values are `heads` × `size` columns of the sequences, from these offsets.
  void attend(const Kernels& kernels, Index row, const float* query, Index keys, Index values, Index heads,
              Index size, float* out);
  // The mean over all of this step's heads and layers.
  std::span<const float> attention(Index row) const;

 private:
  Sequences sequences_;
  std::vector<const float*> pointers_;
  Index longest_;
  Symbols sources_;  // of each row
  std::vector<float> sums_;
  mutable std::vector<float> mean_;
};

class Decoder {
 public:
  explicit Decoder(Sequences encoded) : memory_(std::move(encoded)) {}
  virtual ~Decoder() = default;

  // embedded [rows, embedding], which may be overwritten -> features [rows, embedding]
  virtual Matrix<float> advance(Index step, const Symbols& parents, Matrix<float> embedded) = 0;
  std::span<const float> attention(Index row) const { return memory_.attention(row); }

 protected:
  Memory memory_;
};

class Body {
 public:
  virtual ~Body() = default;
  // [positions, embedding] -> [positions, hidden]
  virtual Sequences encode(Sequences embedded) const = 0;
  virtual std::unique_ptr<Decoder> start(const Sequences& encoded) const = 0;
};

std::unique_ptr<Body> recurrent_body(const Architecture& architecture, const Tensors& tensors);
std::unique_ptr<Body> transformer_body(const Architecture& architecture, const Tensors& tensors);

}  // namespace seqsmith
