#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "context/stack_cache.h"
#include "context/stack_pool.h"

namespace fiberio::detail {

// The stacks of one size: a pool, and each worker's cache in front of it.
struct StackClass {
  StackClass(std::size_t stack_size, int workers, std::atomic<int>& exhausted_pools);

  [[nodiscard]] StackCache& cache(int worker) const { return *caches[worker]; }

  StackPool pool;
  std::vector<std::unique_ptr<StackCache>> caches;
  StackClass* older = nullptr;  // The allocator's list, which never changes behind its head.
};

// A class for each size that has been asked for. Thread-safe. A class is published with release and
// found with acquire, and lives as long as the allocator.
class StackAllocator {
 public:
  explicit StackAllocator(int workers) : workers_(workers) {}

  // Takes no lock for a size that was asked for lately. Throws std::invalid_argument for a size out
  // of range.
  StackClass& of_size(std::size_t stack_size);

  // The first of all the classes, or null.
  [[nodiscard]] StackClass* newest() const { return newest_.load(std::memory_order_acquire); }

  // A hint that some spawn has failed, and that caches should keep nothing.
  [[nodiscard]] bool is_exhausted() const {
    return exhausted_pools_.load(std::memory_order_relaxed) != 0;
  }
  // For that worker.
  void empty_caches(int worker) const;

 private:
  const int workers_;
  std::atomic<int> exhausted_pools_ = 0;
  std::atomic<StackClass*> newest_ = nullptr;
  std::array<std::atomic<StackClass*>, 61> recent_ = {};  // By size; a prime spreads them.
  std::mutex mutex_;
  std::map<std::size_t, StackClass> classes_;
};

}  // namespace fiberio::detail
