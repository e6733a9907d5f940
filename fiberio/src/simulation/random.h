#pragma once

#include <cstdint>

namespace fiberio::detail {

// SplitMix64. Neighbouring seeds give unrelated numbers, and unlike the standard distributions it
// gives the same ones with every library.
class SeededRandom {
 public:
  explicit SeededRandom(std::uint64_t seed) : state_(seed) {}

  std::uint64_t next() {
    std::uint64_t mixed = state_ += 0x9e3779b97f4a7c15;
    mixed = (mixed ^ (mixed >> 30)) * 0xbf58476d1ce4e5b9;
    mixed = (mixed ^ (mixed >> 27)) * 0x94d049bb133111eb;
    return mixed ^ (mixed >> 31);
  }

  std::uint64_t below(std::uint64_t bound) { return next() % bound; }
  bool one_in(std::uint64_t count) { return below(count) == 0; }
  bool with_chance(double chance) { return static_cast<double>(next() >> 11) * 0x1p-53 < chance; }

 private:
  std::uint64_t state_;
};

}  // namespace fiberio::detail
