// Chooses among the kernel tables by what the processor can run.
#pragma once

#include <string_view>
#include <vector>

#include "kernels/kernels.h"

namespace seqsmith {

// Fastest first; the last is always the portable table.
const std::vector<const Kernels*>& supported_kernels();
const Kernels& active_kernels();
// Models that are already loaded keep the table that they were packed for.
void activate_kernels(std::string_view name);

}  // namespace seqsmith
