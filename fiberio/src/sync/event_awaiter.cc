// A suspended coroutine is a Suspension on the heap, which waits in the Event's list as a fiber
// would. Four parties race to claim its WaitWord: the Event, the runtime's shutdown, an interrupted
// sync_wait, and the destruction of the frame. The winner launches a fiber, so each Suspension gets
// exactly one, and that fiber frees it.
//
// The coroutine holds the Event's lock until it has joined every list. Either the Event has chosen
// it, under that lock, or the fiber takes the lock to leave the list. So the fiber finds it whole.
//
// The fiber and the frame's destruction each exchange `is_taken_`, and the fiber touches the frame
// and the Event only if it came first. The exchange is the destroyer's last access, unless it has
// claimed the wait, so it releases; the fiber acquires before it frees.
//
// A Suspension is listed with its runtime until its fiber starts. It does not hold up drain while
// it waits, but shutdown takes a hold for each one that is listed. So the runtime outlives a waker
// that has claimed the wait and has yet to launch.

#include <atomic>
#include <memory>
#include <tuple>
#include <utility>
#include <vector>

#include <fiberio/schedulers/detail/fatal.h>
#include <fiberio/sync/detail/event_awaiter.h>

#include "runtime/launcher.h"
#include "sync/await_group.h"

namespace fiberio::detail {
namespace {

constexpr const char* kWhat = "co_await a Future";

}  // namespace

using ShardHook =
    boost::intrusive::list_base_hook<boost::intrusive::tag<struct InShard>,
                                     boost::intrusive::link_mode<boost::intrusive::normal_link>>;

class EventAwaiter::Suspension final : public Launcher, public StacklessWait, public ShardHook {
 public:
  Suspension(EventAwaiter& awaiter, std::coroutine_handle<> coroutine, const FiberState& fiber);

  // Returns false if the Event is set. Otherwise this and the frame may be gone on return.
  bool begin();
  void abandon();

  using Launcher::launch;
  void hold_up_drain() {
    if (!std::exchange(holds_up_drain_, true)) registry().hold();
  }

 private:
  static void on_wake(Wakeable& self);
  Registry& registry() { return RuntimeState::of(Launcher::home()).registry(); }
  void adjust(FiberState& fiber) override;
  void run() override;
  void leave_event();

  EventAwaiter& awaiter_;
  const std::coroutine_handle<> coroutine_;
  Shard& shard_;
  const std::unique_ptr<AwaitGroup::Member> member_ = AwaitGroup::Member::of_caller();
  Inheritance inheritance_;
  const bool has_hooks_;
  bool holds_up_drain_ = false;  // Under the shard's lock, for as long as it is listed.
  std::atomic<bool> is_taken_ = false;
};

// The Suspensions that began on one worker. Its lock is taken after an Event's.
class alignas(64) EventAwaiter::Shard {
 public:
  void add(Suspension& suspension, WakeList& chosen) {
    const SpinGuard guard(lock_);
    listed_.push_back(suspension);
    if (is_shut_down_) cancel(suspension, chosen);
  }

  // Gets it a fiber, now or when an earlier one has started.
  void launch(Suspension& suspension) {
    SpinGuard guard(lock_);
    if (starting_ == kMostStarting) [[unlikely]] {
      suspension.hold_up_drain();
      backlog_.splice(backlog_.end(), listed_, listed_.iterator_to(suspension));
      return;
    }
    ++starting_;
    guard.unlock();
    suspension.launch();
  }

  // For its fiber, on starting.
  void remove(Suspension& suspension) {
    SpinGuard guard(lock_);
    listed_.erase(listed_.iterator_to(suspension));
    if (is_empty(backlog_)) [[likely]] {
      --starting_;
      return;
    }
    Suspension& next = backlog_.front();
    listed_.splice(listed_.end(), backlog_, backlog_.begin());
    guard.unlock();
    next.launch();
  }

  void shut_down() {
    WakeList chosen;
    const SpinGuard guard(lock_);
    is_shut_down_ = true;
    for (Suspension& suspension : listed_) cancel(suspension, chosen);
  }

 private:
  // Bounds the stacks that are reserved when a million coroutines are woken at once.
  static constexpr int kMostStarting = 1024;

  using List = boost::intrusive::list<Suspension, boost::intrusive::base_hook<ShardHook>,
                                      boost::intrusive::constant_time_size<false>>;

  static void cancel(Suspension& suspension, WakeList& chosen) {
    suspension.hold_up_drain();
    suspension.interrupt(Outcome::cancelled, chosen);
  }

  SpinLock lock_;
  bool is_shut_down_ ABSL_GUARDED_BY(lock_) = false;
  int starting_ ABSL_GUARDED_BY(lock_) = 0;  // Those that are launched, and still listed.
  List listed_ ABSL_GUARDED_BY(lock_);       // All but the backlog.
  List backlog_ ABSL_GUARDED_BY(lock_);      // These are woken, and each holds up drain.
};

class EventAwaiter::Suspensions final : public Service {
 public:
  static constexpr Kind kKind = Kind::coroutines;

  explicit Suspensions(const RuntimeState& runtime) : shards_(runtime.worker_count()) {}

  static Shard& shard_of(const Worker& worker) {
    return RuntimeState::of(worker).service<Suspensions>().shards_[worker.index()];
  }

 private:
  void shut_down() override {
    for (Shard& shard : shards_) shard.shut_down();
  }

  std::vector<Shard> shards_;
};

EventAwaiter::Suspension::Suspension(EventAwaiter& awaiter, std::coroutine_handle<> coroutine,
                                     const FiberState& fiber)
    : Launcher(RuntimeState::of(fiber.host()).home_for_callback(), CallbackNames::get().coroutine,
               -1, false),
      StacklessWait(on_wake),
      awaiter_(awaiter),
      coroutine_(coroutine),
      shard_(Suspensions::shard_of(fiber.host())),
      inheritance_(fiber.inheritance),
      has_hooks_(fiber.spawned_with_hooks) {
  set_priority(fiber.priority());
  set_group(fiber.group());
}

void EventAwaiter::Suspension::adjust(FiberState& fiber) {
  fiber.set_priority(priority());
  fiber.set_group(group());
  fiber.spawned_with_hooks = has_hooks_;
  fiber.inheritance = std::move(inheritance_);
}

bool EventAwaiter::Suspension::begin() {
  Event& event = *awaiter_.event_;
  WakeList chosen;
  const SpinGuard guard(event.lock_);
  if (event.set_) return false;
  awaiter_.suspension_ = this;
  wait_word().open(0);
  event.waiters_.push(wait_node_);
  shard_.add(*this, chosen);
  if (member_ != nullptr) member_->join(*this, chosen);
  return true;
}

void EventAwaiter::Suspension::on_wake(Wakeable& self) {
  auto& suspension = static_cast<Suspension&>(self);
  suspension.shard_.launch(suspension);
}

void EventAwaiter::Suspension::leave_event() {
  Event& event = *awaiter_.event_;
  const SpinGuard guard(event.lock_);
  event.waiters_.leave(wait_node_);
}

void EventAwaiter::Suspension::run() {
  const std::unique_ptr<Suspension> self(this);
  const bool is_abandoned = is_taken_.exchange(true, std::memory_order_acquire);
  tsan_acquire(&is_taken_);
  if (!is_abandoned && !wait_node_.chosen) leave_event();
  shard_.remove(*this);
  if (holds_up_drain_) registry().release();  // From here on this fiber does.
  if (is_abandoned) return;

  awaiter_.suspension_ = nullptr;
  awaiter_.outcome_ = outcome_;
  member_ != nullptr ? member_->resume(coroutine_) : resume_checking_scopes(coroutine_);
}

void EventAwaiter::Suspension::abandon() {
  leave_event();
  WakeList chosen;
  interrupt(Outcome::cancelled, chosen);
  tsan_release(&is_taken_);
  if (is_taken_.exchange(true, std::memory_order_release)) {
    fatal("a coroutine is destroyed while a Future resumes it");
  }
}

bool EventAwaiter::await_ready() {
  outcome_ = Waiter::current().cancellation_point();
  if (outcome_ != Outcome::ok) return true;
  const SpinGuard guard(event_->lock_);
  return event_->set_;
}

bool EventAwaiter::await_suspend(std::coroutine_handle<> coroutine) {
  const FiberState* fiber = FiberState::current();
  if (fiber == nullptr) {
    outcome_ = interruption_in(event_->wait());
    return false;
  }
  auto suspension = std::make_unique<Suspension>(*this, coroutine, *fiber);
  if (!suspension->begin()) return false;
  std::ignore = suspension.release();  // Its fiber frees it.
  return true;
}

void EventAwaiter::abandon() noexcept { suspension_->abandon(); }

absl::Status EventAwaiter::failure() const {
  Waiter::current().note_cancellation();  // So that value() may end this fiber quietly.
  return to_status(outcome_, kWhat);
}

}  // namespace fiberio::detail
