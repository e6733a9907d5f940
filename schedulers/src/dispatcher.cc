#include <absl/strings/str_cat.h>

#include <fiberio/schedulers/detail/dispatcher.h>
#include <fiberio/schedulers/detail/fatal.h>
#include <fiberio/schedulers/detail/wait_list.h>

namespace fiberio {
namespace {

constexpr auto kRelaxed = std::memory_order_relaxed;

}  // namespace

bool Workers::is_idle(int worker) const {
  using State = detail::WorkerSlot::State;
  const State state = slots_[worker]->state_.load(kRelaxed);
  return state == State::searching || state == State::sleeping;
}

bool Workers::is_absent(int worker) const { return slots_[worker]->absent_.load(kRelaxed); }

int Workers::started_fibers(int worker) const {
  const detail::WorkerSlot& slot = *slots_[worker];
  return static_cast<int>(slot.arrivals_ - slot.emigrants_.load(kRelaxed));
}

namespace detail {

[[gnu::tls_model("initial-exec")]] constinit thread_local WorkerSlot* current_slot = nullptr;

// The usual case comes first, and saves hardly a register.
[[gnu::noinline]] void RunnableAccess::schedule(Runnable& runnable, Wakeup wakeup) {
  WorkerSlot* here = WorkerSlot::current_on_entry();
  Dispatcher* dispatcher = runnable.dispatcher_;
  if (here != nullptr && &here->dispatcher_ == dispatcher) [[likely]] {
    here->dispatch(runnable, wakeup);
  } else if (dispatcher != nullptr) {
    dispatcher->dispatch_from_outside(runnable, wakeup);
  } else {
    runnable.wake_directly();
  }
}

void Dispatcher::start() { policy_->start(Workers(slots_)); }

[[gnu::noinline]] void Dispatcher::dispatch_from_outside(Runnable& fiber, Wakeup wakeup) {
  const Visit visit(*this);
  announce(place(fiber, wakeup));
}

[[gnu::noinline]] int Dispatcher::place(Runnable& fiber, Wakeup wakeup) {
  WakeupListener* listener = listener_.load(std::memory_order_acquire);
  if (listener != nullptr && wakeup.reason != Wakeup::Reason::yield) {
    listener->on_wakeup(fiber, wakeup);
  }
  const int pin = fiber.pin_;
  if (pin == kNoWorker || ignores_pins_) return policy_->enqueue(fiber, wakeup);
  slots_[pin]->pinned_.push(fiber, pin == wakeup.waker);
  return pin;
}

// The increment reaches wait_for_visitors along with whatever the visitor leaves to be finished.
Dispatcher::Visit::Visit(Dispatcher& dispatcher) : visitors_(dispatcher.visitors_) {
  visitors_.fetch_add(1, kRelaxed);
}

Dispatcher::Visit::~Visit() {
  tsan_release(&visitors_);
  visitors_.fetch_sub(1, std::memory_order_release);
}

void Dispatcher::wait_for_visitors() const {
  for (Backoff backoff; visitors_.load(std::memory_order_acquire) != 0;) backoff.pause();
  tsan_acquire(&visitors_);
}

void Dispatcher::announce(int worker) {
  fence();
  if (worker == kAnyWorker) {
    if (needs_searcher()) wake_any();
    // Only worker 0 is ever away. It is the last resort, since it may not be back soon.
    if (idle_.load(kRelaxed) == 0) slots_[0]->wake_if(WorkerSlot::State::away);
    return;
  }
  if (worker < 0 || worker >= std::ssize(slots_)) {
    fatal(absl::StrCat("the policy chose worker ", worker, " of ", slots_.size()));
  }
  WorkerSlot& slot = *slots_[worker];
  if (slot.wake_if(WorkerSlot::State::sleeping)) return;
  slot.wake_if(WorkerSlot::State::away);
  if (slot.state_.load(kRelaxed) == WorkerSlot::State::running) share_spare_work();
}

bool Dispatcher::needs_searcher() const {
  return searching_.load(kRelaxed) <= 0 && idle_.load(kRelaxed) > 0;
}

void Dispatcher::share_spare_work() {
  if (needs_searcher() && policy_->has_spare_work()) wake_any();
}

void Dispatcher::wake_any() {
  for (WorkerSlot* slot : slots_) {
    if (slot->wake_if(WorkerSlot::State::sleeping)) return;
  }
}

WorkerSlot::WorkerSlot(Dispatcher& dispatcher, bool has_peers, bool borrowed)
    : dispatcher_(dispatcher),
      policy_(dispatcher.policy()),
      index_(static_cast<std::int16_t>(dispatcher.slots_.size())),
      has_peers_(has_peers),
      state_(borrowed ? State::away : State::running),
      absent_(borrowed) {
  dispatcher.slots_.push_back(this);
}

[[gnu::noinline]] WorkerSlot* WorkerSlot::current() {
  WorkerSlot* slot = current_slot;
  asm volatile("" : "+r"(slot));
  return slot;
}

void WorkerSlot::wake() {
  fence();
  if (!wake_if(State::sleeping)) wake_if(State::away);
}

bool WorkerSlot::wake_if(State state) {
  const State woken = state == State::sleeping ? State::searching : State::running;
  if (state_.load(kRelaxed) != state || !state_.compare_exchange_strong(state, woken, kRelaxed)) {
    return false;
  }
  if (woken == State::searching) dispatcher_.searching_.fetch_add(1, kRelaxed);
  tickle();
  return true;
}

Runnable* WorkerSlot::next_with_pinned() {
  policys_turn_ = !policys_turn_;
  Runnable* fiber = policys_turn_ ? policy_.dequeue(index_) : nullptr;
  return fiber != nullptr ? fiber : pinned_.pop();
}

void WorkerSlot::begin_search() {
  state_.store(State::searching, kRelaxed);
  dispatcher_.idle_.fetch_add(1, kRelaxed);
  dispatcher_.searching_.fetch_add(1, kRelaxed);
}

void WorkerSlot::begin_sleep() {
  state_.store(State::sleeping, kRelaxed);
  dispatcher_.searching_.fetch_sub(1, kRelaxed);
  fence();
}

bool WorkerSlot::end_sleep() {
  if (state_.exchange(State::searching, kRelaxed) == State::searching) return true;
  dispatcher_.searching_.fetch_add(1, kRelaxed);
  return false;
}

void WorkerSlot::end_search() {
  state_.store(State::running, kRelaxed);
  dispatcher_.idle_.fetch_sub(1, kRelaxed);
  dispatcher_.searching_.fetch_sub(1, kRelaxed);
  if (!has_peers_) return;
  fence();
  dispatcher_.share_spare_work();
}

void WorkerSlot::go_away() {
  state_.store(State::away, kRelaxed);
  fence();
}

void WorkerSlot::come_back() { state_.store(State::running, kRelaxed); }

}  // namespace detail
}  // namespace fiberio
