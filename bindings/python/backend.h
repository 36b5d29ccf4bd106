// The threads and the precision with which training's kernels run.
#pragma once

#include "arrays.h"

namespace seqsmith::bindings {

struct Resources {
  Threads threads;
  Format format;
};

}  // namespace seqsmith::bindings
