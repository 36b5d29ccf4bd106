// Counts the n-grams of aligned pairs.
#pragma once

#include "models/seq2seq/graphones.h"

namespace seqsmith {

// The bytes that Graphones reads. `paths` lie end to end, each after Graphones::start, and `owners` numbers
// the source of each graphone. An n-gram is kept if `fewest_owners`, which is 1 or 2, have it.
std::string count_graphones(std::span<const Graphones::Graphone> paths, std::span<const std::int32_t> owners,
                            Index order, int fewest_owners);

}  // namespace seqsmith
