// Aligned memory that grows and is then reused.
#pragma once

#include <memory>
#include <new>

#include "kernels.h"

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
    if (count > capacity_) {
      memory_.reset();
      capacity_ = 0;
      memory_.reset(::operator new(std::size_t(count) * 4, cache_line));
      capacity_ = count;
    }
    return data<T>();
  }

  template <class T>
  T* data() const {
    static_assert(sizeof(T) == 4);
    return static_cast<T*>(memory_.get());
  }

 private:
  static constexpr std::align_val_t cache_line{64};
  struct Release {
    void operator()(void* memory) const { ::operator delete(memory, cache_line); }
  };
  std::unique_ptr<void, Release> memory_;
  Index capacity_ = 0;
};

}  // namespace seqsmith
