#include <atomic>
#include <exception>
#include <utility>

#include <absl/status/statusor.h>
#include <absl/strings/str_cat.h>

#include <fiberio/runtime/scope.h>
#include <fiberio/schedulers/detail/fatal.h>

#include "task/executor.h"
#include "task/join.h"
#include "task/spawn.h"
#include "wait/cancel_group.h"

namespace fiberio {
namespace detail {

// One with_scope. CancelGroup has its list of children, and how an interruption reaches them.
class ScopeState : public Scope, public CancelGroup {
 public:
  ScopeState(FiberState& owner, const ErrorHandler* on_error)
      : Scope(Executor::of(owner.host())),
        owner_(owner),
        outside_(enclosing_ != nullptr ? *enclosing_ : CancelState{.verdict = &owner.own_verdict}),
        on_error_(on_error) {}

  absl::Status run(absl::FunctionRef<absl::Status(Scope&)> body);
  void add_child(NewFiber created);
  void run_child(ScopeChild& child);

 private:
  template <class Member>
  void run_member(Member member, bool is_isolated);
  void settle(absl::Status status, std::exception_ptr exception, bool is_isolated);
  void report(absl::Status status);
  void fail(absl::Status status, std::exception_ptr exception);
  void join_children();

  FiberState& owner_;
  const CancelState outside_;
  Relaxed<bool> has_expired_;

  // The first to set the flag writes the rest, which the owner reads after joining it.
  std::atomic<bool> failed_ = false;
  absl::Status failure_;
  std::exception_ptr exception_;

  const ErrorHandler* on_error_;
  bool is_reporting_ ABSL_GUARDED_BY(owner_.lock()) = false;
  WaitList reporters_ ABSL_GUARDED_BY(owner_.lock());
};

namespace {

absl::Status status_from(const std::exception_ptr& exception) {
  const auto message = [&] { return absl::StrCat("a child threw: ", describe(exception)); };
  try {
    std::rethrow_exception(exception);
  } catch (const absl::BadStatusOrAccess& error) {
    return error.status();
  } catch (...) {
    return error_status(absl::StatusCode::kUnknown, message);
  }
}

}  // namespace

// Runs the body or a child, and deals with how it ended.
template <class Member>
[[gnu::always_inline]] inline void ScopeState::run_member(Member member, bool is_isolated) {
  absl::Status status;
  std::exception_ptr exception;
  try {
    status = member();
  } catch (const absl::BadStatusOrAccess& error) {
    status = error.status();
    if (!Waiter::current().explains(status)) exception = std::current_exception();
  } catch (...) {
    exception = std::current_exception();
  }
  if (!status.ok() || exception) settle(std::move(status), std::move(exception), is_isolated);
}

absl::Status ScopeState::run(absl::FunctionRef<absl::Status(Scope&)> body) {
  run_member([&] { return body(*this); }, false);
  join_children();
  if (exception_) std::rethrow_exception(exception_);
  if (!failure_.ok()) return std::move(failure_);
  // Members that return void have no way to say that they were cut short, so look again.
  Outcome outcome = owner_.interruption_under(outside_);
  if (outcome == Outcome::ok && has_expired_) outcome = Outcome::deadline_exceeded;
  return to_status(outcome, "with_scope");
}

// A child is detached from the start, and frees itself.
inline void ScopeState::add_child(NewFiber created) {
  FiberState& fiber = *created.fiber;
  auto& child = static_cast<ScopeChild&>(*created.task);
  child.group = this;
  child.waiter = &fiber;
  fiber.innermost_scope = this;
  fiber.is_child = true;
  fiber.is_detached.store(true, std::memory_order_relaxed);
  const SpinGuard guard(owner_.lock());
  members_.push_back(child);
}

inline void ScopeState::run_child(ScopeChild& child) {
  run_member([&] { return child.call(); }, on_error_ != nullptr);
  child.waiter->destroy_locals();
  child.waiter->innermost_scope = nullptr;
  const SpinGuard guard(owner_.lock());
  members_.erase(members_.iterator_to(child));
}

void ScopeState::settle(absl::Status status, std::exception_ptr exception, bool is_isolated) {
  if (!exception && is_interruption(status)) {
    if (absl::IsCancelled(status) && verdict->load() == Verdict::cancelled) return;
    if (absl::IsDeadlineExceeded(status) && (has_expired_ || verdict->load() == Verdict::expired)) {
      return;
    }
    // The others should fail with the same interruption, not with kCancelled. A Timeout can be
    // reset, so the scope makes the expiry its own.
    const Outcome outside = Waiter::current().interruption_under(outside_);
    if (outside == Outcome::deadline_exceeded) {
      has_expired_ = true;
      raise(Verdict::expired);
    }
    if (outside != Outcome::ok) return;
  }
  if (is_isolated) {
    report(exception ? status_from(exception) : std::move(status));
  } else {
    fail(std::move(status), std::move(exception));
  }
}

void ScopeState::report(absl::Status status) {
  Waiter& waiter = Waiter::current();
  SpinGuard guard(owner_.lock());
  if (std::exchange(is_reporting_, true)) {
    WaitNode wait_node(waiter);
    waiter.wait_in(reporters_, wait_node, guard, {{"report to a Scope", this}}, Interruptible::no);
  } else {
    guard.unlock();
  }
  try {
    (*on_error_)(std::move(status));
  } catch (...) {
    fail(absl::OkStatus(), std::current_exception());
  }
  guard.lock();
  const WaitNode* next = reporters_.choose_one();
  is_reporting_ = next != nullptr;
  guard.unlock();
  if (next != nullptr) next->wake();
}

void ScopeState::fail(absl::Status status, std::exception_ptr exception) {
  if (failed_.exchange(true, std::memory_order_relaxed)) return;
  failure_ = std::move(status);
  exception_ = std::move(exception);
  raise(Verdict::cancelled);
}

// The owner takes back one child at a time and joins it, which lets a new one run in the owner's
// turn. Once all have started it waits for the last, by whose end the others have often ended too.
void ScopeState::join_children() {
  SpinGuard guard(owner_.lock());
  while (!members_.empty()) {
    Waiter* last = members_.back().waiter;
    auto& fiber = static_cast<FiberState&>(last->started() ? *last : *members_.front().waiter);
    // A listed child has not reached its end, and takes this lock on its way there.
    fiber.is_detached.store(false, std::memory_order_relaxed);
    guard.unlock();
    join_uninterruptibly(fiber);
    detach(fiber);
    guard.lock();
  }
  close();
}

void ScopeChild::run() { static_cast<ScopeState*>(group)->run_child(*this); }

absl::Status run_scope(absl::FunctionRef<absl::Status(Scope&)> body, const ErrorHandler* on_error) {
  FiberState* owner = FiberState::of(Waiter::current());
  if (owner == nullptr) fatal("with_scope is called outside a fiber");
  return ScopeState(*owner, on_error).run(body);
}

}  // namespace detail

void Scope::start(detail::NewFiber child) {
  const detail::SimulationPoints points;
  static_cast<detail::ScopeState*>(this)->add_child(child);
  detail::Worker* here = detail::Worker::current();
  const detail::FiberState* parent = detail::FiberState::running_on(here);
  if (parent == nullptr || parent->inheritance) detail::pass_on_inheritance(*child.fiber);
  launch(child);
  if (here != nullptr && here->count_spawn()) detail::end_long_turn_of_spawner();
}

void Scope::cancel() {
  const detail::SimulationPoints points;
  static_cast<detail::ScopeState*>(this)->raise(detail::Verdict::cancelled);
}

}  // namespace fiberio
