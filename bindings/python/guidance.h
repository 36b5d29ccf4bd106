#pragma once

#include "arrays.h"
#include "decode/guide.h"

namespace seqsmith::bindings {

// Requires that the guide can draw among `symbols` for each of the streams, on any thread.
void check_guide(const Guide& guide, Index symbols, std::span<const std::int64_t> numbers);

void bind_guidance(nb::module_& module);

}  // namespace seqsmith::bindings
