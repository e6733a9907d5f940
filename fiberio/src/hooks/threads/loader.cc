// The loader runs a library's constructors and destructors under a lock that no hook sees. A hook
// for dlopen would change where it searches, which depends on the file that calls it. So only the
// calls of the program's own objects are reached, by the linker's --wrap.

#include "hooks/held_locks.h"
#include "hooks/real.h"

namespace fiberio::detail::hooks {

void* linked_dlopen(const char* name, int flags) __asm__("__real_dlopen");
int linked_dlclose(void* library) __asm__("__real_dlclose");

FIBERIO_EXPORT(void*, __wrap_dlopen, const char* name, int flags) {
  return call_as_lock_holder({"loader lock", nullptr, __builtin_return_address(0)}, linked_dlopen,
                             name, flags);
}

FIBERIO_EXPORT(int, __wrap_dlclose, void* library) {
  return call_as_lock_holder({"loader lock", nullptr, __builtin_return_address(0)}, linked_dlclose,
                             library);
}

}  // namespace fiberio::detail::hooks
