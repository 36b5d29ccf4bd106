// The actions of an edit transducer, which moves through its source from left to right.
#pragma once

#include <cstdint>

namespace seqsmith {

// Each writes a target symbol, and an odd one then moves on to the next of the source. In place of the end,
// that writes nothing. So a vocabulary that grows keeps the numbers of its actions.
struct Edits {
  // The action of the unknown symbol that moves on. A network has its copy there.
  static constexpr std::int32_t copy = 1;

  static constexpr std::int32_t insertion(std::int32_t symbol) { return 2 * symbol; }
  static constexpr std::int32_t substitution(std::int32_t symbol) { return 2 * symbol + 1; }
  static constexpr std::int32_t symbol_of(std::int32_t action) { return action / 2; }
  static constexpr bool moves(std::int32_t action) { return action % 2; }
};

}  // namespace seqsmith
