// Everything happens under the channel's lock. Whoever arrives second does the whole transfer, for
// both sides, after claiming the other's wait; so an item moves if and only if both calls succeed.
// Senders wait only while the buffer is full, and receivers only while it is empty.
//
// If moving the value throws, the claimed party is woken with no result and tries again itself.

#include <limits>
#include <stdexcept>

#include <absl/cleanup/cleanup.h>
#include <absl/strings/str_cat.h>

#include <fiberio/sync/detail/channel_core.h>

#include "wait/thread_role.h"
#include "wait/waiter.h"

namespace fiberio::detail {
namespace {

using End = ChannelCore::End;
using Party = ChannelCore::Party;
using Result = ChannelCore::Result;

const char* operation(End end) {
  return end == End::send ? "send on a Channel" : "receive from a Channel";
}

Result result_of(Outcome interruption) {
  return interruption == Outcome::cancelled ? Result::cancelled : Result::deadline_exceeded;
}

Waiter& waiter_of(Party& party) { return static_cast<Waiter&>(*party.runnable); }

Party* choose(WaitList& list, WakeList& chosen) {
  WaitNode* wait_node = list.choose_one();
  if (wait_node != nullptr) chosen.add(*wait_node);
  return static_cast<Party*>(wait_node);
}

}  // namespace

ChannelCore::ChannelCore(std::size_t capacity, std::size_t item_size) : capacity_(capacity) {
  if (capacity > std::numeric_limits<std::ptrdiff_t>::max() / item_size) {
    throw std::invalid_argument(absl::StrCat("a Channel's capacity is negative or too large: ",
                                             static_cast<std::ptrdiff_t>(capacity)));
  }
}

void ChannelCore::shut_down() {
  SpinGuard guard(lock_);
  if (senders_.in_use() || receivers_.in_use()) destroyed_with_waiters("a Channel");
  const std::size_t head = head_;
  const std::size_t size = size_;
  guard.unlock();
  for (std::size_t index = 0; index < size; ++index) destroy_slot((head + index) % capacity_);
}

inline void ChannelCore::append(void* from_sender) {
  const std::size_t tail = head_ + size_;
  move_to_slot(from_sender, tail < capacity_ ? tail : tail - capacity_);
  ++size_;
}

inline void ChannelCore::remove_first(void* to_receiver) {
  move_from_slot(head_, to_receiver);
  if (++head_ == capacity_) head_ = 0;
  --size_;
}

inline Result ChannelCore::attempt_send(void* item, WakeList& chosen) {
  if (closed_) return Result::closed;
  if (Party* receiver = choose(receivers_, chosen)) {
    move_across(item, receiver->item);
    return receiver->result = Result::done;
  }
  if (size_ == capacity_) return Result::not_ready;
  append(item);
  return Result::done;
}

inline Result ChannelCore::attempt_receive(void* item, WakeList& chosen) {
  if (size_ == 0) {
    Party* sender = choose(senders_, chosen);
    if (sender == nullptr) return closed_ ? Result::closed : Result::not_ready;
    move_across(sender->item, item);
    return sender->result = Result::done;
  }
  remove_first(item);
  while (Party* sender = choose(senders_, chosen)) {
    try {
      append(sender->item);
      sender->result = Result::done;
      break;
    } catch (...) {  // NOLINT(bugprone-empty-catch): the sender meets it when it tries again.
    }
  }
  return Result::done;
}

inline Result ChannelCore::attempt(End end, void* item, WakeList& chosen) {
  return end == End::send ? attempt_send(item, chosen) : attempt_receive(item, chosen);
}

template <End kEnd>
[[gnu::noinline]] Result ChannelCore::use_buffer(void* item) {
  const SpinGuard guard(lock_, std::adopt_lock);
  kEnd == End::send ? append(item) : remove_first(item);
  return Result::done;
}

[[gnu::noinline]] Result ChannelCore::hand_to(Party& receiver, void* item) {
  const absl::Cleanup wake = [&receiver] { receiver.wake(); };
  const SpinGuard guard(lock_, std::adopt_lock);
  move_across(item, receiver.item);
  return receiver.result = Result::done;
}

template <End kEnd>
[[gnu::always_inline]] inline Result ChannelCore::enlist(Waiter& waiter, void* item, Wait& wait) {
  new (&wait) Wait(waiter, item, {operation(kEnd), this});
  waiter.open_wait(Interruptible::yes);
  waiters(kEnd).push(wait.party);
  lock_.unlock();
  return Result::waiting;
}

template <End kEnd>
[[gnu::noinline]] Result ChannelCore::attempt_in_full(Waiter& waiter, void* item,
                                                      Wait& wait) ABSL_NO_THREAD_SAFETY_ANALYSIS {
  WakeList chosen;
  absl::Cleanup unlock = [this]() ABSL_NO_THREAD_SAFETY_ANALYSIS { lock_.unlock(); };
  if (const Result result = attempt(kEnd, item, chosen); result != Result::not_ready) return result;
  std::move(unlock).Cancel();
  return enlist<kEnd>(waiter, item, wait);
}

// The usual cases of `attempt`, each without the work of the others.
template <End kEnd>
[[gnu::always_inline]] inline Result ChannelCore::attempt_or_enlist_locked(Waiter& waiter,
                                                                           void* item, Wait& wait) {
  if (closed_ || (kEnd == End::receive && !senders_.empty())) [[unlikely]] {
    return attempt_in_full<kEnd>(waiter, item, wait);
  }
  if (WaitNode* receiver = kEnd == End::send ? receivers_.choose_one() : nullptr) {
    return hand_to(static_cast<Party&>(*receiver), item);
  }
  if (kEnd == End::send ? size_ < capacity_ : size_ > 0) return use_buffer<kEnd>(item);
  return enlist<kEnd>(waiter, item, wait);
}

template <End kEnd>
[[gnu::noinline]] Result ChannelCore::attempt_or_enlist(void* item, Wait& wait) {
  Waiter* waiter = Waiter::spend_budget_quietly();
  if (waiter == nullptr || waiter->may_be_interrupted() || !lock_.try_lock_quietly()) [[unlikely]] {
    return attempt_or_enlist_slow<kEnd>(item, wait);
  }
  return attempt_or_enlist_locked<kEnd>(*waiter, item, wait);
}

template <End kEnd>
[[gnu::noinline]] Result ChannelCore::attempt_or_enlist_slow(void* item, Wait& wait) {
  Waiter& waiter = Waiter::current_on_entry();
  if (const Outcome outcome = waiter.cancellation_point(); outcome != Outcome::ok) {
    return result_of(outcome);
  }
  const SimulationHold hold;  // An item's move or destructor may signal.
  lock_.lock();
  return attempt_or_enlist_locked<kEnd>(waiter, item, wait);
}

[[gnu::noinline]] Departure ChannelCore::begin_wait(Wait& wait) {
  return waiter_of(wait.party).begin_park(wait.options);
}

template <End kEnd>
[[gnu::noinline]] Result ChannelCore::end_wait(Arrival arrival, Wait& wait) {
  const Outcome outcome = waiter_of(wait.party).end_park(arrival, wait.options);
  if (outcome == Outcome::ok && wait.party.result != Result::not_ready) [[likely]] {
    return wait.party.result;
  }
  return end_wait_slow<kEnd>(outcome == Outcome::ok ? Result::not_ready : result_of(outcome), wait);
}

template <End kEnd>
[[gnu::noinline]] Result ChannelCore::end_wait_slow(Result outcome, Wait& wait) {
  const SimulationHold hold;
  if (outcome == Result::not_ready) {
    lock_.lock();
    return attempt_in_full<kEnd>(waiter_of(wait.party), wait.party.item, wait);
  }
  const SpinGuard guard(lock_);
  waiters(kEnd).leave(wait.party);
  return outcome;
}

template Result ChannelCore::attempt_or_enlist<End::send>(void* item, Wait& wait);
template Result ChannelCore::attempt_or_enlist<End::receive>(void* item, Wait& wait);
template Result ChannelCore::end_wait<End::send>(Arrival arrival, Wait& wait);
template Result ChannelCore::end_wait<End::receive>(Arrival arrival, Wait& wait);

absl::Status ChannelCore::try_transfer(End end, void* item) {
  simulation_point();
  const SimulationHold hold;
  WakeList chosen;
  SpinGuard guard(lock_);
  const Result result = attempt(end, item, chosen);
  guard.unlock();
  return to_status(end, result);
}

[[gnu::noinline]] absl::Status ChannelCore::to_status(End end, Result result) {
  if (result == Result::done) return absl::OkStatus();
  if (result == Result::cancelled)
    return shared_interruption_status(Outcome::cancelled, operation(end));
  if (result == Result::deadline_exceeded) {
    return shared_interruption_status(Outcome::deadline_exceeded, operation(end));
  }
  if (result == Result::closed) {
    return end == End::send ? error_status(absl::StatusCode::kFailedPrecondition,
                                           "send on a Channel: it is closed")
                            : error_status(absl::StatusCode::kOutOfRange,
                                           "receive from a Channel: it is closed");
  }
  // Shared, since polling must not allocate.
  static const auto& full =
      *new absl::Status(absl::UnavailableError("send on a Channel: it is full"));
  static const auto& empty =
      *new absl::Status(absl::UnavailableError("receive from a Channel: it is empty"));
  return end == End::send ? full : empty;
}

void ChannelCore::close() {
  const SimulationPoints points;
  WakeList chosen;
  const SpinGuard guard(lock_);
  closed_ = true;
  for (WaitList* list : {&senders_, &receivers_}) {
    while (Party* party = choose(*list, chosen)) party->result = Result::closed;
  }
}

bool ChannelCore::is_closed() const {
  simulation_point();
  const SpinGuard guard(lock_);
  return closed_;
}

std::size_t ChannelCore::size() const {
  simulation_point();
  const SpinGuard guard(lock_);
  return size_;
}

SelectCase::Binding ChannelCase::bind_to(void* item) {
  party_.item = item;
  return {{operation(end_), channel_}, &channel_->lock_, &channel_->waiters(end_), &party_};
}

// select holds the lock, which clang cannot see through the virtual call.
bool ChannelCase::try_commit(WakeList& chosen) ABSL_NO_THREAD_SAFETY_ANALYSIS {
  return channel_->may_be_ready(end_) && commit_if_ready(chosen);
}

[[gnu::noinline]] bool ChannelCase::commit_if_ready(WakeList& chosen)
    ABSL_NO_THREAD_SAFETY_ANALYSIS {
  party_.result = channel_->attempt(end_, party_.item, chosen);
  return was_performed();
}

}  // namespace fiberio::detail
