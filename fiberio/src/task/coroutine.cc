#include <exception>
#include <stdexcept>
#include <utility>

#include <fiberio/runtime/coroutine.h>
#include <fiberio/schedulers/detail/fatal.h>
#include <fiberio/wait/detail/cancel_scope.h>

#include "context/signal_stack.h"
#include "context/stack_allocator.h"
#include "context/switch.h"
#include "context/thread_state.h"
#include "task/overflow.h"
#include "wait/thread_role.h"
#include "wait/waiter.h"

namespace fiberio {
namespace detail {
namespace {

struct Unwind {};

// Never destroyed, so that a static Coroutine is safe.
StackPool& coroutine_stacks(std::size_t size) {
  static StackAllocator& stacks = *new StackAllocator(0);
  return stacks.of_size(size).pool;
}

[[gnu::tls_model("initial-exec")]] constinit thread_local void* threads_exceptions = nullptr;
[[gnu::tls_model("initial-exec")]] constinit thread_local bool has_signal_stack = false;

[[gnu::noinline]] void add_signal_stack() {
  if (!has_memory_for_a_thread_local()) return;
  thread_local const SignalStack for_overflows;
  has_signal_stack = true;
}

}  // namespace

class CoroutineState final : public CoroutineCore, public NestedStack {
 public:
  CoroutineState(Callback<void()> body, std::size_t stack_size)
      : body_(std::move(body)), pool_(coroutine_stacks(stack_size)) {
    if (!body_) throw_empty("a Coroutine's body");
    pool_.reserve(1);
  }
  CoroutineState(const CoroutineState&) = delete;
  CoroutineState& operator=(const CoroutineState&) = delete;

  // An exception that replaces the unwinding has nowhere to go, and terminates the process.
  ~CoroutineState() {
    if (is_running()) fatal("a Coroutine is destroyed while it runs");
    if (stack.slab == nullptr) {
      pool_.unreserve(1);
      release_spare_stacks();
    } else if (!is_done) {
      is_unwinding_ = true;
      end_resume(jump(begin_resume(this)));
    }
  }

  [[nodiscard]] bool is_running() const { return resumer_ != nullptr; }

  // These two read thread_locals, so they are only for the start of a function that is not inlined.
  [[gnu::always_inline]] Departure enter() {
    if (is_running()) fatal("a Coroutine is resumed while it runs");
    Waiter& waiter = Waiter::current_on_entry();
    if (!waiter.is_fiber() && !has_signal_stack) add_signal_stack();
    if (stack.slab == nullptr) start();
    resumer_ = &waiter;
    resumers_scope_ = waiter.innermost_scope;
    resumers_pin_ = waiter.pin();
    if (lifted_ != nullptr) CancelScope::replace(waiter, std::exchange(lifted_, nullptr));
    outer = std::exchange(waiter.nested_stack, this);
    return switch_sides();
  }
  [[gnu::always_inline]] Departure leave() {
    if (Waiter::current_on_entry().nested_stack != this) {
      fatal("a Generator's yield is called from another stack than its body's");
    }
    if (is_unwinding_) [[unlikely]] {
      if (std::uncaught_exceptions() > 0) return {};  // From a destructor; nobody is listening.
      fatal("a Coroutine that is being destroyed catches its unwinding and suspends again");
    }
    return switch_sides();
  }

  void arrive_outside(Arrival arrival) {
    arrive(arrival);
    Waiter& waiter = *std::exchange(resumer_, nullptr);
    waiter.nested_stack = outer;
    if (waiter.pin() != resumers_pin_) fatal("a Coroutine suspends inside a Pin");
    if (waiter.innermost_scope != resumers_scope_) {
      lifted_ = CancelScope::lift(waiter, resumers_scope_);
    }
    if (is_done) finish();
  }
  void arrive_inside(Arrival arrival) {
    arrive(arrival);
    if (is_unwinding_ && std::uncaught_exceptions() == 0) throw Unwind();
  }

 private:
  [[gnu::noinline]] void start() {
    pool_.take({&stack, 1});
    other_side_ = EntryPoint::of<main>().on(stack);
  }

  static Departure main(Arrival arrival) {
    auto& self = *static_cast<CoroutineState*>(arrival.data);
    self.arrive(arrival);
    try {
      std::exchange(self.body_, nullptr)();
    } catch (const Unwind&) {  // NOLINT(bugprone-empty-catch): it has done its job.
    } catch (...) {
      self.exception_ = std::current_exception();
    }
    self.is_done = true;
    self.other_sides_exceptions_.swap_with(ExceptionState::of_this_thread());
    return {.to = self.other_side_, .data = &self};
  }

  [[gnu::noinline]] void finish() {
    pool_.give_back({&stack, 1});
    release_spare_stacks();
    if (exception_) std::rethrow_exception(std::exchange(exception_, nullptr));
  }

  // There may be no runtime to do it later.
  void release_spare_stacks() {
    pool_.mark_all_but_a_few();
    while (pool_.release_marked()) {
    }
  }

  [[gnu::always_inline]] Departure switch_sides() {
    if (threads_exceptions == nullptr) threads_exceptions = ExceptionState::of_this_thread();
    other_sides_exceptions_.swap_with(threads_exceptions);
    const Departure departure = {.to = other_side_, .data = this};
    if (!is_sanitized_) [[likely]] {
      return departure;
    }
    arrive(sanitized_jump(departure));
    return {};
  }
  void arrive(Arrival arrival) {
    if (arrival.from != nullptr) other_side_ = arrival.from;
  }

  // The side that is not running: the body's while it is suspended, and else its resumer's.
  Continuation other_side_ = nullptr;
  ExceptionState other_sides_exceptions_;

  Waiter* resumer_ = nullptr;  // Null unless it is running.
  const CancelState* resumers_scope_ = nullptr;
  int resumers_pin_ = kNoWorker;
  bool is_unwinding_ = false;
  const bool is_sanitized_ = has_sanitizer();
  CancelScope* lifted_ = nullptr;  // Its own Timeouts and Shields, while it is suspended.

  Callback<void()> body_;
  std::exception_ptr exception_;
  StackPool& pool_;
  OverflowHandler overflow_handler_;
};

[[gnu::noinline]] Departure CoroutineCore::begin_resume(CoroutineCore* core) {
  if (core == nullptr || core->is_done) fatal("a Coroutine that is done is resumed");
  return static_cast<CoroutineState*>(core)->enter();
}

[[gnu::noinline]] void CoroutineCore::end_resume(Arrival arrival) {
  static_cast<CoroutineState*>(this)->arrive_outside(arrival);
}

[[gnu::noinline]] Departure CoroutineCore::begin_suspend() {
  return static_cast<CoroutineState*>(this)->leave();
}

[[gnu::noinline]] void CoroutineCore::end_suspend(Arrival arrival) {
  static_cast<CoroutineState*>(this)->arrive_inside(arrival);
}

}  // namespace detail

using detail::CoroutineState;

Coroutine::Coroutine(Callback<void()> body, std::size_t stack_size)
    : state_(new CoroutineState(std::move(body), stack_size)) {}

Coroutine::~Coroutine() {
  auto* state = static_cast<CoroutineState*>(state_);
  // It may be the very stack that exit is running on.
  if (state != nullptr && state->is_running() && detail::is_exiting_from_inside()) return;
  delete state;
}

void Coroutine::suspend() {
  detail::NestedStack* stack = detail::Waiter::current().nested_stack;
  if (stack == nullptr) detail::fatal("Coroutine::suspend is called outside a coroutine");
  static_cast<CoroutineState*>(stack)->suspend();
}

}  // namespace fiberio
