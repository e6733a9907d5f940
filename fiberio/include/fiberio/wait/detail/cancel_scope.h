#pragma once

#include <cstddef>
#include <cstdint>

#include <fiberio/runtime/clock.h>
#include <fiberio/schedulers/detail/cancel_state.h>
#include <fiberio/schedulers/detail/spin_lock.h>

namespace fiberio::detail {

class Waiter;

// A CancelState that is in force for the calling fiber or thread, until the end of its block.
class CancelScope : public CancelState {
 public:
  CancelScope(const CancelScope&) = delete;
  CancelScope& operator=(const CancelScope&) = delete;
  static void* operator new(std::size_t) = delete;
  static void* operator new[](std::size_t) = delete;

  // A suspended coroutine takes its scopes along. lift removes those inside `base` and returns the
  // outermost, or null; replace puts them inside whatever is in force.
  static CancelScope* lift(Waiter& waiter, const CancelState* base);
  static void replace(Waiter& waiter, CancelScope* outermost);

 protected:
  enum class Kind : std::uint8_t { timeout, shield, group };

  explicit CancelScope(Kind kind, TimePoint time = TimePoint::max());
  ~CancelScope();

  const CancelState* enclosing_ = nullptr;  // Null at the top of a fiber that is no scope's child.
  Deadline own_deadline_;
  SpinLock lock_;  // Keeps the scope and its waiter in being while another thread resets it.
  const Kind kind_;
  Waiter* waiter_ = nullptr;  // Null while it is lifted.

 private:
  void nest_in(Waiter& waiter);
};

}  // namespace fiberio::detail
