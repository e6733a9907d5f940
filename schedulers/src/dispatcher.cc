#include <algorithm>
#include <stdexcept>
#include <utility>

#include <absl/strings/str_cat.h>

#include <fiberio/schedulers/detail/dispatcher.h>
#include <fiberio/schedulers/detail/fatal.h>

namespace fiberio::detail {
namespace {

constexpr auto kRelaxed = std::memory_order_relaxed;

}  // namespace

[[gnu::tls_model("initial-exec")]] constinit thread_local WorkerSlot* current_slot = nullptr;

// Most wakeups come from the fiber's own worker. That case comes first, and saves no register.
[[gnu::noinline]] void Wakeable::schedule(Wakeup wakeup) {
  WorkerSlot* here = WorkerSlot::current_on_entry();
  if (here == nullptr || here != home()) [[unlikely]] {
    return schedule_from_afar(wakeup);
  }
  here->status().count(WorkerStatus::waiting, -1, true);
  here->dispatch(*this, wakeup);
}

[[gnu::noinline]] void Wakeable::schedule_from_afar(Wakeup wakeup) {
  WorkerSlot* slot = home();
  if (slot == nullptr) return wake_directly_(*this);
  slot->status().count(WorkerStatus::waiting, -1, false);
  WorkerSlot* here = WorkerSlot::current_on_entry();
  if (here != nullptr && &here->dispatcher() == &slot->dispatcher()) {
    here->dispatch(*this, wakeup);
  } else {
    slot->dispatcher().dispatch_from_outside(*this, wakeup);
  }
}

void Dispatcher::start() {
  policy_->start(Workers(statuses_));
  moves_fibers_ = slots_.size() > 1 && policy_->moves_fibers();
  policy_sees_pinned_ = policy_->sees_pinned();
  groups_ = std::min(policy_->groups(), kMaxGroups);
  const bool times_turns = policy_->times_turns();
  for (WorkerSlot* slot : slots_) slot->set_slow_path(WorkerSlot::timed, times_turns);
}

void Dispatcher::check_group(int group) const {
  if (group >= 0 && group < groups_) return;
  throw std::invalid_argument(
      absl::StrCat("group ", group, " is unknown; the policy has groups 0 to ", groups_ - 1));
}

void Dispatcher::attach(Observer::Tool tool, Observer& observer) {
  observers_[static_cast<int>(tool)].store(&observer, std::memory_order_release);
  observer.on_attach();
}

[[gnu::noinline]] void Dispatcher::dispatch_from_outside(Wakeable& fiber, Wakeup wakeup) {
  const Visit visit(*this);
  announce(place(fiber, wakeup, DelaySampler::lone_sample()));
}

[[gnu::noinline]] int Dispatcher::place(Wakeable& fiber, Wakeup wakeup,
                                        DelaySampler::Sample sample) {
  const WorkerSlot& slot = wakeup.waker != kNoWorker ? *slots_[wakeup.waker] : *fiber.home();
  if ((slot.slow_path() & WorkerSlot::traced) != 0 && wakeup.reason != Wakeup::Reason::yield) {
    tell_observers(&Observer::on_wakeup, fiber, wakeup);
  }
  const int pin = fiber.pin();
  fiber.sampled_at_ = sample.microseconds;
  fiber.sample_weight_ = sample.weight;
  fiber.is_marked_ = sample.weight != 0 || pin != kNoWorker;
  if (pin == kNoWorker || fiber.is_tied_ || policy_sees_pinned_) {
    return policy_->enqueue(fiber, wakeup);
  }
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
  for (Backoff backoff; has_visitors();) backoff.pause();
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
  if (slot.status_.state.load(kRelaxed) == WorkerSlot::State::running) share_spare_work();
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
      has_peers_(has_peers) {
  if (borrowed) status_.state.store(State::away, kRelaxed);
  status_.is_absent = borrowed;
  dispatcher.statuses_.push_back(&status_);
  dispatcher.slots_.push_back(this);
}

[[gnu::noinline]] WorkerSlot* WorkerSlot::current() {
  WorkerSlot* slot = current_slot;
  asm volatile("" : "+r"(slot));
  return slot;
}

void WorkerSlot::set_slow_path(SlowPath reason, bool on) {
  on ? slow_path_.fetch_or(reason, std::memory_order_release)
     : slow_path_.fetch_and(static_cast<std::uint8_t>(~reason), std::memory_order_release);
}

void WorkerSlot::wake() {
  fence();
  if (!wake_if(State::sleeping)) wake_if(State::away);
}

bool WorkerSlot::wake_if(State state) {
  const State woken = state == State::sleeping ? State::searching : State::running;
  if (status_.state.load(kRelaxed) != state ||
      !status_.state.compare_exchange_strong(state, woken, kRelaxed)) {
    return false;
  }
  if (woken == State::searching) dispatcher_.searching_.fetch_add(1, kRelaxed);
  tickle();
  return true;
}

void WorkerSlot::set_stuck(bool is_stuck) {
  dispatcher_.stuck_ += is_stuck ? 1 : -1;
  status_.is_stuck = is_stuck;
  if (!is_stuck) return;
  fence();
  dispatcher_.share_spare_work();
}

void WorkerSlot::relieve_stuck_peer() {
  if (dispatcher_.stuck_ == 0 || status_.is_stuck) return;
  const auto workers = static_cast<int>(dispatcher_.slots_.size());
  for (int left = workers; left > 0; --left) {
    last_relieved_ = (last_relieved_ + 1) % workers;
    if (last_relieved_ == index_ || !dispatcher_.statuses_[last_relieved_]->is_stuck) continue;
    policy_.relieve(last_relieved_, index_);
    return dispatcher_.announce(index_);  // A thief may have looked while they were on their way.
  }
}

[[gnu::noinline]] int WorkerSlot::place_slow(Wakeable& fiber, Wakeup wakeup) {
  return dispatcher_.place(fiber, wakeup,
                           sampler_.is_due() ? sampler_.take() : DelaySampler::Sample());
}

// True if the fiber is this worker's to run.
bool WorkerSlot::keep_or_pass_on(Wakeable& fiber) {
  if (const int pin = fiber.pin(); pin != kNoWorker && pin != index_) {
    dispatcher_.slots_[pin]->pinned_.push(fiber, false);
    dispatcher_.announce(pin);
    return false;
  }
  if (std::exchange(fiber.is_marked_, false) && fiber.sample_weight_ != 0) {
    sampler_.record({.microseconds = fiber.sampled_at_, .weight = fiber.sample_weight_});
  }
  return true;
}

[[gnu::noinline]] Runnable* WorkerSlot::admit_marked(Wakeable& fiber) {
  Runnable* candidate = &fiber;
  while (candidate != nullptr && !keep_or_pass_on(static_cast<Wakeable&>(*candidate))) {
    candidate = policy_.dequeue(index_);
  }
  return candidate;
}

Runnable* WorkerSlot::next_with_pinned() {
  policys_turn_ = !policys_turn_;
  Runnable* fiber = policys_turn_ ? admit(policy_.dequeue(index_)) : nullptr;
  return fiber != nullptr ? fiber : admit(pinned_.pop());
}

void WorkerSlot::begin_search() {
  status_.state.store(State::searching, kRelaxed);
  dispatcher_.idle_.fetch_add(1, kRelaxed);
  dispatcher_.searching_.fetch_add(1, kRelaxed);
}

void WorkerSlot::begin_sleep() {
  sampler_.restart();
  status_.state.store(State::sleeping, kRelaxed);
  dispatcher_.searching_.fetch_sub(1, kRelaxed);
  fence();
}

bool WorkerSlot::end_sleep() {
  if (status_.state.exchange(State::searching, kRelaxed) == State::searching) return true;
  dispatcher_.searching_.fetch_add(1, kRelaxed);
  return false;
}

void WorkerSlot::end_search() {
  status_.state.store(State::running, kRelaxed);
  dispatcher_.idle_.fetch_sub(1, kRelaxed);
  dispatcher_.searching_.fetch_sub(1, kRelaxed);
  if (!has_peers_) return;
  fence();
  dispatcher_.share_spare_work();
}

void WorkerSlot::go_away() {
  status_.state.store(State::away, kRelaxed);
  fence();
}

void WorkerSlot::come_back() { status_.state.store(State::running, kRelaxed); }

}  // namespace fiberio::detail
