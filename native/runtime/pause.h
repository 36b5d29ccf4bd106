// Lets a caller hold up or abandon the work that it has begun on its own thread.
#pragma once

#include <chrono>
#include <functional>
#include <utility>

namespace seqsmith {

// While one lives, its thread's long computations call `pause` often. That may block, or throw.
class Pauses {
 public:
  static constexpr std::chrono::milliseconds interval{2};

  explicit Pauses(std::function<void()> pause)
      : pause_(std::move(pause)), outer_(std::exchange(current_, this)) {}
  ~Pauses() { current_ = outer_; }
  Pauses(const Pauses&) = delete;
  Pauses& operator=(const Pauses&) = delete;

  // Belongs in every loop whose length an input decides. Each product with a model's weights has one.
  static void offer() {
    Pauses* const own = current_;
    if (!own || Clock::now() < own->due_) return;
    own->pause_();
    own->due_ = Clock::now() + interval;
  }

 private:
  using Clock = std::chrono::steady_clock;
  static inline thread_local Pauses* current_ = nullptr;

  std::function<void()> pause_;
  Pauses* outer_;
  Clock::time_point due_ = Clock::now() + interval;
};

}  // namespace seqsmith
