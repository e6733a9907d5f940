// Everything happens under the Feed's lock, where only pointers and plain bytes are copied. A
// reader takes a share in a value, and copies or drops it after unlocking. A publisher takes the
// displaced value away with it. So none of a T's own code runs under the lock.
//
// A publisher wakes every waiter and hands nothing over: each looks again for itself. So a wait
// that is interrupted has taken nothing.
//
// The count is written under the lock, and may be read without it. That read is relaxed, because
// whoever finds it changed goes on to take the lock. One that comes after a publish, by any chain
// of synchronisation, still sees that publish's count or a later one.

#include <algorithm>
#include <limits>
#include <stdexcept>

#include <absl/strings/str_cat.h>

#include <fiberio/schedulers/detail/fatal.h>
#include <fiberio/sync/detail/feed.h>

#include "wait/waiter.h"

namespace fiberio::detail {

Feed::Feed(std::size_t capacity) {
  if (capacity == 0 || capacity > slots_.max_size()) {
    throw std::invalid_argument(
        absl::StrCat("a Broadcast's capacity is zero, negative or too large: ",
                     static_cast<std::ptrdiff_t>(capacity)));
  }
  slots_.resize(capacity);
}

bool Feed::publish(Item& item) {
  const SimulationPoints points;
  WakeList chosen;
  const SpinGuard guard(lock_);
  if (closed_) return false;
  slots_[tail_].pointer.swap(item.pointer);
  slots_[tail_].bytes = item.bytes;
  if (++tail_ == capacity()) tail_ = 0;
  count_.store(count_.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
  waiters_.choose_all(chosen);
  return true;
}

void Feed::close() {
  const SimulationPoints points;
  WakeList chosen;
  const SpinGuard guard(lock_);
  closed_ = true;
  waiters_.choose_all(chosen);
}

bool Feed::is_closed() const {
  simulation_point();
  const SpinGuard guard(lock_);
  return closed_;
}

std::uint64_t Feed::count() const {
  simulation_point();
  return count_.load(std::memory_order_relaxed);
}

// The reading must hold no item yet, or that would be dropped under the lock.
inline bool Feed::find(Reading& reading) const {
  const std::uint64_t count = count_.load(std::memory_order_relaxed);
  if (reading.number == count) {
    reading.result = closed_ ? Reading::Result::closed : Reading::Result::not_ready;
    return closed_;
  }
  const std::size_t behind = std::min<std::uint64_t>(count - reading.number, capacity());
  reading.number = count - behind;
  reading.item = slots_[tail_ >= behind ? tail_ - behind : tail_ + capacity() - behind];
  reading.result = Reading::Result::found;
  return true;
}

void Feed::try_read(Reading& reading) const {
  simulation_point();
  const SpinGuard guard(lock_);
  find(reading);
}

[[gnu::noinline]] absl::Status Feed::read(Reading& reading, const char* what) {
  Waiter& waiter = Waiter::current_on_entry();
  Outcome outcome = waiter.cancellation_point();
  while (outcome == Outcome::ok) {
    SpinGuard guard(lock_);
    if (find(reading)) break;
    WaitNode wait_node(waiter);
    outcome = waiter.wait_in(waiters_, wait_node, guard, {{what, this}});
  }
  return to_status(outcome, what);
}

Feed& feed_of(const std::shared_ptr<Feed>& feed) {
  if (feed == nullptr) fatal("a WatchReader or Subscriber is used after it was moved from");
  return *feed;
}

SelectCase::Binding FeedCase::bind() {
  Feed& feed = feed_of(*feed_);
  reading_ = {.number = *next_};
  return {{what_, &feed}, &feed.lock_, &feed.waiters_, &wait_node_};
}

// select holds the lock, which clang cannot see through the virtual call.
bool FeedCase::try_commit(WakeList& /*chosen*/) ABSL_NO_THREAD_SAFETY_ANALYSIS {
  return (*feed_)->find(reading_);
}

}  // namespace fiberio::detail
