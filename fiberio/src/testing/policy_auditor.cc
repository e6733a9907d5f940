#include "testing/policy_auditor.h"

#include <algorithm>
#include <exception>
#include <thread>
#include <tuple>
#include <utility>

#include <absl/strings/str_cat.h>

#include "base/status.h"

namespace fiberio::detail {
namespace {

std::string name_of_worker(int worker) {
  return worker == kAnyWorker ? "kAnyWorker" : absl::StrCat("worker ", worker);
}

// A wrong answer from withdraw often shows only in a later call.
const char* note_on_withdraw(const StandIn& stand_in) {
  if (!stand_in.withdraw_answer) return "";
  return *stand_in.withdraw_answer ? "; withdraw had returned true for it"
                                   : "; withdraw had returned false for it";
}

}  // namespace

// Makes a call into the policy, without the lock. False if there is no answer to use, because the
// auditor has taken over, before or meanwhile.
template <class Call>
bool PolicyAuditor::forward(Lock& lock, const char* name, Call call) {
  if (has_taken_over_) return false;
  const auto entry = calls_under_way_.emplace(++calls_, name).first;
  lock.unlock();
  std::exception_ptr exception;
  try {
    call();
  } catch (...) {
    exception = std::current_exception();
  }
  lock.lock();
  calls_under_way_.erase(entry);
  if (exception) fail(absl::StrCat("throws from ", name, ": ", describe(exception)));
  return !has_taken_over_;
}

void PolicyAuditor::start(Workers workers) {
  Lock lock(mutex_);
  workers_ = std::vector<PerWorker>(workers.count());
  forward(lock, "start", [&] { policy_->start(workers); });
  forward(lock, "moves_fibers", [&] { moves_fibers_ = policy_->moves_fibers(); });
  forward(lock, "times_turns", [&] { times_turns_ = policy_->times_turns(); });
  forward(lock, "sees_pinned", [&] { sees_pinned_ = policy_->sees_pinned(); });
  forward(lock, "groups", [&] { groups_ = policy_->groups(); });
  if (groups_ < 1) {
    fail(absl::StrCat("has no group for a fiber to start in: groups returned ", groups_));
    groups_ = 1;
  }
}

int PolicyAuditor::enqueue(Runnable& fiber, Wakeup wakeup) {
  if (wakeup.reason == Wakeup::Reason::yield && rotate_for_runtime(fiber, wakeup.waker)) {
    return wakeup.waker;
  }
  Lock lock(mutex_);
  if (has_taken_over_) return fall_back(fiber);
  StandIn& stand_in = stand_in_for(fiber, wakeup.reason == Wakeup::Reason::spawn);
  record_entry(stand_in, "enqueue");
  int worker = kAnyWorker;
  if (!forward(lock, "enqueue", [&] { worker = policy_->enqueue(stand_in, wakeup); }) ||
      !check_worker(worker, "enqueue")) {
    return kAnyWorker;
  }
  stand_in.named_worker = worker;
  return worker;
}

Runnable* PolicyAuditor::dequeue(int worker) {
  Lock lock(mutex_);
  return look(lock, "dequeue", &Policy::dequeue, worker);
}

Runnable* PolicyAuditor::steal(int worker) {
  Lock lock(mutex_);
  return look(lock, "steal", &Policy::steal, worker);
}

Runnable* PolicyAuditor::look(Lock& lock, const char* name, Runnable* (Policy::*find)(int),
                              int worker) {
  workers_[worker].is_bound_for_sleep = false;
  if (worker == busy_worker_) probe_ = Probe::off;  // The prober has lost its turn.
  if (Runnable* fiber = take_from_fallback(worker)) return fiber;
  if (probe_ == Probe::withholding) return nullptr;
  bool has_spare_work = true;
  if (probe_ == Probe::offering) {
    forward(lock, "has_spare_work", [&] { has_spare_work = policy_->has_spare_work(); });
  }
  Runnable* answer = nullptr;
  forward(lock, name, [&] { answer = (*policy_.*find)(worker); });
  rotation_ended_.wait(lock, [&] { return answer == nullptr || answer != rotating_; });

  const StandIn* stand_in = check_exit(answer, name, worker);
  if (stand_in == nullptr) return take_from_fallback(worker);
  if (probe_ == Probe::offering && !has_spare_work) {
    hid_spare_work_ =
        stand_in->named_worker == kAnyWorker || stand_in->named_worker == busy_worker_;
  }
  const auto delay = stand_in->started() ? std::chrono::milliseconds(0) : start_delay_;
  lock.unlock();
  std::this_thread::sleep_for(delay);
  return stand_in->fiber;
}

// The yielding fiber must not start on another worker until the answer has been checked, since a
// bad one leaves this worker nothing else to run. So a look that finds that fiber waits. One
// rotation at a time keeps two from waiting for each other.
Runnable* PolicyAuditor::rotate(Runnable& fiber, int worker) {
  Lock lock(mutex_);
  if (has_taken_over_ || rotating_ != nullptr || probe_ != Probe::off) return nullptr;
  StandIn& stand_in = stand_in_for(fiber);
  record_entry(stand_in, "rotate");
  stand_in.named_worker = worker;
  rotating_ = &stand_in;
  Runnable* answer = nullptr;
  forward(lock, "rotate", [&] { answer = policy_->rotate(stand_in, worker); });
  rotating_ = nullptr;
  rotation_ended_.notify_all();

  if (const StandIn* successor = check_exit(answer, "rotate", worker)) return successor->fiber;
  if (has_taken_over_) return take_from_fallback(worker);  // The fiber itself is there, at least.
  record_exit(stand_in, "a rotate that returned null");
  return nullptr;
}

// Under a sanitizer, or on a machine so slow that a poll is always due, the runtime takes every
// yield the long way, which would leave rotate unchecked. So this rotates for every second one,
// and keeps the successor for the dequeue that follows.
bool PolicyAuditor::rotate_for_runtime(Runnable& fiber, int worker) {
  const bool may_rotate = !times_turns_ && fiber.started() && fiber.pin() == kNoWorker;
  if (!may_rotate || ++yields_ % 2 == 0) return false;
  Runnable* successor = rotate(fiber, worker);
  if (successor == nullptr) return false;
  const Lock lock(mutex_);
  workers_[worker].fallback.push_back(*successor);
  return true;
}

bool PolicyAuditor::withdraw(Runnable& fiber, int worker) {
  Lock lock(mutex_);
  const auto found = by_fiber_.find(&fiber);
  if (found == by_fiber_.end()) return false;
  StandIn& stand_in = *found->second;
  bool is_withdrawn = false;
  if (!forward(lock, "withdraw", [&] { is_withdrawn = policy_->withdraw(stand_in, worker); })) {
    return false;
  }
  stand_in.withdraw_answer = is_withdrawn;
  if (!is_withdrawn) return false;
  if (!stand_in.is_queued) {
    fail(absl::StrCat("withdraws a fiber that it does not hold: it had already come out through ",
                      stand_in.released_by));
  } else if (stand_in.started()) {
    fail("withdraws a fiber that has started");
  }
  return check_exit(&stand_in, "withdraw", worker) != nullptr;
}

void PolicyAuditor::relieve(int stuck, int worker) {
  Lock lock(mutex_);
  forward(lock, "relieve", [&] { policy_->relieve(stuck, worker); });
}

TimePoint PolicyAuditor::next_release(int worker) {
  Lock lock(mutex_);
  TimePoint release = TimePoint::max();
  forward(lock, "next_release", [&] { release = policy_->next_release(worker); });
  throttles_ |= release != TimePoint::max();
  workers_[worker].is_bound_for_sleep = true;
  workers_[worker].release = release;
  return release;
}

bool PolicyAuditor::has_spare_work() const {
  Lock lock(mutex_);
  bool answer = false;
  // Keeping the records is the one thing about this call that is not const.
  const_cast<PolicyAuditor*>(this)->forward(lock, "has_spare_work",
                                            [&] { answer = policy_->has_spare_work(); });
  return answer;
}

int PolicyAuditor::worker_for(int fd) {
  Lock lock(mutex_);
  int worker = kAnyWorker;
  const bool is_valid = forward(lock, "worker_for", [&] { worker = policy_->worker_for(fd); }) &&
                        check_worker(worker, "worker_for");
  return is_valid ? worker : kAnyWorker;
}

void PolicyAuditor::on_turn_end(const Turn& turn, int worker) {
  Lock lock(mutex_);
  if (has_taken_over_) return;
  Turn copy = turn;
  if (turn.fiber != nullptr) copy.fiber = &stand_in_for(*turn.fiber);
  forward(lock, "on_turn_end", [&] { policy_->on_turn_end(copy, worker); });
}

// A fiber keeps one stand-in for life, since a policy may know it by its address or its ticket.
StandIn& PolicyAuditor::stand_in_for(Runnable& fiber, bool is_new) {
  StandIn*& stand_in = by_fiber_[&fiber];
  if (stand_in == nullptr || is_new) {
    stand_in = &stand_ins_.emplace_back(fiber);
    known_.insert(stand_in);
  }
  stand_in->copy_from_fiber();
  return *stand_in;
}

void PolicyAuditor::record_entry(StandIn& stand_in, const char* call) {
  stand_in.is_queued = true;
  stand_in.queued_by = call;
  ++queued_;
}

void PolicyAuditor::record_exit(StandIn& stand_in, const char* call) {
  stand_in.is_queued = false;
  stand_in.released_by = call;
  --queued_;
}

// Records that the answer has left the policy. Null if it is null, or is not to be run.
StandIn* PolicyAuditor::check_exit(Runnable* answer, const char* call, int worker) {
  if (answer == nullptr || has_taken_over_) return nullptr;
  if (!known_.contains(answer)) {
    fail(absl::StrCat("invents a fiber: ", call, " returned one that it was never given"));
    return nullptr;
  }
  auto& stand_in = static_cast<StandIn&>(*answer);
  const bool must_stay =
      !moves_fibers_ && stand_in.started() && stand_in.pin() == kNoWorker && !stand_in.is_movable();
  if (!stand_in.is_queued) {
    fail(absl::StrCat("duplicates a fiber: ", call,
                      " returned one that had already come out through ", stand_in.released_by,
                      note_on_withdraw(stand_in)));
  } else if (must_stay && stand_in.worker() != worker) {
    fail(absl::StrCat("moves a fiber though moves_fibers is false: ", call, " gave worker ", worker,
                      " one that last ran on worker ", stand_in.worker()));
  } else if (stand_in.is_stranded) {
    fail(absl::StrCat("strands a fiber: it was queued by ", stand_in.queued_by, " for ",
                      name_of_worker(stand_in.named_worker),
                      ", and every worker went to sleep; when woken, worker ", worker,
                      " found it"));
  }
  if (has_taken_over_) return nullptr;
  record_exit(stand_in, call);
  ++released_;
  return &stand_in;
}

bool PolicyAuditor::check_worker(int answer, const char* call) {
  if (answer == kAnyWorker || (answer >= 0 && answer < std::ssize(workers_))) return true;
  fail(absl::StrCat("names a worker that is out of range: ", call, " returned ", answer));
  return false;
}

void PolicyAuditor::fail(std::string rule) {
  if (std::exchange(has_taken_over_, true)) return;
  broken_rule_ = std::move(rule);
  probe_ = Probe::off;
  for (const StandIn& stand_in : stand_ins_) {
    if (stand_in.is_queued) fall_back(*stand_in.fiber);
  }
}

// It moves no fiber, and so is right whatever the policy has told the runtime.
int PolicyAuditor::fall_back(Runnable& fiber) {
  const int worker = fiber.pin() != kNoWorker ? fiber.pin() : std::max(fiber.worker(), 0);
  workers_[worker].fallback.push_back(fiber);
  return worker;
}

Runnable* PolicyAuditor::take_from_fallback(int worker) {
  RunQueue& queue = workers_[worker].fallback;
  if (queue.empty()) return nullptr;
  Runnable& fiber = queue.front();
  queue.pop_front();
  return &fiber;
}

PolicyAuditor::Snapshot PolicyAuditor::snapshot() const {
  const Lock lock(mutex_);
  Snapshot result = {
      .has_taken_over = has_taken_over_, .calls = calls_, .released = released_, .queued = queued_};
  if (!calls_under_way_.empty()) {
    std::tie(result.oldest_call, result.call_under_way) = *calls_under_way_.begin();
  }
  for (const PerWorker& worker : workers_) {
    if (!worker.is_bound_for_sleep) continue;
    ++result.bound_for_sleep;
    result.awaits_release |= worker.release != TimePoint::max();
  }
  return result;
}

std::string PolicyAuditor::broken_rule() const {
  const Lock lock(mutex_);
  return broken_rule_;
}

void PolicyAuditor::take_over(std::string rule) {
  const Lock lock(mutex_);
  fail(std::move(rule));
}

void PolicyAuditor::report_rest_with_fibers_queued(std::uint64_t calls) {
  const Lock lock(mutex_);
  if (calls != calls_) return;
  for (StandIn& stand_in : stand_ins_) {
    if (!stand_in.is_queued || !std::exchange(stand_in.is_stranded, true)) continue;
    fail(absl::StrCat("drops a fiber: it was queued by ", stand_in.queued_by,
                      ", and no worker's dequeue or steal returns it", note_on_withdraw(stand_in)));
  }
}

void PolicyAuditor::set_start_delay(std::chrono::milliseconds delay) {
  const Lock lock(mutex_);
  start_delay_ = delay;
}

void PolicyAuditor::begin_probe(int busy_worker) {
  const Lock lock(mutex_);
  if (!has_taken_over_) probe_ = Probe::withholding;
  busy_worker_ = busy_worker;
  hid_spare_work_ = false;
}

void PolicyAuditor::offer_probe() {
  const Lock lock(mutex_);
  if (probe_ == Probe::withholding) probe_ = Probe::offering;
}

bool PolicyAuditor::end_probe() {
  const Lock lock(mutex_);
  probe_ = Probe::off;
  // A release may have come between the two answers, and next_release wakes a worker for that.
  return hid_spare_work_ && !throttles_;
}

}  // namespace fiberio::detail
