#pragma once

#include <array>
#include <cstddef>
#include <new>
#include <utility>

#include "context/sanitizers.h"

namespace fiberio::detail {

// One worker's spare blocks for fiber records. malloc's own per-thread cache is too shallow for
// fibers that come in batches. Blocks are plain operator new memory, so any thread may free one.
class BlockCache {
 public:
  BlockCache() = default;
  BlockCache(const BlockCache&) = delete;
  BlockCache& operator=(const BlockCache&) = delete;
  ~BlockCache() { empty_out(); }

  // Call it now and then. Blocks that other workers allocated collect here, in sizes that this one
  // may never ask for, and would fill the cache for good.
  void empty_out() {
    for (Block*& block : bins_) {
      while (block != nullptr) ::operator delete(std::exchange(block, block->next));
    }
    bytes_ = 0;
  }

  [[nodiscard]] bool empty() const { return bytes_ == 0; }

  // `cache` may be null.
  static void* allocate(BlockCache* cache, std::size_t size) {
    const std::size_t bin = bin_of(size);
    if (cache == nullptr || bin >= kBins || cache->bins_[bin] == nullptr) {
      return ::operator new(size_of(bin));
    }
    cache->bytes_ -= size_of(bin);
    return std::exchange(cache->bins_[bin], cache->bins_[bin]->next);
  }

  static void free(BlockCache* cache, void* block, std::size_t size) {
    const std::size_t bin = bin_of(size);
    if (cache == nullptr || bin >= kBins || cache->bytes_ >= cache->most_bytes_) {
      ::operator delete(block);
      return;
    }
    cache->bytes_ += size_of(bin);
    cache->bins_[bin] = new (block) Block{cache->bins_[bin]};
  }

 private:
  static constexpr std::size_t kGrain = 16;
  static constexpr std::size_t kBins = 64;
  static constexpr std::size_t kMostBytes = std::size_t{4} << 20;

  struct Block {
    Block* next;
  };

  static std::size_t bin_of(std::size_t size) { return (size + kGrain - 1) / kGrain; }
  static std::size_t size_of(std::size_t bin) { return bin * kGrain; }

  // Reuse would hide a block's history from a sanitizer.
  const std::size_t most_bytes_ = has_sanitizer() ? 0 : kMostBytes;
  std::size_t bytes_ = 0;
  std::array<Block*, kBins> bins_ = {};
};

}  // namespace fiberio::detail
