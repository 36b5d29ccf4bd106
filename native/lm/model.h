// A recurrent language model for inference. It is immutable: callers own all state.
#pragma once

#include <memory>
#include <optional>

#include "dense.h"
#include "guidance/guide.h"
#include "lm/ngrams.h"
#include "recurrent.h"
#include "sampling.h"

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

class LanguageModel {
 public:
  // With no embedding the input is one-hot. `head` leads from the last layer to the logits.
  // Throws std::invalid_argument unless the shapes fit together.
  LanguageModel(const Kernels& kernels, Cell cell, std::optional<Matrix<const float>> embedding,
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

  // Fills each stream's row of `out`, or stops after writing `stop`. `numbers` and `position` tell the
  // sampler which streams these are and how far they have come. `table` has a row for each cell of `out`.
  // A `guide` takes over the drawing, and the choice of when to stop.
  void write(Streams streams, const Sampling& sampling, const std::int64_t* numbers, Index position,
             std::int32_t stop, Matrix<std::int32_t> out, std::int64_t* lengths, int threads,
             Matrix<float> table = {}, Guide* guide = nullptr) const;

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
  template <class IsEmpty, class Next>
  void run(Streams streams, Index steps, bool need_logits, int threads, IsEmpty is_empty, Next next) const;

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
