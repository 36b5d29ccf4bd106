// Counts the n-grams of aligned pairs.
#pragma once

#include "models/seq2seq/graphones.h"

namespace seqsmith {

// The bytes that Graphones reads. `paths` lie end to end, each after Graphones::start, and `owners` numbers
// the source of each graphone. An n-gram that only one source has is left out, or the file would spell out
// the training data.
std::string count_graphones(std::span<const Graphones::Graphone> paths, std::span<const std::int32_t> owners,
                            Index order);

}  // namespace seqsmith
