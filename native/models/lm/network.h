// A recurrent language model for inference. It is immutable: callers own all state.
#pragma once

#include <optional>

#include "decode/guide.h"
#include "decode/sampling.h"
#include "layers/dense.h"
#include "models/lm/ngrams.h"

namespace seqsmith {

// Each field is the setting of the same name. With no embedding the input is one-hot.
struct LanguageShape {
  Cell cell;
  Index symbols, hidden, layers, embedding;
  bool tie;
  Index ngrams;

  Index recurrent_size() const { return layers * 2 * hidden; }
  Index state_size() const { return recurrent_size() + ngrams; }
};

// The texts being read or written. `previous` is each one's last symbol, which `states` has not yet seen.
struct Streams {
  std::span<std::int32_t> previous;  // updated
  Matrix<float> states;  // [streams, state_size], updated; null starts from zeros and keeps nothing
};

// One request's streams, to be written on. Each fills its row of `out`, or stops after writing `stop`.
struct Writing {
  Streams streams;
  Sampling sampling;
  const std::int64_t* numbers;  // which streams these are to the sampler
  Index position;               // and how far they have come
  std::int32_t stop;
  Matrix<std::int32_t> out;
  std::int64_t* lengths;     // gets how much of each row was written
  Matrix<float> table = {};  // unless null, gets a row of log-probabilities for each cell of `out`
  Guide* guide = nullptr;    // takes over the drawing, and the choice of when to stop
};

// What computes a language model's scores: the network below, or one on a GPU.
class LanguageEngine {
 public:
  LanguageEngine(const Kernels& kernels, const LanguageShape& shape) : kernels_(kernels), shape_(shape) {}
  virtual ~LanguageEngine() = default;

  const LanguageShape& shape() const { return shape_; }

  // Reads lengths[s] symbols of `ids` into each stream s, and writes their log-probabilities unless null.
  // `table`, unless null, gets a row for each position, with the log-probabilities of all symbols.
  virtual void read(Streams streams, std::span<const std::int64_t> lengths, const std::int32_t* ids,
                    float* log_probabilities, int threads, Matrix<float> table = {}) const = 0;

  // Reads like `read`, and writes the sum of the last layer's outputs to each stream's row of `sums`.
  virtual void pool(Streams streams, std::span<const std::int64_t> lengths, const std::int32_t* ids,
                    Matrix<float> sums, int threads) const = 0;

  // Advances the streams of all `writings` by `steps` symbols at most. This one reads them step by step.
  virtual void write(std::span<const Writing> writings, Index steps, int threads) const;

 protected:
  // Writes a stream's next symbol. Returns it, and whether it is the last of this call.
  std::pair<std::int32_t, bool> draw(const Writing& writing, Index stream, Index step, Index steps,
                                     float* logits) const;

  const Kernels& kernels_;
  LanguageShape shape_;
};

class LanguageNetwork : public LanguageEngine {
 public:
  LanguageNetwork(const LanguageShape& shape, const Tensors& tensors);

  Index stored_ngrams() const { return ngrams_ ? ngrams_->size() : 0; }

  void read(Streams streams, std::span<const std::int64_t> lengths, const std::int32_t* ids,
            float* log_probabilities, int threads, Matrix<float> table = {}) const override;
  void pool(Streams streams, std::span<const std::int64_t> lengths, const std::int32_t* ids,
            Matrix<float> sums, int threads) const override;
  // As one batch.
  void write(std::span<const Writing> writings, Index steps, int threads) const override;

 private:
  struct Layer {
    std::optional<Dense> input;  // none where `table_` already holds the input terms
    Dense recurrent;
  };

  void build_table(const Weights& input, const Weights& embedding);
  void read_ngrams(const Tensors& tensors);
  Matrix<float> advance(std::span<const std::int32_t> ids, Matrix<float> states, bool backwards) const;
  Matrix<float> logits(Matrix<float> top, Matrix<float> states, bool backwards) const;
  template <class Visit>
  void scan(Streams streams, std::span<const std::int64_t> lengths, const std::int32_t* ids, bool need_logits,
            int threads, Visit visit) const;
  template <class Row, class Next>
  void run(const std::vector<Row>& rows, Index steps, bool need_logits, int threads, Next next) const;

  Index weight_count_ = 0;
  Buffer table_memory_;
  Matrix<float> table_;  // a row for each symbol: its input term, or its embedding
  std::vector<Layer> layers_;
  std::vector<Dense> head_;
  std::optional<Ngrams> ngrams_;
  std::optional<Dense> gates_;
};

}  // namespace seqsmith
