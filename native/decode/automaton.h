// The texts that a pattern and stop strings allow, in the symbols of one vocabulary. It is immutable.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "kernels/kernels.h"

namespace seqsmith {

// A deterministic automaton over bytes, which starts in state 0.
struct Pattern {
  std::vector<std::int32_t> classes;    // [256]: each byte's column of `next`
  std::vector<std::int32_t> next;       // [states, columns]; -1 where no match is left
  std::vector<std::uint8_t> accepting;  // [states]

  static Pattern anything() { return {std::vector<std::int32_t>(256), {0}, {1}}; }
};

// Accepts a match of the pattern that holds no stop string, alone or with a stop string after it.
// The stop string itself need not fit the pattern.
class Automaton {
 public:
  static constexpr std::int32_t dead = -1, stopped = -2, unreachable = INT32_MAX;

  struct Place {
    std::int32_t state = 0;
    std::int32_t cut = 0;  // once stopped: the bytes from the stop string's start to the symbol's end
  };

  // A symbol with an empty spelling is never allowed. Throws std::length_error, after a bounded amount of
  // work, if the automaton is too large.
  Automaton(std::vector<std::string> spellings, const Pattern& pattern,
            const std::vector<std::string>& stops);

  Index symbols() const { return Index(spellings_.size()); }
  std::string_view spelling(Index symbol) const { return spellings_[std::size_t(symbol)]; }
  bool has_pattern() const { return has_pattern_; }
  std::size_t bytes() const;

  Place after(std::int32_t state, Index symbol) const;
  // The fewest symbols after which the text may end.
  std::int32_t distance(std::int32_t state) const;
  // A symbol that lessens a distance above 0.
  std::int32_t way_out(std::int32_t state) const { return states_[std::size_t(state)].way_out; }
  // Whether no symbol can follow, however many are left.
  bool is_closed(std::int32_t state) const { return state < 0 || states_[std::size_t(state)].closed; }
  // How many of the last bytes are, or may yet become, a stop string.
  std::int32_t held(Place place) const {
    return place.state < 0 ? place.cut : states_[std::size_t(place.state)].held;
  }

  // Sets to -infinity the score of each symbol after which the text cannot end within `remaining` more.
  void mask(std::int32_t state, Index remaining, std::span<float> scores) const;

 private:
  struct State {
    std::int32_t held, distance, way_out = 0;
    bool closed = true;
  };

  void combine(const Pattern& pattern, const std::vector<std::string>& stops);
  void group_symbols();
  void measure_distances();

  std::vector<std::string> spellings_;
  bool has_pattern_;
  std::uint8_t classes_[256];
  std::size_t columns_ = 0;
  std::vector<std::int32_t> next_;  // [states, columns]: a state, `dead`, or `dead` - a stop string's length
  std::vector<State> states_;
  // Symbols whose bytes are of the same classes go the same way, so one of each group stands for all.
  std::vector<std::int32_t> group_of_, delegates_;
};

}  // namespace seqsmith
