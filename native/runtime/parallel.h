// Runs independent jobs on several threads.
#pragma once

#include <functional>

#include "kernels/kernels.h"

namespace seqsmith {

// GOMP_parallel, the entry point that the GNU, LLVM and Intel OpenMP runtimes all export.
using OpenMpEntry = void (*)(void (*body)(void*), void* argument, unsigned threads, unsigned flags);

// Training borrows PyTorch's OpenMP workers, which spin between operations and would starve any others.
// With no `openmp`, threads live for one call, which keeps inference safe to fork.
struct Threads {
  int count = 1;
  OpenMpEntry openmp = nullptr;
  // Where other programs want the cores, a worker may take a whole time slice to come. Short work is then cut
  // as ever, so that no bit changes, but the caller does it `alone`.
  bool crowded = false, alone = false;

  // No more threads than `operations` multiply-adds can pay for.
  Threads worth(double operations) const;
};

// Calls job(0) … job(jobs - 1), with denormals flushed, and rethrows the first exception.
void parallel_for(Threads threads, Index jobs, const std::function<void(Index)>& job);

// Cuts [0, size) into one range a thread, at multiples of `unit`, and calls job(begin, end).
void parallel_ranges(Threads threads, Index size, Index unit, const std::function<void(Index, Index)>& job);

}  // namespace seqsmith
