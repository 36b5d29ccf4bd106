// BERT's network: embeddings of pieces and positions, then layers of self-attention that normalise last.
#pragma once

#include "io/fields.h"
#include "layers/dense.h"

namespace seqsmith {

class Bert {
 public:
  // Reads its sizes from the header's `pretrained`.
  Bert(Fields& stored, const Tensors& tensors, Index pieces, Index window);

  Index hidden() const { return hidden_; }
  // The windows lie end to end, and `out` has a row for each piece. No row depends on another window.
  void run(Threads threads, std::span<const std::int32_t> ids, std::span<const std::int64_t> lengths,
           Matrix<float> out) const;

 private:
  struct Norm {
    std::vector<float> gain, bias;
  };
  struct Layer {
    Dense inputs, output;  // the first gives queries, keys and values
    Norm attention_norm;
    Dense expand, contract;
    Norm norm;
  };

  Norm norm_in(const Tensors& tensors, const std::string& prefix) const;
  void normalise(const Norm& norm, Matrix<float> states) const;
  void embed(std::int32_t id, Index position, float* out) const;
  // Of one window, whose `terms` are its queries, keys and values.
  void attend_within(Matrix<const float> terms, Matrix<float> out) const;
  void run_group(const std::int32_t* ids, std::span<const std::int64_t> lengths, Matrix<float> out) const;

  const Kernels& kernels_;
  Index hidden_, heads_, feedforward_;
  float epsilon_;
  // The embeddings are half of a model or more, so they stay in int8 if the file has them so.
  std::vector<float> pieces_, scales_;
  std::vector<std::int8_t> quantised_pieces_;
  Table positions_;
  Norm norm_;
  std::vector<Layer> layers_;
};

}  // namespace seqsmith
