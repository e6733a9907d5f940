#pragma once

// Keeps the waiters for a lock from depending on a stuck worker.
//
// An unlock wakes one waiter, and the rest then wait for that one to run. Its worker may be stuck,
// or get stuck first, and no unlock will come to notice. So until the waiter runs, its Handoff is
// in a list on its worker. At each tick the Monitor goes through the list of each stuck worker, and
// revokes the handoffs that hold up a waiter who could run elsewhere: the lock takes back whatever
// it gave, and wakes its next waiter. The first one finds out when it does run, and asks again from
// the head of the queue. Each revocation doubles how long its worker must be stuck for the next, so
// it cannot starve on a worker that is stuck again and again.
//
// The lock's own SpinLock guards a handoff, and is taken before the list's. The Monitor comes from
// the other side, so it only tries that one. A listed handoff's waiter cannot return before it has
// had both, which keeps the handoff and the lock alive for a Monitor that holds either.

#include <chrono>
#include <cstdint>
#include <utility>

#include <boost/intrusive/list.hpp>

#include <fiberio/schedulers/detail/spin_lock.h>
#include <fiberio/schedulers/detail/wait_list.h>

namespace fiberio::detail {

class HandoffList;

using HandoffHook =
    boost::intrusive::list_base_hook<boost::intrusive::tag<HandoffList>,
                                     boost::intrusive::link_mode<boost::intrusive::auto_unlink>>;

// Part of one waiter's request for a lock, on its stack. Calls need the lock's SpinLock.
class Handoff : public HandoffHook {
 public:
  // The order in which the lock promises to serve its waiters.
  enum class Order : bool { any, arrival };

  Handoff(const Handoff&) = delete;
  Handoff& operator=(const Handoff&) = delete;

  // For the waiter, before it parks. With a null list, the handoff is never revoked.
  void expect(HandoffList* list) { list_ = list; }
  // For the waiter, without the SpinLock. If this is false it need not call take_up.
  [[nodiscard]] bool is_revocable() const { return list_ != nullptr; }
  // For whoever has chosen the waiter, before it is woken.
  void begin();
  // For the waiter, once it runs. Returns false if the handoff was revoked.
  bool take_up();

 protected:
  Handoff(SpinLock& lock, const WaitList& others, Order order)
      : lock_(lock),
        others_(others),
        patience_(order == Order::arrival ? kPatienceForOrder : std::chrono::milliseconds()) {}
  ~Handoff() = default;

 private:
  friend class HandoffList;

  // A worker also seems stuck when the kernel gives its core to another thread for a time slice,
  // which is too little reason to serve waiters out of order.
  static constexpr std::chrono::milliseconds kPatienceForOrder{4};

  enum class State : std::uint8_t { none, listed, revoked };

  // Takes back what the waiter was given, and chooses the waiters that can then go on.
  virtual void revoke(WakeList& next) = 0;

  SpinLock& lock_;
  const WaitList& others_;
  HandoffList* list_ = nullptr;
  std::chrono::milliseconds patience_;  // It stands until the worker has been stuck this long.
  State state_ = State::none;
};

// The handoffs to one worker's fibers. Other workers write it, so it has a cache line of its own.
class alignas(64) HandoffList {
 public:
  // For the Monitor, while the worker is stuck. Returns whether it revoked any.
  bool revoke_overdue(const WorkerSlot& worker, std::chrono::nanoseconds stuck_for)
      ABSL_LOCKS_EXCLUDED(lock_);

 private:
  friend class Handoff;

  using List = boost::intrusive::list<Handoff, boost::intrusive::base_hook<HandoffHook>,
                                      boost::intrusive::constant_time_size<false>>;

  SpinLock lock_;
  List handoffs_ ABSL_GUARDED_BY(lock_);
};

inline void Handoff::begin() {
  if (list_ == nullptr) return;
  state_ = State::listed;
  const SpinGuard guard(list_->lock_);
  list_->handoffs_.push_back(*this);
}

inline bool Handoff::take_up() {
  if (state_ == State::listed) {
    const SpinGuard guard(list_->lock_);
    unlink();
  }
  return std::exchange(state_, State::none) != State::revoked;
}

}  // namespace fiberio::detail
