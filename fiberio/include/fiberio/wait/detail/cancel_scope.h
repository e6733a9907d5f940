#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

#include <fiberio/runtime/clock.h>
#include <fiberio/schedulers/detail/spin_lock.h>

namespace fiberio::detail {

class Waiter;

// One source of interruption. The limits in force form a chain from the innermost guard outward to
// the fiber's own, and from there to its scope's, if it is a child; a Shield cuts the chain.
struct Limit {
  Limit* outer = nullptr;
  std::atomic<TimePoint> deadline = TimePoint::max();
  std::atomic<bool> cancelled = false;
  std::uint16_t shields = 0;  // How many of its waiter's Shields enclose it, itself included.
};

// A Limit that is in force from its construction to the end of its block.
class Guard : protected Limit {
 public:
  Guard(const Guard&) = delete;
  Guard& operator=(const Guard&) = delete;
  static void* operator new(std::size_t) = delete;
  static void* operator new[](std::size_t) = delete;

  // A suspended coroutine takes its guards along. lift removes those inside `base` and returns the
  // outermost, or null; replace puts them inside whatever is in force.
  static Guard* lift(Waiter& waiter, const Limit* base);
  static void replace(Waiter& waiter, Guard* outermost);

 protected:
  enum class Kind : std::uint8_t { nested, shield };

  Guard(Kind kind, TimePoint time);
  ~Guard();

  // Any thread.
  void move_deadline(TimePoint time);

 private:
  void nest_in(Waiter& waiter);

  const Kind kind_;
  SpinLock lock_;  // Keeps the guard and its waiter in being during move_deadline.
  Waiter* waiter_ = nullptr;
  Limit* previous_ = nullptr;
};

}  // namespace fiberio::detail
