#pragma once

#include <cstddef>
#include <utility>

#include <fiberio/context/detail/jump.h>
#include <fiberio/context/stack_size.h>
#include <fiberio/runtime/callback.h>

namespace fiberio {

namespace detail {

// The part of a coroutine's state that its handle reads, and the halves of its switches (see
// jump.h).
struct CoroutineCore {
  static Departure begin_resume(CoroutineCore* core);
  void end_resume(Arrival arrival);
  Departure begin_suspend();
  void end_suspend(Arrival arrival);

  void suspend() { end_suspend(jump(begin_suspend())); }

  bool is_done = false;
};

}  // namespace detail

// A function with its own guarded stack, which can suspend from any call depth. It runs as part of
// whichever fiber or thread resumes it, and needs no runtime.
//
// It may wait through fiberio, under the resumer's cancellation and Timeouts. Its own Timeouts and
// Shields apply only while it runs. It must not suspend inside with_scope or a Pin, which stops the
// process.
class Coroutine {
 public:
  // Does not start the body. Throws std::invalid_argument for an empty body or a bad size, and
  // std::system_error when stacks run out.
  explicit Coroutine(Callback<void()> body, std::size_t stack_size = kDefaultStackSize);
  Coroutine(Coroutine&& other) noexcept : state_(std::exchange(other.state_, nullptr)) {}
  Coroutine& operator=(Coroutine&& other) noexcept {
    Coroutine former(std::move(other));
    std::swap(state_, former.state_);
    return *this;
  }
  // Unwinds a suspended body, by throwing from its suspend something that is no std::exception. A
  // `catch (...)` must rethrow it, or at least not suspend again.
  ~Coroutine();

  // Runs the body until it suspends or ends, and rethrows what it throws. Resuming one that is
  // done or running stops the process.
  void resume() {
    detail::CoroutineCore* state = state_;
    const detail::Arrival arrival = detail::jump(detail::CoroutineCore::begin_resume(state));
    state->end_resume(arrival);
  }

  // Returns to the resumer of the innermost running coroutine. Stops the process if there is none.
  static void suspend();

  // Also true once moved from.
  [[nodiscard]] bool done() const { return state_ == nullptr || state_->is_done; }

 private:
  template <class T>
  friend class Generator;

  detail::CoroutineCore* state_;  // Owned.
};

}  // namespace fiberio
