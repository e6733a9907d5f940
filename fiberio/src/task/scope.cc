#include <utility>

#include <absl/status/statusor.h>
#include <absl/strings/str_cat.h>

#include <fiberio/schedulers/detail/fatal.h>

#include "runtime/runtime_state.h"
#include "task/scope_state.h"

namespace fiberio {
namespace detail {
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

ScopeState::ScopeState(FiberState& owner, const ErrorHandler* on_error)
    : Guard(Kind::nested, TimePoint::max()),
      owner_(owner),
      runtime_(owner.host().runtime()),
      on_error_(on_error) {
  const SpinGuard guard(owner_.lock());
  enclosing_ = std::exchange(owner_.innermost_scope, this);
}

absl::Status ScopeState::run(absl::FunctionRef<absl::Status(Scope&)> body) {
  settle([&] { return body(*this); }, false);
  join_children();
  if (exception_) std::rethrow_exception(exception_);
  if (!failure_.ok()) return std::move(failure_);
  // Members that return void have no way to say that they were cut short, so look again.
  Outcome outside = owner_.interruption_from(*outer);
  if (outside == Outcome::ok && deadline.load() != TimePoint::max()) {
    outside = Outcome::deadline_exceeded;
  }
  return to_status(outside, "with_scope");
}

void ScopeState::spawn_child(SpawnOptions* options, const TaskRecipe& task) {
  FiberState& fiber = runtime_.create_fiber(options, task);
  auto& child = static_cast<ScopeChild&>(fiber.task());
  child.scope = this;
  child.fiber = &fiber;
  fiber.make_child_of(*this);
  {
    const SpinGuard guard(owner_.lock());
    children_.push_back(child);
  }
  runtime_.launch(fiber);
}

void ScopeState::run_child(ScopeChild& child) {
  settle([&] { return child.call(); }, on_error_ != nullptr);
  child.fiber->destroy_locals();
  const SpinGuard guard(owner_.lock());
  children_.erase(children_.iterator_to(child));
}

// Runs the body or a child, and deals with how it ended.
void ScopeState::settle(absl::FunctionRef<absl::Status()> member, bool isolated) {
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
  if (status.ok() && !exception) return;

  if (!exception && is_interruption(status)) {
    if (absl::IsCancelled(status) && cancelled.load()) return;
    if (absl::IsDeadlineExceeded(status) && deadline.load() != TimePoint::max()) return;
    // The others should fail with the same interruption, not with kCancelled. A Timeout can be
    // reset, so the scope takes the deadline for its own.
    const Outcome outside = Waiter::current().interruption_from(*outer);
    if (outside == Outcome::deadline_exceeded) move_deadline(now());
    if (outside != Outcome::ok) return;
  }
  if (isolated) {
    report(exception ? status_from(exception) : std::move(status));
  } else {
    fail(std::move(status), std::move(exception));
  }
}

void ScopeState::report(absl::Status status) {
  Waiter& waiter = Waiter::current();
  SpinGuard guard(owner_.lock());
  if (std::exchange(reporting_, true)) {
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
  reporting_ = next != nullptr;
  guard.unlock();
  if (next != nullptr) next->wake();
}

void ScopeState::fail(absl::Status status, std::exception_ptr exception) {
  if (failed_.exchange(true, std::memory_order_relaxed)) return;
  failure_ = std::move(status);
  exception_ = std::move(exception);
  cancel_all();
}

void ScopeState::cancel_all() {
  // Set under the lock, which the owner takes before it destroys the scope.
  const SpinGuard guard(owner_.lock());
  if (!cancelled.exchange(true)) owner_.cancel_waits(shields, enclosing_);
}

// Children are born detached, and free themselves. The owner takes back one at a time and joins it,
// which lets it run in the owner's turn.
void ScopeState::join_children() {
  SpinGuard guard(owner_.lock());
  while (!children_.empty()) {
    FiberState& fiber = *children_.front().fiber;
    fiber.reattach();
    guard.unlock();
    fiber.wait_until_finished(Interruptible::no, true);
    fiber.detach();
    guard.lock();
  }
  owner_.innermost_scope = enclosing_;
}

void ScopeChild::run() { scope->run_child(*this); }

absl::Status run_scope(absl::FunctionRef<absl::Status(Scope&)> body, const ErrorHandler* on_error) {
  FiberState* owner = Waiter::current().as_fiber();
  if (owner == nullptr) fatal("with_scope is called outside a fiber");
  return ScopeState(*owner, on_error).run(body);
}

}  // namespace detail

void Scope::start(SpawnOptions* options, const detail::TaskRecipe& task) {
  const detail::SimulationPoints points;
  static_cast<detail::ScopeState*>(this)->spawn_child(options, task);
}

void Scope::cancel() {
  const detail::SimulationPoints points;
  static_cast<detail::ScopeState*>(this)->cancel_all();
}

}  // namespace fiberio
