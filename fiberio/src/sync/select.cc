// A select goes in rounds. Each takes the locks of all its cases, in address order, and tries the
// cases in random order. If none is ready it opens one wait and joins every list before it unlocks.
// Whoever claims that wait first performs their case; the others find it claimed and pass over it.
// So exactly one case commits, and two selects that meet cannot both believe that they came second.

#include <algorithm>
#include <array>
#include <atomic>
#include <functional>
#include <new>
#include <optional>
#include <utility>

#include <absl/cleanup/cleanup.h>
#include <absl/container/fixed_array.h>

#include <fiberio/reactor/detail/libc.h>
#include <fiberio/sync/detail/select_case.h>

#include "wait/poll_set.h"
#include "wait/waiter.h"

namespace fiberio::detail {
namespace {

// A list with room for one T for each case. Unlike a vector, it never has to ask whether it is
// full.
template <class T>
class PerCase {
 public:
  explicit PerCase(std::size_t cases) : storage_(cases) {}

  void* add() { return end_++; }  // For placement new.
  void cut_at(T* end) { end_ = end; }
  T* begin() { return reinterpret_cast<T*>(storage_.data()); }
  T* end() { return end_; }

 private:
  struct alignas(T) Storage {
    std::array<std::byte, sizeof(T)> bytes;
  };

  absl::FixedArray<Storage, 8> storage_;
  T* end_ = begin();
};

// Random numbers that cost a multiplication each.
class Dice {
 public:
  // It reads a thread_local, so it is only for the start of a function that is never inlined.
  static Dice on_entry() {
    if (simulation != nullptr) return Dice(simulation->random());
    [[gnu::tls_model("initial-exec")]] static constinit thread_local std::uint64_t state = 0;
    static constinit std::atomic<std::uint64_t> threads = 0;
    if (state == 0) state = ++threads << 40;
    const std::uint64_t seed = ++state * kMultiplier;
    return Dice((seed ^ (seed >> 32)) * kMultiplier);
  }

  std::size_t below(std::size_t bound) {
    state_ = ((state_ ^ (state_ >> 29)) * kMultiplier) + 1;
    return ((state_ >> 32) * bound) >> 32;
  }

 private:
  static constexpr std::uint64_t kMultiplier = 0xd1342543de82ef95;

  explicit Dice(std::uint64_t seed) : state_(seed) {}

  std::uint64_t state_;
};

struct BoundCase {
  SelectCase* of;
  SelectCase::Binding to;
};

class Selection {
 public:
  Selection(Waiter& waiter, Dice dice, std::span<SelectCase* const> all)
      : waiter_(waiter),
        dice_(dice),
        cases_(all.size()),
        order_(all.size()),
        locks_(all.size()),
        awaited_(all.size()) {
    for (SelectCase* each : all) {
      if (each->kind == SelectCase::Kind::fallback && fallback_ == nullptr) fallback_ = each;
      if (each->kind != SelectCase::Kind::ordinary) continue;
      auto* bound = new (cases_.add()) BoundCase{each, each->bind()};
      new (order_.add()) BoundCase*(bound);
      if (bound->to.lock != nullptr) new (locks_.add()) SpinLock*(bound->to.lock);
      descriptors_ += bound->to.awaited.kind == Awaited::Kind::descriptor ? 1 : 0;
      if (bound->to.due < options_.until) {
        options_.until = bound->to.due;
        first_due_ = each;
      }
    }
    if (std::ranges::adjacent_find(locks_, std::greater_equal()) != locks_.end()) {
      std::ranges::sort(locks_);
      locks_.cut_at(std::unique(locks_.begin(), locks_.end()));
    }
  }

  // Null if it was interrupted, or could not poll.
  SelectCase* run() {
    outcome_ = waiter_.cancellation_point();
    while (!is_interruption(outcome_) && poll_error_ == 0) {
      if (SelectCase* committed = round()) return committed;
      if (!is_interruption(outcome_)) outcome_ = waiter_.interruption();
    }
    return nullptr;
  }
  [[nodiscard]] absl::Status failure() const {
    return poll_error_ != 0 ? errno_status(poll_error_, "select") : to_status(outcome_, "select");
  }

 private:
  SelectCase* round() ABSL_NO_THREAD_SAFETY_ANALYSIS {
    {
      const SimulationHold hold;  // An item's move or destructor may signal.
      WakeList chosen;
      for (SpinLock* lock : locks_) lock->lock();
      const absl::Cleanup unlock = [this]() ABSL_NO_THREAD_SAFETY_ANALYSIS {
        for (SpinLock* lock : locks_) lock->unlock();
      };
      if (descriptors_ > 1) probe_together();
      // Each is drawn from those that are still untried, which shuffles only as far as is needed.
      for (BoundCase*& each : order_) {
        std::swap(each, (&each)[dice_.below(order_.end() - &each)]);
        if (each->of->try_commit(chosen)) return each->of;
      }
      if (fallback_ != nullptr) return fallback_;
      if ((!waiter_.is_fiber() && !prepare_to_poll()) || !join_lists()) return nullptr;
      waiter_.open_wait(Interruptible::yes);
    }
    awaited_.cut_at(awaited_.begin());
    for (const BoundCase& each : cases_) new (awaited_.add()) Awaited(each.to.awaited);
    options_.awaited = Awaited::any("select", {awaited_.begin(), awaited_.end()});
    outcome_ = waiter_.park(options_);
    SelectCase* performed = leave_lists();
    return outcome_ == Outcome::elapsed ? first_due_ : performed;
  }

  // If the syscall fails, each case makes its own.
  [[gnu::noinline]] void probe_together() {
    PerCase<pollfd> entries(descriptors_);
    PerCase<SelectCase*> askers(descriptors_);
    for (const BoundCase& each : cases_) {
      if (pollfd entry = {}; each.of->to_probe(entry)) {
        new (entries.add()) pollfd(entry);
        new (askers.add()) SelectCase*(each.of);
      }
    }
    const std::size_t count = entries.end() - entries.begin();
    if (count == 0 || kernel->poll(entries.begin(), count, 0) < 0) return;
    const pollfd* answer = entries.begin();
    for (SelectCase* asker : askers) asker->note_probe(*answer++);
  }

  [[gnu::noinline]] bool prepare_to_poll() {
    for (const BoundCase& each : cases_) {
      pollfd entry = {};
      if (!each.of->to_poll(entry)) continue;
      if (!polled_) polled_.emplace();
      poll_error_ = polled_->add(entry).error;
      if (poll_error_ != 0) return false;
      options_.polled = polled_->entries();
    }
    return true;
  }

  // One by one, since what a descriptor is registered for depends on who is listed.
  bool join_lists() {
    for (const BoundCase& each : cases_) {
      if (!each.of->get_ready_to_wait(waiter_)) [[unlikely]] {
        for (const BoundCase& joined : cases_) {
          if (joined.to.list != nullptr) joined.to.list->leave(*joined.to.wait_node);
        }
        return false;
      }
      if (each.to.list == nullptr) continue;
      each.to.wait_node->runnable = &waiter_;
      each.to.list->push(*each.to.wait_node);
    }
    return true;
  }

  // Returns the case, if any, that was performed by whoever ended the wait.
  SelectCase* leave_lists() {
    SelectCase* performed = nullptr;
    for (const BoundCase& each : cases_) {
      if (each.to.list == nullptr) continue;
      // Whoever chose it may have destroyed its list by now.
      if (each.to.wait_node->chosen) {
        if (each.of->was_performed()) performed = each.of;
      } else {
        const SpinGuard guard(*each.to.lock);
        each.to.list->leave(*each.to.wait_node);
      }
    }
    return performed;
  }

  Waiter& waiter_;
  Dice dice_;
  PerCase<BoundCase> cases_;
  PerCase<BoundCase*> order_;
  PerCase<SpinLock*> locks_;
  PerCase<Awaited> awaited_;  // Made beforehand, since nothing may throw once the wait is open.
  SelectCase* fallback_ = nullptr;
  SelectCase* first_due_ = nullptr;
  ParkOptions options_;
  Outcome outcome_ = Outcome::ok;
  int poll_error_ = 0;
  std::size_t descriptors_ = 0;  // How many of the cases wait for one.
  std::optional<PollSet> polled_;
};

}  // namespace

[[gnu::noinline]] absl::StatusOr<std::size_t> run_select(std::span<SelectCase* const> cases) {
  Selection selection(Waiter::current_on_entry(), Dice::on_entry(), cases);
  SelectCase* committed = selection.run();
  if (committed == nullptr) return selection.failure();
  if (absl::Status failure = committed->failure(); !failure.ok()) return failure;
  return std::ranges::find(cases, committed) - cases.begin();
}

}  // namespace fiberio::detail
