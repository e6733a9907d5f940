// A static initialiser holds its guard as a lock. A sanitizer may define the guard functions in the
// program itself, where nothing can hide them. So the calls of the program's own objects are
// reached by the linker's --wrap, and weak hooks catch those of shared libraries. It does no harm
// to count one twice.

#include <sched.h>

#include <array>

#include "hooks/held_locks.h"
#include "hooks/real.h"

namespace fiberio::detail::hooks {

// The ABI fixes the size and the first byte.
struct StaticGuard {
  std::atomic<bool> done;
  std::atomic<bool> taken;
  std::array<char, 6> rest;
};

namespace {

// With a static libstdc++ the weak hooks keep its definitions out of the link, and these stand in.
int spin_for_guard(StaticGuard* guard) {
  while (guard->taken.exchange(true)) sched_yield();
  if (!guard->done) return 1;
  guard->taken = false;
  return 0;
}

void abandon_guard(StaticGuard* guard) { guard->taken = false; }

void complete_guard(StaticGuard* guard) {
  guard->done = true;
  guard->taken = false;
}

constinit Real<int(StaticGuard*)> next_acquire("__cxa_guard_acquire", nullptr, spin_for_guard);
constinit Real<void(StaticGuard*)> next_release("__cxa_guard_release", nullptr, complete_guard);
constinit Real<void(StaticGuard*)> next_abort("__cxa_guard_abort", nullptr, abandon_guard);

// It is inlined so that the return address is the hook's.
[[gnu::always_inline]] inline int counted(const StaticGuard* guard, int must_initialise) {
  if (must_initialise != 0) count_lock({"static initialiser", guard, __builtin_return_address(0)});
  return must_initialise;
}

}  // namespace

[[gnu::weak]] FIBERIO_EXPORT(int, __cxa_guard_acquire, StaticGuard* guard) {
  return counted(guard, next_acquire(guard));
}

[[gnu::weak]] FIBERIO_EXPORT(void, __cxa_guard_release, StaticGuard* guard) {
  next_release(guard);
  count_unlock(guard);
}

[[gnu::weak]] FIBERIO_EXPORT(void, __cxa_guard_abort, StaticGuard* guard) {
  next_abort(guard);
  count_unlock(guard);
}

int linked_acquire(StaticGuard* guard) __asm__("__real___cxa_guard_acquire");
void linked_release(StaticGuard* guard) __asm__("__real___cxa_guard_release");
void linked_abort(StaticGuard* guard) __asm__("__real___cxa_guard_abort");

FIBERIO_EXPORT(int, __wrap___cxa_guard_acquire, StaticGuard* guard) {
  return counted(guard, linked_acquire(guard));
}

FIBERIO_EXPORT(void, __wrap___cxa_guard_release, StaticGuard* guard) {
  linked_release(guard);
  count_unlock(guard);
}

FIBERIO_EXPORT(void, __wrap___cxa_guard_abort, StaticGuard* guard) {
  linked_abort(guard);
  count_unlock(guard);
}

}  // namespace fiberio::detail::hooks
