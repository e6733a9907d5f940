#include <exception>
#include <stdexcept>
#include <tuple>
#include <utility>

#include <fiberio/runtime/coroutine.h>
#include <fiberio/schedulers/detail/fatal.h>

#include "context/signal_stack.h"
#include "context/stack_pool.h"
#include "context/switch.h"
#include "context/thread_state.h"
#include "task/fiber_state.h"
#include "task/overflow.h"
#include "wait/thread_role.h"

namespace fiberio {
namespace detail {
namespace {

struct Unwind {};

// Never destroyed, so that a static Coroutine is safe.
StackPools& coroutine_stacks() {
  static StackPools& pools = *new StackPools;
  return pools;
}

[[gnu::noinline]] void prepare_thread_for_overflow() {
  static constinit thread_local bool is_prepared = false;
  if (is_prepared || !has_memory_for_a_thread_local()) return;
  thread_local const SignalStack for_overflows;
  is_prepared = true;
}

// The thread may be another on return, if the coroutine has waited in between.
Continuation switch_keeping_exceptions(Continuation to, void* data) {
  const ExceptionState exceptions = ExceptionState::take_from(ExceptionState::of_this_thread());
  const Arrival arrival = jump(to, data);
  exceptions.restore_to(ExceptionState::of_this_thread());
  return arrival.from;
}

}  // namespace

class CoroutineState : public NestedStack {
 public:
  CoroutineState(Callback<void()> body, std::size_t stack_size)
      : body_(std::move(body)), pool_(coroutine_stacks().of_size(stack_size)) {
    if (!body_) throw_empty("a Coroutine's body");
    pool_.reserve(1);
  }
  CoroutineState(const CoroutineState&) = delete;
  CoroutineState& operator=(const CoroutineState&) = delete;

  // An exception that replaces the unwinding has nowhere to go, and terminates the process.
  ~CoroutineState() {
    if (phase_ == Phase::running) fatal("a Coroutine is destroyed while it runs");
    if (phase_ == Phase::unstarted) pool_.unreserve(1);
    if (phase_ != Phase::suspended) return;
    unwinding_ = true;
    resume();
  }

  static CoroutineState& innermost() {
    NestedStack* stack = Waiter::current().nested_stack;
    if (stack == nullptr) fatal("Coroutine::suspend is called outside a coroutine");
    return static_cast<CoroutineState&>(*stack);
  }

  [[nodiscard]] bool done() const { return phase_ == Phase::done; }
  [[nodiscard]] bool is_running() const { return phase_ == Phase::running; }

  void resume() {
    if (phase_ == Phase::running) fatal("a Coroutine is resumed while it runs");
    Waiter& waiter = Waiter::current();
    if (waiter.as_fiber() == nullptr) prepare_thread_for_overflow();
    if (std::exchange(phase_, Phase::running) == Phase::unstarted) {
      stack = pool_.take();
      other_side_ = make_continuation<main>(stack);
    }
    const Limit* base = waiter.innermost_limit();
    const ScopeState* scope = waiter.innermost_scope;
    const int pin = RunnableAccess::pin(waiter);
    Guard::replace(waiter, guards_);
    outer = std::exchange(waiter.nested_stack, this);

    other_side_ = switch_keeping_exceptions(other_side_, this);

    waiter.nested_stack = outer;
    if (waiter.innermost_scope != scope) fatal("a Coroutine suspends inside with_scope");
    if (RunnableAccess::pin(waiter) != pin) fatal("a Coroutine suspends inside a Pin");
    guards_ = Guard::lift(waiter, base);
    if (phase_ != Phase::done) return;
    pool_.give_back({&stack, 1});
    if (exception_) std::rethrow_exception(std::exchange(exception_, nullptr));
  }

  void suspend() {
    if (Waiter::current().nested_stack != this) {
      fatal("a Generator's yield is called from another stack than its body's");
    }
    if (unwinding_) {
      if (std::uncaught_exceptions() > 0) return;  // From a destructor; nobody is listening.
      fatal("a Coroutine that is being destroyed catches its unwinding and suspends again");
    }
    phase_ = Phase::suspended;
    other_side_ = switch_keeping_exceptions(other_side_, this);
    if (unwinding_ && std::uncaught_exceptions() == 0) throw Unwind();
  }

 private:
  enum class Phase : std::uint8_t { unstarted, running, suspended, done };

  static Departure main(Arrival arrival) {
    auto& self = *static_cast<CoroutineState*>(arrival.data);
    self.other_side_ = arrival.from;
    try {
      std::exchange(self.body_, nullptr)();
    } catch (const Unwind&) {  // NOLINT(bugprone-empty-catch): it has done its job.
    } catch (...) {
      self.exception_ = std::current_exception();
    }
    self.phase_ = Phase::done;
    return {.to = self.other_side_, .data = nullptr};
  }

  Callback<void()> body_;
  StackPool& pool_;
  OverflowHandler overflow_handler_;
  Phase phase_ = Phase::unstarted;
  bool unwinding_ = false;
  Continuation other_side_ = nullptr;
  std::exception_ptr exception_;
  Guard* guards_ = nullptr;  // Its own, while it is suspended.
};

}  // namespace detail

Coroutine::Coroutine(Callback<void()> body, std::size_t stack_size)
    : state_(std::make_unique<detail::CoroutineState>(std::move(body), stack_size)) {}

Coroutine::Coroutine(Coroutine&&) noexcept = default;
Coroutine& Coroutine::operator=(Coroutine&&) noexcept = default;

Coroutine::~Coroutine() {
  // It may be the very stack that exit is running on.
  if (state_ != nullptr && state_->is_running() && detail::is_exiting_from_inside()) {
    std::ignore = state_.release();
  }
}

void Coroutine::resume() {
  if (done()) detail::fatal("a Coroutine that is done is resumed");
  state_->resume();
}

void Coroutine::suspend() { detail::CoroutineState::innermost().suspend(); }

void Coroutine::suspend(detail::CoroutineState& state) { state.suspend(); }

bool Coroutine::done() const { return state_ == nullptr || state_->done(); }

}  // namespace fiberio
