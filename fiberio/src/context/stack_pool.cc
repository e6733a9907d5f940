#include "context/stack_pool.h"

#include <algorithm>
#include <memory>
#include <utility>

#include <absl/cleanup/cleanup.h>

namespace fiberio::detail {
namespace {

constexpr std::size_t kPlenty = 1024;
constexpr std::size_t kFewWarm = 64;
constexpr int kReleasesPerBatch = 32;  // Bounds how long the mutex is held.

}  // namespace

StackPool::~StackPool() {
  for (const Stack stack : warm_) {
    if (!stack.slab->is_linked()) partial_.push_back(*stack.slab);
  }
  partial_.clear_and_dispose(std::default_delete<Slab>());
  unused_.clear_and_dispose(std::default_delete<Slab>());
}

std::size_t StackPool::reserve(std::size_t most) {
  const std::lock_guard guard(mutex_);
  if (unreserved_ == 0) add_slab();
  const std::size_t count = std::min(most, unreserved_);
  unreserved_ -= count;
  idle_unreserved_.note_count(unreserved_);
  return count;
}

void StackPool::add_slab() {
  absl::Cleanup failed = [this] { set_exhausted(true); };
  auto slab = std::make_unique<Slab>(stack_size_);
  const std::size_t capacity = capacity_ + slab->capacity();
  if (warm_.capacity() < capacity) warm_.set_capacity(2 * capacity);
  std::move(failed).Cancel();
  set_exhausted(false);
  capacity_ = capacity;
  unreserved_ = slab->capacity();
  unused_.push_back(*slab.release());
}

void StackPool::unreserve(std::size_t count) {
  const std::lock_guard guard(mutex_);
  unreserved_ += count;
  if (unreserved_ >= kPlenty) set_exhausted(false);
}

std::size_t StackPool::take(std::span<Stack> stacks) {
  const std::lock_guard guard(mutex_);
  if (const std::size_t count = std::min(stacks.size(), warm_.size()); count > 0) {
    std::copy(warm_.end() - static_cast<std::ptrdiff_t>(count), warm_.end(), stacks.begin());
    warm_.erase_end(count);
    idle_warm_.note_count(warm_.size());
    return count;
  }
  if (partial_.empty()) partial_.splice(partial_.end(), unused_, unused_.begin());
  stacks.front() = partial_.front().take();
  if (partial_.front().free_stacks() == 0) partial_.pop_front();
  return 1;
}

void StackPool::give_back(std::span<const Stack> stacks) {
  const std::lock_guard guard(mutex_);
  for (const Stack stack : stacks) warm_.push_back(stack);
  unreserved_ += stacks.size();
  if (unreserved_ >= kPlenty) set_exhausted(false);
}

void StackPool::mark_unneeded() {
  const std::lock_guard guard(mutex_);
  idle_warm_.mark(warm_.size());
  idle_unreserved_.mark(unreserved_);
}

void StackPool::mark_all_but_a_few() {
  const std::lock_guard guard(mutex_);
  const std::size_t kept = std::max(kFewWarm, (capacity_ - unreserved_) / 4);
  idle_warm_.marked = warm_.size() - std::min(warm_.size(), kept);
  idle_unreserved_.marked = unreserved_ - std::min(unreserved_, kept + kPlenty);
}

bool StackPool::release_marked() {
  const std::lock_guard guard(mutex_);
  for (int left = kReleasesPerBatch; idle_warm_.marked > 0; --left) {
    if (left == 0) return true;
    release(warm_.front());
    warm_.pop_front();
    idle_warm_.note_release(1);
  }
  // An unused slab still has its page tables.
  if (unused_.empty() || idle_unreserved_.marked < unused_.back().capacity()) return false;
  const std::size_t count = unused_.back().capacity();
  unused_.pop_back_and_dispose(std::default_delete<Slab>());
  capacity_ -= count;
  unreserved_ -= count;
  idle_unreserved_.note_release(count);
  set_exhausted(false);
  return true;
}

void StackPool::release(Stack stack) {
  Slab& slab = *stack.slab;
  if (slab.free_stacks() == 0) partial_.push_back(slab);
  slab.release(stack);
  if (slab.free_stacks() == slab.capacity()) {
    unused_.splice(unused_.begin(), partial_, partial_.iterator_to(slab));
  }
}

void StackPool::set_exhausted(bool exhausted) {
  if (std::exchange(is_exhausted_, exhausted) == exhausted) return;
  exhausted_pools_.fetch_add(exhausted ? 1 : -1, std::memory_order_relaxed);
}

}  // namespace fiberio::detail
