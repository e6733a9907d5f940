#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <new>
#include <utility>

#include "context/sanitizers.h"

namespace fiberio::detail {

// One worker's spare blocks for fiber records. malloc's own per-thread cache is too shallow for
// fibers that come in batches. Blocks are plain operator new memory, so any thread may free one.
class BlockCache {
 public:
  // Blocks of about one size. Those too large for any other go in bin 0, and are never kept.
  using Bin = std::uint8_t;

  BlockCache() = default;
  BlockCache(const BlockCache&) = delete;
  BlockCache& operator=(const BlockCache&) = delete;
  ~BlockCache() { empty_out(); }

  static Bin bin_of(std::size_t size) {
    const std::size_t grains = (size + kGrain - 1) / kGrain;
    return grains < kBins ? static_cast<Bin>(grains) : 0;
  }
  static void* allocate(std::size_t size) {
    return ::operator new((size + kGrain - 1) / kGrain * kGrain);
  }

  [[nodiscard]] bool has(Bin bin) const { return bins_[bin] != nullptr; }
  void* take(Bin bin) {
    room_ += bin;
    return std::exchange(bins_[bin], bins_[bin]->next);
  }

  void free(void* block, Bin bin) {
    if (bin == 0 || room_ < bin) [[unlikely]] {
      return ::operator delete(block);
    }
    room_ -= bin;
    bins_[bin] = new (block) Block{bins_[bin]};
  }

  [[nodiscard]] bool empty() const { return room_ == capacity(); }
  void empty_out() {
    for (Block*& block : bins_) {
      while (block != nullptr) ::operator delete(std::exchange(block, block->next));
    }
    room_ = capacity();
  }

 private:
  static constexpr std::size_t kGrain = 16;
  static constexpr std::size_t kBins = 64;

  struct Block {
    Block* next;
  };

  // In grains. Reuse would hide a block's history from a sanitizer.
  static std::size_t capacity() { return has_sanitizer() ? 0 : (std::size_t{4} << 20) / kGrain; }

  std::size_t room_ = capacity();
  std::array<Block*, kBins> bins_ = {};
};

}  // namespace fiberio::detail
