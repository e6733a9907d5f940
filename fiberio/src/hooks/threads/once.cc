// A once-call runs the program's code under a lock of its own.
//
// One once-call has nothing to it but a wait: the future of a std::async joins its thread by
// std::call_once(flag, &std::thread::join, thread). A fiber that parked in there would hold the
// flag against the others on its worker, so a WaitingThread makes that whole call in its place.

#include <cstring>
#include <mutex>
#include <thread>

#if __has_include(<valgrind/memcheck.h>)
#include <valgrind/memcheck.h>
#endif

#include "hooks/caller.h"
#include "hooks/held_locks.h"
#include "hooks/real.h"
#include "hooks/threads/on_thread.h"

namespace fiberio::detail::hooks {
namespace {

// libstdc++ passes its routine a closure by a thread_local. The closure begins with a reference to
// the function. That may be smaller than the word which is read here, or uninitialised, but an
// aligned word lies within one page.
__attribute__((no_sanitize("address", "thread"))) bool is_join_of_a_thread(void (*routine)()) {
  if (routine != std::__once_proxy) return false;
  using Word [[gnu::may_alias]] = std::uintptr_t;
  const Word* function = *static_cast<const Word* const*>(std::__once_callable);
  if (reinterpret_cast<std::uintptr_t>(function) % alignof(Word) != 0) return false;
  std::uintptr_t first_word = *function;
#ifdef VALGRIND_MAKE_MEM_DEFINED
  VALGRIND_MAKE_MEM_DEFINED(&first_word, sizeof first_word);
#endif
  const auto join = &std::thread::join;
  return std::memcmp(&first_word, &join, sizeof first_word) == 0;
}

// glibc sets this bit once the routine has returned.
bool is_done(const pthread_once_t* once) {
  return (__atomic_load_n(once, __ATOMIC_RELAXED) & 2) != 0;
}

// The caller must then make the once-call itself. That returns at once, or throws as the join did.
void join_on_thread(FiberState& fiber, pthread_once_t* once,
                    Real<int(pthread_once_t*, void (*)())>& in_libc) {
  const auto pass_closure = [closure = std::__once_callable, invoke = std::__once_call] {
    std::__once_callable = closure;
    std::__once_call = invoke;
  };
  call_on_thread(fiber, "hook_std::future::wait", [&] {
    pass_closure();
    in_libc(once, std::__once_proxy);
  });
  pass_closure();  // Other fibers have used this thread's.
}

}  // namespace

FIBERIO_HOOK(int, pthread_once, pthread_once_t* once, void (*routine)()) {
  if (WorkerSlot::current_on_entry() == nullptr || is_done(once))
    return real::pthread_once(once, routine);
  if (FiberState* fiber = fiber_that_may_park()) {
    if (is_join_of_a_thread(routine)) join_on_thread(*fiber, once, real::pthread_once);
  }
  return call_as_lock_holder({"once flag", once, __builtin_return_address(0)}, real::pthread_once,
                             once, routine);
}

FIBERIO_HOOK(void, call_once, ::once_flag* once, void (*routine)()) {
  call_as_lock_holder({"once flag", once, __builtin_return_address(0)}, real::call_once, once,
                      routine);
}

}  // namespace fiberio::detail::hooks
