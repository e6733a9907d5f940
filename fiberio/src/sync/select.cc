// A select goes in rounds. Each takes the locks of all its cases, in address order, and tries the
// cases in random order. If none is ready it opens one wait and joins every list before it unlocks.
// Whoever claims that wait first performs their case; the others find it claimed and pass over it.
// So exactly one case commits, and two selects that meet cannot both believe that they came second.

#include <algorithm>
#include <atomic>
#include <random>

#include <absl/container/inlined_vector.h>

#include <fiberio/sync/detail/select_case.h>

#include "wait/poll_set.h"
#include "wait/waiter.h"

namespace fiberio::detail {
namespace {

using Cases = absl::InlinedVector<SelectCase*, 8>;

[[gnu::noinline]] void shuffle(Cases& cases) {
  if (simulation != nullptr) {
    std::ranges::shuffle(cases, std::minstd_rand(static_cast<std::uint32_t>(simulation->random())));
    return;
  }
  // Spread out, since neighbouring seeds start alike.
  static constinit std::atomic<std::uint32_t> seeds = 0;
  thread_local std::minstd_rand random(seeds += 0x9e3779b9);
  std::ranges::shuffle(cases, random);
}

class LockSet {
 public:
  explicit LockSet(const Cases& cases) {
    for (SelectCase* each : cases) {
      if (SpinLock* lock = each->lock()) locks_.push_back(lock);
    }
    std::ranges::sort(locks_);
    locks_.erase(std::unique(locks_.begin(), locks_.end()), locks_.end());
  }

  void lock() { std::ranges::for_each(locks_, &SpinLock::lock); }
  void unlock() { std::ranges::for_each(locks_, &SpinLock::unlock); }

 private:
  absl::InlinedVector<SpinLock*, 8> locks_;
};

class Selection {
 public:
  explicit Selection(std::span<SelectCase* const> all) {
    for (SelectCase* each : all) {
      if (each->kind == SelectCase::Kind::ordinary) cases_.push_back(each);
      if (each->kind == SelectCase::Kind::ordinary) awaited_.push_back(each->awaited());
      if (each->kind == SelectCase::Kind::fallback && fallback_ == nullptr) fallback_ = each;
    }
  }

  absl::StatusOr<SelectCase*> run() {
    outcome_ = waiter_.cancellation_point();
    while (!is_interruption(outcome_)) {
      if (SelectCase* committed = round()) return committed;
      if (poll_error_ != 0) return errno_status(poll_error_, "select");
      if (!is_interruption(outcome_)) outcome_ = waiter_.interruption();
    }
    return interruption_status(outcome_, "select");
  }

 private:
  SelectCase* round() {
    shuffle(cases_);
    LockSet locks(cases_);
    {
      const SimulationHold hold;  // An item's move or destructor may signal.
      WakeList chosen;
      const std::lock_guard guard(locks);
      for (SelectCase* each : cases_) {
        if (each->try_commit(chosen)) return each;
      }
      if (fallback_ != nullptr) return fallback_;
      if (!prepare_to_poll() || !join_lists()) return nullptr;
      waiter_.open_wait(Interruptible::yes);
    }
    return park();
  }

  bool prepare_to_poll() {
    if (waiter_.is_fiber()) return true;
    for (const SelectCase* each : cases_) {
      if (pollfd entry = {}; each->to_poll(entry)) poll_error_ = polled_.add(entry).error;
      if (poll_error_ != 0) return false;
    }
    return true;
  }

  // One by one, since what a descriptor is registered for depends on who is listed.
  bool join_lists() {
    for (SelectCase* each : cases_) {
      if (!each->get_ready_to_wait(waiter_)) {
        for (SelectCase* joined : cases_) {
          if (WaitList* list = joined->list()) list->leave(*joined->wait_node());
        }
        return false;
      }
      if (WaitList* list = each->list()) {
        each->wait_node()->runnable = &waiter_;
        list->push(*each->wait_node());
      }
    }
    return true;
  }

  SelectCase* park() {
    const auto* first_due = std::ranges::min_element(cases_, {}, &SelectCase::due);
    outcome_ = waiter_.park({.awaited = Awaited::any("select", awaited_),
                             .until = cases_.empty() ? TimePoint::max() : (*first_due)->due(),
                             .polled = polled_.entries()});
    SelectCase* committed = outcome_ == Outcome::elapsed ? *first_due : nullptr;
    for (SelectCase* each : cases_) {
      WaitNode* wait_node = each->wait_node();
      if (wait_node == nullptr) continue;
      // Whoever chose it may have destroyed its list by now.
      if (wait_node->chosen) {
        if (each->was_performed()) committed = each;
      } else {
        const SpinGuard guard(*each->lock());
        each->list()->leave(*wait_node);
      }
    }
    return committed;
  }

  Waiter& waiter_ = Waiter::current();
  PollSet polled_;  // Were it last, g++ 12 would mistake it for a larger vector, and warn.
  Cases cases_;
  absl::InlinedVector<Awaited, 8> awaited_;
  SelectCase* fallback_ = nullptr;
  Outcome outcome_ = Outcome::ok;
  int poll_error_ = 0;
};

}  // namespace

absl::StatusOr<std::size_t> run_select(std::span<SelectCase* const> cases) {
  const absl::StatusOr<SelectCase*> committed = Selection(cases).run();
  if (!committed.ok()) return committed.status();
  if (absl::Status failure = (*committed)->failure(); !failure.ok()) return failure;
  return std::ranges::find(cases, *committed) - cases.begin();
}

}  // namespace fiberio::detail
