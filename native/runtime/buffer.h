// Aligned memory that is reused: fresh memory costs a page fault for every 4 kB.
#pragma once

#include <memory>

#include "kernels/kernels.h"

#if defined(SEQSMITH_POISON_BUFFERS)
#include <sanitizer/asan_interface.h>
#endif

namespace seqsmith {

constexpr Index divide_up(Index value, Index unit) { return (value + unit - 1) / unit; }
constexpr Index round_up(Index value, Index unit) { return divide_up(value, unit) * unit; }

// A row stride of an odd number of cache lines: rows that lie a power of two apart evict each other.
constexpr Index padded_stride(Index values) { return (divide_up(values, 16) | 1) * 16; }

class Buffer {
 public:
  // Room for `count` 32-bit values. The old content is lost if it has to grow.
  template <class T>
  T* reserve(Index count) {
    if (count > capacity_) grow(count);
#if defined(SEQSMITH_POISON_BUFFERS)
    // AddressSanitizer would take the room that is left from earlier, larger uses for ours.
    ASAN_POISON_MEMORY_REGION(start_, std::size_t(capacity_) * 4);
    ASAN_UNPOISON_MEMORY_REGION(start_, std::size_t(count) * 4);
#endif
    return data<T>();
  }

  template <class T>
  T* data() const {
    static_assert(sizeof(T) == 4);
    return static_cast<T*>(start_);
  }

  Index capacity() const { return capacity_; }

 private:
  void grow(Index count);

  std::unique_ptr<std::byte[]> memory_;
  void* start_ = nullptr;
  Index capacity_ = 0;
};

// The pool lends buffers for tensors that every training step makes anew.
std::unique_ptr<Buffer> borrow_buffer(Index count);
void return_buffer(std::unique_ptr<Buffer> buffer) noexcept;
void empty_pool();

}  // namespace seqsmith
