#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <new>
#include <utility>

#include "context/sanitizers.h"

namespace fiberio::detail {

// One worker's spare blocks, of up to 64 grains each. malloc's own per-thread cache is too shallow
// for fibers that come in batches, and takes nothing as large as a page. Blocks are plain operator
// new memory, so any thread may free one.
template <std::size_t grain>
class BasicBlockCache {
 public:
  static constexpr std::size_t kGrain = grain;

  // Blocks of about one size. Those too large for any other go in bin 0, and are never kept.
  using Bin = std::uint8_t;

  BasicBlockCache() = default;
  BasicBlockCache(const BasicBlockCache&) = delete;
  BasicBlockCache& operator=(const BasicBlockCache&) = delete;
  ~BasicBlockCache() { empty_out(); }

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
  static constexpr std::size_t kBins = 65;

  struct Block {
    Block* next;
  };

  // In grains. Reuse would hide a block's history from a sanitizer.
  static std::size_t capacity() { return has_sanitizer() ? 0 : (std::size_t{4} << 20) / kGrain; }

  std::size_t room_ = capacity();
  std::array<Block*, kBins> bins_ = {};
};

using BlockCache = BasicBlockCache<16>;     // For fiber records.
using BufferCache = BasicBlockCache<4096>;  // For IoBuffer.

}  // namespace fiberio::detail
