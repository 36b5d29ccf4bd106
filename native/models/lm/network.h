// A recurrent language model for inference. It is immutable: callers own all state.
#pragma once

#include <memory>
#include <optional>

#include "decode/guide.h"
#include "decode/sampling.h"
#include "layers/dense.h"
#include "models/lm/ngrams.h"

namespace seqsmith {

struct LayerWeights {
  Weights input, recurrent;
};

struct NgramWeights {
  std::shared_ptr<const Ngrams> table;
  Weights gates;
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

class LanguageNetwork {
 public:
  // With no embedding the input is one-hot. `head` leads from the last layer to the logits.
  // Throws std::invalid_argument unless the shapes fit together.
  LanguageNetwork(const Kernels& kernels, Cell cell, std::optional<Matrix<const float>> embedding,
                  const std::vector<LayerWeights>& layers, const std::vector<Weights>& head,
                  const NgramWeights& ngrams = {});

  Index symbols() const { return head_.back().outputs(); }
  Index hidden() const { return hidden_; }
  Index state_size() const { return recurrent_size() + (ngrams_ ? ngrams_->orders() : 0); }

  // Reads lengths[s] symbols of `ids` into each stream s, and writes their log-probabilities unless null.
  // `table`, unless null, gets a row for each position, with the log-probabilities of all symbols.
  void read(Streams streams, std::span<const std::int64_t> lengths, const std::int32_t* ids,
            float* log_probabilities, int threads, Matrix<float> table = {}) const;

  // Reads like `read`, and writes the sum of the last layer's outputs to each stream's row of `sums`.
  void pool(Streams streams, std::span<const std::int64_t> lengths, const std::int32_t* ids,
            Matrix<float> sums, int threads) const;

  // Advances the streams of all `writings` as one batch, by `steps` symbols at most.
  void write(std::span<const Writing> writings, Index steps, int threads) const;

 private:
  struct Layer {
    std::optional<Dense> input;  // none where `table_` already holds the input terms
    Dense recurrent;
  };

  Index recurrent_size() const { return Index(layers_.size()) * 2 * hidden_; }
  void build_table(const Weights& input, std::optional<Matrix<const float>> embedding);
  Matrix<float> advance(std::span<const std::int32_t> ids, Matrix<float> states, bool backwards) const;
  Matrix<float> logits(Matrix<float> top, Matrix<float> states, bool backwards) const;
  template <class Visit>
  void scan(Streams streams, std::span<const std::int64_t> lengths, const std::int32_t* ids, bool need_logits,
            int threads, Visit visit) const;
  template <class Row, class Next>
  void run(const std::vector<Row>& rows, Index steps, bool need_logits, int threads, Next next) const;

  const Kernels& kernels_;
  Cell cell_;
  Index hidden_, weight_count_ = 0;
  Buffer table_memory_;
  Matrix<float> table_;  // a row for each symbol: its input term, or its embedding
  std::vector<Layer> layers_;
  std::vector<Dense> head_;
  std::shared_ptr<const Ngrams> ngrams_;
  std::optional<Dense> gates_;
};

}  // namespace seqsmith
