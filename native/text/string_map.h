// Numbers by string. The keys lie end to end, so filling it allocates next to nothing.
#pragma once

#include <cstdint>
#include <cstring>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace seqsmith {

class StringMap {
 public:
  static constexpr std::int32_t missing = -1;

  std::int32_t find(std::string_view key, std::int32_t otherwise = missing) const {
    const Slot* slot = slots_.empty() ? nullptr : &slots_[place_of(key, hash_of(key))];
    return slot && slot->hash ? slot->value : otherwise;
  }

  // A new key's value is `missing`. The reference holds until the next call.
  std::int32_t& operator[](std::string_view key) {
    if (2 * size_ >= slots_.size()) grow();
    const std::uint32_t hash = hash_of(key);
    Slot& slot = slots_[place_of(key, hash)];
    if (!slot.hash) {
      if (key.size() > UINT32_MAX - keys_.size()) throw std::length_error("the strings take over 4 GB");
      slot = {hash, std::uint32_t(keys_.size()), std::uint32_t(key.size()), missing};
      keys_ += key;
      ++size_;
    }
    return slot.value;
  }

  std::size_t size() const { return size_; }

 private:
  struct Slot {
    std::uint32_t hash = 0, start = 0, size = 0;  // a hash of 0 marks it empty
    std::int32_t value = missing;
  };

  std::uint32_t hash_of(std::string_view key) const {
    std::uint64_t hash = seed_ + key.size();
    auto mix = [&](std::uint64_t word) {
      hash = (hash ^ word) * 0x9e3779b97f4a7c15;
      hash = (hash ^ hash >> 32) * 0xbf58476d1ce4e5b9;
    };
    std::uint64_t word = 0;
    for (; key.size() >= 8; key.remove_prefix(8)) mix((std::memcpy(&word, key.data(), 8), word));
    word = 0;
    for (const char byte : key) word = word << 8 | static_cast<unsigned char>(byte);
    mix(word);
    return std::uint32_t(hash >> 32) | 1u << 31;
  }

  std::size_t place_of(std::string_view key, std::uint32_t hash) const {
    for (std::size_t mask = slots_.size() - 1, place = hash & mask;; place = (place + 1) & mask) {
      const Slot& slot = slots_[place];
      if (!slot.hash || (slot.hash == hash && key == std::string_view(keys_.data() + slot.start, slot.size)))
        return place;
    }
  }

  void grow() {
    const std::size_t size = slots_.empty() ? 32 : 2 * slots_.size();
    for (const Slot& slot : std::exchange(slots_, std::vector<Slot>(size))) {
      if (slot.hash) slots_[place_of({keys_.data() + slot.start, slot.size}, slot.hash)] = slot;
    }
  }

  // Addresses differ from run to run, so no file or text can be made of keys that all collide.
  std::uint64_t seed_ = reinterpret_cast<std::uintptr_t>(this);
  std::size_t size_ = 0;
  std::vector<Slot> slots_;
  std::string keys_;
};

}  // namespace seqsmith
