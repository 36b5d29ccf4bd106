#include "io/encodings.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

namespace seqsmith {
namespace {

static_assert(std::endian::native == std::endian::little, "tensors and hashes are read as they lie");

// Row n is what a byte adds to the checksum when n bytes follow it.
constexpr auto crc_rows = [] {
  std::array<std::array<std::uint32_t, 256>, 16> rows{};
  for (std::uint32_t byte = 0; byte < 256; ++byte) {
    std::uint32_t sum = byte;
    for (int bit = 0; bit < 8; ++bit) sum = sum >> 1 ^ (sum & 1 ? 0xedb88320 : 0);
    rows[0][byte] = sum;
  }
  for (std::size_t row = 1; row < rows.size(); ++row) {
    for (std::size_t byte = 0; byte < 256; ++byte)
      rows[row][byte] = rows[row - 1][byte] >> 8 ^ rows[0][rows[row - 1][byte] & 0xff];
  }
  return rows;
}();

// The constants of RFC 7693. Each digit of a round's order picks a word of the block.
using State = std::array<std::uint64_t, 8>;
constexpr State initial = {0x6a09e667f3bcc908, 0xbb67ae8584caa73b, 0x3c6ef372fe94f82b, 0xa54ff53a5f1d36f1,
                           0x510e527fade682d1, 0x9b05688c2b3e6c1f, 0x1f83d9abfb41bd6b, 0x5be0cd19137e2179};
constexpr std::uint64_t orders[] = {
    0x0123456789abcdef, 0xea489fd61c02b753, 0xb8c052fdae367194, 0x7931dcbe265a40f8, 0x905724afe1bc683d,
    0x2c6a0b834d75fe19, 0xc51fed4a0763928b, 0xdb7ec13950f4862a, 0x6fe9b308c2d714a5, 0xa2847615fb9e3cd0};

void compress(State& state, std::string_view block, std::uint64_t size_so_far, bool is_last) {
  std::uint64_t words[16] = {}, v[16];
  std::copy(block.begin(), block.end(), reinterpret_cast<char*>(words));
  std::copy(initial.begin(), initial.end(), std::copy(state.begin(), state.end(), v));
  v[12] ^= size_so_far;
  if (is_last) v[14] = ~v[14];
  for (int round = 0; round < 12; ++round) {
    std::uint64_t order = orders[round % 10];
    auto mix = [&](int a, int b, int c, int d) {
      auto half = [&](int first_turn, int second_turn) {
        v[a] += v[b] + words[(order = std::rotl(order, 4)) & 15];
        v[d] = std::rotr(v[d] ^ v[a], first_turn);
        v[c] += v[d];
        v[b] = std::rotr(v[b] ^ v[c], second_turn);
      };
      half(32, 24);
      half(16, 63);
    };
    for (int i = 0; i < 4; ++i) mix(i, 4 + i, 8 + i, 12 + i);
    for (int i = 0; i < 4; ++i) mix(i, 4 + (i + 1) % 4, 8 + (i + 2) % 4, 12 + (i + 3) % 4);
  }
  for (std::size_t i = 0; i < 8; ++i) state[i] ^= v[i] ^ v[i + 8];
}

}  // namespace

std::uint32_t crc32(std::string_view bytes, std::uint32_t before) {
  std::uint32_t sum = ~before;
  for (; bytes.size() >= 16; bytes.remove_prefix(16)) {
    std::uint32_t words[4];
    std::memcpy(words, bytes.data(), 16);
    words[0] ^= sum;
    sum = 0;
    // Last to first: only the first word has to wait for the sum before.
    for (std::size_t i = 0; i < 16; ++i) sum ^= crc_rows[i][words[3 - i / 4] >> 8 * (3 - i % 4) & 0xff];
  }
  for (const char byte : bytes) sum = sum >> 8 ^ crc_rows[0][(sum ^ std::uint32_t(byte)) & 0xff];
  return ~sum;
}

std::uint64_t blake2b(std::string_view bytes, std::uint64_t salt) {
  constexpr std::size_t block = 128;
  State state = initial;
  state[0] ^= 0x01010008;  // sequential, with no key and 8 bytes of digest
  state[4] ^= salt;
  std::size_t done = 0;
  for (; bytes.size() - done > block; done += block)
    compress(state, bytes.substr(done, block), done + block, false);
  compress(state, bytes.substr(done), bytes.size(), true);
  return state[0];
}

std::optional<std::string> from_base64(std::string_view text) {
  constexpr std::string_view digits = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  if (text.size() % 4) return {};
  text.remove_suffix(text.ends_with("==") ? 2 : text.ends_with('='));
  std::string bytes;
  std::uint32_t bits = 0;
  for (int count = 0; const char digit : text) {
    const std::size_t value = digits.find(digit);
    if (value == digits.npos) return {};
    bits = bits << 6 | std::uint32_t(value);
    if ((count += 6) >= 8) bytes += char(bits >> (count -= 8));
  }
  return bytes;
}

}  // namespace seqsmith
