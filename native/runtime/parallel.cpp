#include "runtime/parallel.h"

#include <algorithm>
#include <atomic>
#include <exception>
#include <future>
#include <vector>

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

#include "runtime/buffer.h"
#include "runtime/pause.h"

namespace seqsmith {
namespace {

// Decaying states and gradients reach denormal numbers, which are up to 100 times slower.
class FlushDenormals {
 public:
#if defined(__x86_64__)
  FlushDenormals() : mode_(_mm_getcsr()) { _mm_setcsr(mode_ | 0x8040); }
  ~FlushDenormals() { _mm_setcsr(mode_); }

 private:
  unsigned mode_;
#elif defined(__aarch64__)
  FlushDenormals() {
    asm volatile("mrs %0, fpcr" : "=r"(mode_));
    asm volatile("msr fpcr, %0" : : "r"(mode_ | 1 << 24));
  }
  ~FlushDenormals() { asm volatile("msr fpcr, %0" : : "r"(mode_)); }

 private:
  std::uint64_t mode_;
#endif
};

struct Queue {
  Index jobs;
  const std::function<void(Index)>& job;
  std::atomic<Index> next = 0;
  std::atomic<bool> failed = false;
  std::exception_ptr error = nullptr;

  void attempt(auto work) noexcept {
    try {
      work();
    } catch (...) {
      if (!failed.exchange(true)) error = std::current_exception();
    }
  }

  static void drain(void* argument) noexcept {
    auto& queue = *static_cast<Queue*>(argument);
    [[maybe_unused]] FlushDenormals flush;
    queue.attempt([&] {
      for (Index index; !queue.failed && (index = queue.next++) < queue.jobs;) queue.job(index);
    });
  }
};

// The caller's pauses go on while it waits, and its helpers give up when it does.
void drain_on_new_threads(Queue& queue, Index count) {
  auto help = [&] {
    const Pauses pauses([&] {
      if (queue.failed) throw std::exception();
    });
    Queue::drain(&queue);
  };
  std::vector<std::future<void>> helpers;  // each waits for its thread as it goes
  try {
    while (Index(helpers.size()) < count - 1) helpers.push_back(std::async(std::launch::async, help));
  } catch (const std::exception&) {
    // The threads that did start share all the jobs.
  }
  Queue::drain(&queue);
  queue.attempt([&] {
    for (const auto& helper : helpers) {
      while (helper.wait_for(Pauses::interval) != std::future_status::ready) Pauses::offer();
    }
  });
}

}  // namespace

Threads Threads::worth(double operations) const {
  constexpr double time_slice = 1e8;
  // About ten times the cost of waking a spinning worker, or of starting a thread.
  const double least = openmp ? 3e5 : 1e7;
  return {int(std::clamp(operations / least, 1.0, double(std::max(count, 1)))), openmp, crowded,
          crowded && operations < time_slice};
}

void parallel_for(Threads threads, Index jobs, const std::function<void(Index)>& job) {
  Queue queue{jobs, job};
  const Index count = std::min<Index>(threads.count, jobs);
  if (count <= 1 || threads.alone) {
    Queue::drain(&queue);
  } else if (threads.openmp) {
    // 0 keeps PyTorch's team size: OpenMP ends and restarts workers whenever the size changes.
    threads.openmp(Queue::drain, &queue, 0, 0);
  } else {
    drain_on_new_threads(queue, count);
  }
  if (queue.error) std::rethrow_exception(queue.error);
}

void parallel_ranges(Threads threads, Index size, Index unit, const std::function<void(Index, Index)>& job) {
  if (size == 0) return;
  const Index share = round_up(divide_up(size, threads.count), unit);
  parallel_for(threads, divide_up(size, share),
               [&](Index part) { job(part * share, std::min(size, (part + 1) * share)); });
}

}  // namespace seqsmith
