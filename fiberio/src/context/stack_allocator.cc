#include "context/stack_allocator.h"

#include <stdexcept>

#include <absl/strings/str_cat.h>

#include <fiberio/context/stack_size.h>
#include <fiberio/schedulers/detail/tsan.h>

namespace fiberio::detail {

StackClass::StackClass(std::size_t stack_size, int workers, std::atomic<int>& exhausted_pools)
    : pool(stack_size, exhausted_pools), caches(workers) {
  for (std::unique_ptr<StackCache>& each : caches) each = std::make_unique<StackCache>(pool);
}

StackClass& StackAllocator::of_size(std::size_t stack_size) {
  if (stack_size < kMinStackSize || stack_size > kMaxStackSize) {
    throw std::invalid_argument(absl::StrCat("stack_size is ", stack_size,
                                             " bytes; it must be from ", kMinStackSize >> 10,
                                             " KiB to ", kMaxStackSize >> 30, " GiB"));
  }
  const std::size_t page = page_size();
  const std::size_t rounded = (stack_size + page - 1) & ~(page - 1);
  std::atomic<StackClass*>& recent = recent_[rounded % recent_.size()];
  if (StackClass* found = recent.load(std::memory_order_acquire);
      found != nullptr && found->pool.stack_size() == rounded) {
    tsan_acquire(this);
    return *found;
  }
  const std::lock_guard guard(mutex_);
  const auto [entry, is_new] = classes_.try_emplace(rounded, rounded, workers_, exhausted_pools_);
  StackClass& wanted = entry->second;
  tsan_release(this);
  if (is_new) {
    wanted.older = newest();
    newest_.store(&wanted, std::memory_order_release);
  }
  recent.store(&wanted, std::memory_order_release);
  return wanted;
}

void StackAllocator::empty_caches(int worker) const {
  tsan_acquire(this);
  for (StackClass* each = newest(); each != nullptr; each = each->older) {
    each->cache(worker).empty_out();
  }
}

}  // namespace fiberio::detail
