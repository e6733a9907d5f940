#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string>

#include <fiberio/io/stream.h>

#include "support/expect.h"

namespace fiberio::test {

// The result of one read.
inline absl::StatusOr<std::string> read_some(Stream& stream, std::size_t limit = 4096) {
  std::string data(limit, '\0');
  const absl::StatusOr<std::size_t> size = stream.read(data);
  if (!size.ok()) return size.status();
  data.resize(*size);
  return data;
}

inline absl::StatusOr<std::string> read_exactly(Stream& stream, std::size_t size) {
  std::string data(size, '\0');
  if (absl::Status status = stream.read_exact(data); !status.ok()) return status;
  return data;
}

// Fails the test if a read fails.
inline std::string read_to_end(Stream& stream) {
  for (std::string all;;) {
    const absl::StatusOr<std::string> part = read_some(stream, std::size_t{64} * 1024);
    EXPECT_OK(part);
    if (!part.ok() || part->empty()) return all;
    all += *part;
  }
}

// Bytes in which any loss, repeat or swap shows.
inline std::string noise(std::size_t size) {
  std::string bytes(size, '\0');
  // This is xorshift64. <random> takes 100 ns a byte, unoptimised and under a sanitizer.
  std::uint64_t word = 0x9e3779b97f4a7c15;
  for (std::size_t at = 0; at < size; at += sizeof word) {
    word ^= word << 13;
    word ^= word >> 7;
    word ^= word << 17;
    std::memcpy(&bytes[at], &word, std::min(sizeof word, size - at));
  }
  return bytes;
}

}  // namespace fiberio::test
