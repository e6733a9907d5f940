// fcntl, of whose commands only the waits for a lock can block. The library itself makes the others
// all the time, and a signal handler may too, so they go straight to libc.

#include "hooks/caller.h"
#include "hooks/fd/settings.h"
#include "hooks/process/file_locks.h"
#include "hooks/real.h"

namespace fiberio::detail::hooks {

// Real has no variadic form, so call_fcntl restores the type.
FIBERIO_REAL(fcntl, void())

int call_fcntl(int fd, int command, void* argument) {
  return reinterpret_cast<int (*)(int, int, ...)>(real::fcntl.get())(fd, command, argument);
}

namespace {

[[gnu::noinline]] int fcntl_that_waits(int fd, int command, void* argument) {
  const HookedFiber fiber(0, "hook_fcntl");
  return fiber ? lock_range_on(*fiber, fd, command, argument) : call_fcntl(fd, command, argument);
}

}  // namespace

// As in glibc, the argument is read as a pointer, whether it is one, an int or absent. A variadic
// definition could not end in a jump.
FIBERIO_EXPORT(int, fcntl, int fd, int command, void* argument) {
  if (command == F_SETLKW || command == F_OFD_SETLKW) [[unlikely]] {
    return fcntl_that_waits(fd, command, argument);
  }
  if (command != F_SETFL) return call_fcntl(fd, command, argument);
  const int result = call_fcntl(fd, command, argument);
  note_settings_changed();
  return result;
}

// A program compiled with _FILE_OFFSET_BITS=64 calls it by this name.
static_assert(F_SETLKW == F_SETLKW64, "fcntl and fcntl64 are taken to be one function");
[[gnu::visibility("default"), gnu::alias("fcntl")]] int hook_fcntl64(
    int fd, int command, void* argument) __asm__("fcntl64");

}  // namespace fiberio::detail::hooks
