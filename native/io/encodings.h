// The standard checksum, hash and encoding that model files and seeds are defined by.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace seqsmith {

// zlib's. `before` is that of the bytes before these.
std::uint32_t crc32(std::string_view bytes, std::uint32_t before = 0);

// BLAKE2b with a digest of 8 bytes. The digest, and the first 8 bytes of the salt, are little-endian numbers.
std::uint64_t blake2b(std::string_view bytes, std::uint64_t salt = 0);

std::optional<std::string> from_base64(std::string_view text);

}  // namespace seqsmith
