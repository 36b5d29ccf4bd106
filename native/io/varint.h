// Whole numbers in as few bytes as they need: seven bits in each, the lowest first.
#pragma once

#include "runtime/error.h"

namespace seqsmith {

inline void put_varint(std::string& bytes, std::size_t value) {
  for (; value >= 0x80; value >>= 7) bytes += char(value | 0x80);
  bytes += char(value);
}

// Of a tensor's bytes, which cannot be trusted.
struct VarintReader {
  std::string_view rest;
  const char* tensor;

  void require(bool condition) const {
    if (!condition) throw Error(Fault::model, sentence("its tensor '", tensor, "' is damaged"));
  }

  std::string_view take(std::size_t size) {
    require(size <= rest.size());
    const std::string_view taken = rest.substr(0, size);
    rest.remove_prefix(size);
    return taken;
  }

  std::uint32_t next(std::size_t most) {
    std::uint32_t value = 0;
    for (int shift = 0;; shift += 7) {
      const auto byte = std::uint8_t(take(1)[0]);
      require(shift < 28);
      value |= std::uint32_t(byte & 0x7f) << shift;
      if (byte < 0x80) break;
    }
    require(value <= most);
    return value;
  }
};

}  // namespace seqsmith
