#include "runtime/buffer.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <mutex>
#include <vector>

#if defined(__linux__)
#include <sys/mman.h>
#endif

namespace seqsmith {
namespace {

constexpr Index cache_line = 64, huge_page = 1 << 21;

struct Pool {
  std::mutex mutex;
  std::vector<std::unique_ptr<Buffer>> idle;  // the one returned last is likeliest to be in cache
  std::size_t lent = 0, most_idle = 64;       // it grows to hold all that a step borrows at once
};

// Never destroyed: tensors may outlive the static objects.
Pool& pool() {
  static Pool* const instance = new Pool;
  return *instance;
}

}  // namespace

void Buffer::grow(Index count) {
  memory_.reset();
  capacity_ = 0;
  if (count > (std::numeric_limits<Index>::max() - 2 * huge_page) / 4) throw std::bad_alloc();
  // Huge pages spare address look-ups, and spread weights evenly over a physically indexed cache.
  // They are used where that at most doubles the memory.
  const Index alignment = count * 4 >= huge_page / 2 ? huge_page : cache_line;
  const auto size = std::size_t(round_up(count * 4, alignment));
  std::size_t room = size + std::size_t(alignment);
  memory_.reset(new std::byte[room]);
  start_ = memory_.get();
#if defined(SEQSMITH_POISON_BUFFERS)
  ASAN_POISON_MEMORY_REGION(start_, room);
#endif
  std::align(std::size_t(alignment), size, start_, room);
#if defined(MADV_HUGEPAGE)
  if (alignment == huge_page) madvise(start_, size, MADV_HUGEPAGE);
#endif
  capacity_ = count;
}

std::unique_ptr<Buffer> borrow_buffer(Index count) {
  // Four sizes to an octave, so that batches of varying length share a few buffers.
  count = round_up(std::max<Index>(count, 1), Index(std::bit_floor(std::size_t(count / 4 + 1))));
  {
    const std::lock_guard lock(pool().mutex);
    pool().most_idle = std::max(pool().most_idle, ++pool().lent);
    auto& idle = pool().idle;
    auto fits = [&](const auto& buffer) {
      return count <= buffer->capacity() && buffer->capacity() < 2 * count;
    };
    if (const auto found = std::find_if(idle.rbegin(), idle.rend(), fits); found != idle.rend()) {
      auto buffer = std::move(*found);
      idle.erase(std::next(found).base());
      return buffer;
    }
  }
  auto buffer = std::make_unique<Buffer>();
  try {
    buffer->reserve<float>(count);
  } catch (const std::bad_alloc&) {
    empty_pool();
    buffer->reserve<float>(count);
  }
  return buffer;
}

void return_buffer(std::unique_ptr<Buffer> buffer) noexcept {
  const std::lock_guard lock(pool().mutex);
  auto& idle = pool().idle;
  --pool().lent;
  if (idle.size() >= pool().most_idle) idle.erase(idle.begin());
  try {
    idle.push_back(std::move(buffer));
  } catch (const std::bad_alloc&) {
    // It is freed instead.
  }
}

void empty_pool() {
  const std::lock_guard lock(pool().mutex);
  pool().idle.clear();
}

}  // namespace seqsmith
