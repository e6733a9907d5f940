#pragma once

// Data in which no 8-byte word repeats, so that anything lost, doubled or moved shows. Offsets and
// sizes are multiples of 8.

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <string>
#include <string_view>

namespace fiberio::bench {

inline std::uint64_t pattern_word(std::uint64_t offset) {
  constexpr std::uint64_t kOddStride = 0x9e3779b97f4a7c15;
  return (offset / 8 + 1) * kOddStride;
}

inline void fill_with_pattern(std::span<char> data, std::uint64_t offset) {
  for (std::size_t i = 0; i < data.size(); i += 8) {
    const std::uint64_t word = pattern_word(offset + i);
    std::memcpy(&data[i], &word, sizeof word);
  }
}

inline std::string pattern(std::size_t size, std::uint64_t offset = 0) {
  std::string data(size, 0);
  fill_with_pattern(data, offset);
  return data;
}

// Looks at one word in every 4 KiB and at the last, which is cheap enough for a loop being timed.
inline bool samples_match_pattern(std::string_view data, std::uint64_t offset) {
  const auto matches = [&](std::size_t i) {
    const std::uint64_t word = pattern_word(offset + i);
    return std::memcmp(&data[i], &word, sizeof word) == 0;
  };
  for (std::size_t i = 0; i < data.size(); i += 4096) {
    if (!matches(i)) return false;
  }
  return !data.empty() && matches(data.size() - 8);
}

}  // namespace fiberio::bench
