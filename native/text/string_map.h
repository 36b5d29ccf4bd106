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
    const Slot* slot = slots_.empty() ? nullptr : &slots_[place_of(key, digest_of(key))];
    return slot && slot->is_taken() ? slot->value : otherwise;
  }

  // A new key's value is `missing`. The reference holds until the next call.
  std::int32_t& operator[](std::string_view key) {
    if (2 * size_ >= slots_.size()) grow();
    const std::uint64_t digest = digest_of(key);
    Slot& slot = slots_[place_of(key, digest)];
    if (!slot.is_taken()) {
      if (std::uint64_t(key.size()) + keys_.size() > INT32_MAX)
        throw std::length_error("the strings take over 2 GB");
      slot = {digest, std::uint32_t(keys_.size()), missing};
      if (const auto size = std::uint32_t(key.size()); size > longest_short)
        keys_.append(reinterpret_cast<const char*>(&size), sizeof size).append(key);
      ++size_;
    }
    return slot.value;
  }

  std::size_t size() const { return size_; }

 private:
  // Such a key is its own digest, so finding it reads one cache line.
  static constexpr std::size_t longest_short = 7;

  struct Slot {
    std::uint64_t digest = 0;
    std::uint32_t start = 0;  // of a long key in `keys_`, where its size comes first
    std::int32_t value = missing;

    bool is_taken() const { return digest; }
  };

  template <class Word>
  static std::uint64_t word_at(const char* bytes) {
    Word word;
    std::memcpy(&word, bytes, sizeof word);
    return word;
  }

  static std::uint64_t mixed(std::uint64_t word) {
    word *= 0x9e3779b97f4a7c15;
    word = (word ^ word >> 32) * 0xbf58476d1ce4e5b9;
    return word ^ word >> 32;
  }

  // The top byte is a short key's size and 1, and over 127 for a long one.
  std::uint64_t digest_of(std::string_view key) const {
    const char* bytes = key.data();
    const std::size_t size = key.size();
    if (size <= longest_short) {
      auto byte = [&](std::size_t place) { return word_at<std::uint8_t>(bytes + place) << 8 * place; };
      const std::uint64_t mark = std::uint64_t(size + 1) << 56;
      if (size >= 4)
        return mark | word_at<std::uint32_t>(bytes) |
               word_at<std::uint32_t>(bytes + size - 4) << 8 * (size - 4);
      return size ? mark | byte(0) | byte(size / 2) | byte(size - 1) : mark;
    }
    std::uint64_t hash = seed_ + size;
    for (std::size_t done = 0; done + 8 < size; done += 8)
      hash = mixed(hash ^ word_at<std::uint64_t>(bytes + done));
    return mixed(hash ^ word_at<std::uint64_t>(bytes + size - 8)) | 1ull << 63;
  }

  template <class Stops>
  std::size_t probe(std::uint64_t digest, Stops stops) const {
    const std::size_t mask = slots_.size() - 1;
    std::size_t place = std::size_t(mixed(digest ^ seed_)) & mask;
    while (slots_[place].is_taken() && !stops(slots_[place])) place = (place + 1) & mask;
    return place;
  }

  std::size_t place_of(std::string_view key, std::uint64_t digest) const {
    return probe(digest, [&](const Slot& slot) {
      const char* stored = keys_.data() + slot.start;
      return slot.digest == digest &&
             (key.size() <= longest_short ||
              key == std::string_view(stored + 4, std::size_t(word_at<std::uint32_t>(stored))));
    });
  }

  void grow() {
    const std::size_t size = slots_.empty() ? 32 : 2 * slots_.size();
    for (const Slot& slot : std::exchange(slots_, std::vector<Slot>(size))) {
      if (slot.is_taken()) slots_[probe(slot.digest, [](const Slot&) { return false; })] = slot;
    }
  }

  // Where the system shuffles addresses, as WebAssembly does not, no text can be made of keys that all
  // collide.
  std::uint64_t seed_ = reinterpret_cast<std::uintptr_t>(this);
  std::size_t size_ = 0;
  std::vector<Slot> slots_;
  std::string keys_;
};

}  // namespace seqsmith
