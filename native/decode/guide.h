// Draws the symbols of one request's texts under its constraints and its penalty, from any source of scores.
#pragma once

#include <optional>

#include "decode/constraints.h"
#include "decode/repetition.h"
#include "decode/sampling.h"

namespace seqsmith {

// `length`: no symbol fits in the room that is left. `blocked`: each one that fits would make a copy.
enum class Ending { none, stop, length, blocked };

// A text can always be ended validly: no symbol is taken unless a way on from it is known. Threads may draw
// for different streams at once.
class Guide {
 public:
  static constexpr std::int32_t nothing = -1;

  // `end` is the symbol that ends an item, or -1. No text has more than `length` symbols.
  Guide(std::optional<Constraints> constraints, Repetition repetition, Index symbols, std::int32_t end,
        Index length);

  Index symbols() const { return symbols_; }
  // Whether a valid text was found. Without one, nothing may be drawn.
  bool is_satisfiable() const { return satisfiable_; }

  // Forgets all streams, and starts those numbered from `first`.
  void start(Index first, Index count);
  bool is_running(Index number) const;

  // The stream's next symbol, or `nothing` if it has to end here. `logits` is overwritten.
  std::int32_t draw(const Kernels& kernels, const Sampling& sampling, std::span<float> logits, Index number);
  Ending ending(Index number) const { return streams_.at(std::size_t(number - first_)).ending; }
  // How many of the stream's last bytes are, or may yet become, a stop string.
  Index held(Index number) const;

 private:
  struct Stream {
    Repetition repetition;
    Constraints::Cursor cursor = {};
    Constraints::Plan plan = {};
    Index position = 0, credit = 0;
    Ending ending = Ending::none;
  };

  Ending mask(const Stream& stream, std::span<float> logits) const;
  std::int32_t draw_novel(const Kernels& kernels, const Sampling& sampling, std::span<float> logits,
                          Index number, Stream& stream) const;

  std::optional<Constraints> constraints_;
  Index symbols_, length_, first_ = 0;
  std::int32_t end_;
  bool satisfiable_ = true;
  Stream fresh_;
  std::vector<Stream> streams_;
};

}  // namespace seqsmith
