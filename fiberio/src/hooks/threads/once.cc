// A once-call runs the program's code under a lock of its own.

#include "hooks/held_locks.h"
#include "hooks/real.h"

namespace fiberio::detail::hooks {

FIBERIO_HOOK(int, pthread_once, pthread_once_t* once, void (*routine)()) {
  if (WorkerSlot::current_on_entry() == nullptr) return real::pthread_once(once, routine);
  return call_as_lock_holder({"once flag", once, __builtin_return_address(0)}, real::pthread_once,
                             once, routine);
}

FIBERIO_HOOK(void, call_once, ::once_flag* once, void (*routine)()) {
  call_as_lock_holder({"once flag", once, __builtin_return_address(0)}, real::call_once, once,
                      routine);
}

}  // namespace fiberio::detail::hooks
