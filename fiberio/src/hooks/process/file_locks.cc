// flock, lockf and the locks of fcntl. Each is first tried without waiting, which has the same
// effects as the start of the blocking call: even a flock that fails to convert a lock gives up the
// old one. Only a contended lock lets other fibers run.

#include "hooks/process/file_locks.h"

#include <sys/file.h>
#include <sys/stat.h>

#include "hooks/call.h"
#include "hooks/process/lock_wait.h"
#include "hooks/real.h"

namespace fiberio::detail::hooks {

FIBERIO_REAL(flock, int(int, int))

namespace {

// flock is no cancellation point, so the thread may be cancelled at any instruction of this. It
// can be unwound from there only if it has no cleanup, such as ThreadSanitizer would add.
#ifdef __clang__
[[clang::disable_sanitizer_instrumentation, gnu::noinline]]
#else
[[gnu::no_sanitize("address", "thread"), gnu::noinline]]
#endif
int flock_until_cancelled(int (*plain)(int, int), int fd, int operation) {
  pthread_setcanceltype(PTHREAD_CANCEL_ASYNCHRONOUS, nullptr);
  const int result = plain(fd, operation);
  pthread_setcanceltype(PTHREAD_CANCEL_DEFERRED, nullptr);
  return result;
}

int flock_on(FiberState& fiber, int fd, int operation) {
  const Call call(fiber);
  const auto attempt = [=] { return real::flock(fd, operation | LOCK_NB); };
  IoResult result = IoResult::from_syscall(attempt());
  if (is_contended(result)) {
    result = wait_for_lock(fd, attempt,
                           [=] { return flock_until_cancelled(real::flock.get(), fd, operation); });
  }
  return static_cast<int>(call.finish(result));
}

// The kernel places a range when the call begins, and other fibers may then move the file's offset
// or its end. So the range is made to count from the start of the file.
void make_absolute(int fd, struct flock& range) {
  struct stat file = {};
  off_t origin = -1;
  if (range.l_whence == SEEK_CUR) origin = lseek(fd, 0, SEEK_CUR);
  if (range.l_whence == SEEK_END && fstat(fd, &file) == 0) origin = file.st_size;
  if (off_t start = 0; origin >= 0 && !__builtin_add_overflow(origin, range.l_start, &start)) {
    range.l_whence = SEEK_SET;
    range.l_start = start;
  }
}

}  // namespace

int lock_range_on(FiberState& fiber, int fd, int command, void* argument) {
  const Call call(fiber);
  const int at_once = command == F_SETLKW ? F_SETLK : F_OFD_SETLK;
  IoResult result = IoResult::from_syscall(call_fcntl(fd, at_once, argument));
  if (is_contended(result)) {
    struct flock range = *static_cast<struct flock*>(argument);
    make_absolute(fd, range);
    result = wait_for_lock(
        fd, [&] { return call_fcntl(fd, at_once, &range); },
        [&] { return call_fcntl(fd, command, &range); });
  }
  return static_cast<int>(call.finish(result));
}

FIBERIO_EXPORT(int, flock, int fd, int operation) {
  if (operation != LOCK_SH && operation != LOCK_EX) return real::flock(fd, operation);
  const HookedFiber fiber(IsCancellationPoint::no);
  return fiber ? flock_on(*fiber, fd, operation) : real::flock(fd, operation);
}

FIBERIO_HOOK(int, lockf, int fd, int command, off_t length) {
  if (command != F_LOCK) return real::lockf(fd, command, length);
  const HookedFiber fiber;
  if (!fiber) return real::lockf(fd, command, length);
  struct flock range = {};
  range.l_type = F_WRLCK;
  range.l_whence = SEEK_CUR;
  range.l_len = length;
  return lock_range_on(*fiber, fd, F_SETLKW, &range);
}

// A program compiled with _FILE_OFFSET_BITS=64 calls it by this name.
FIBERIO_EXPORT(int, lockf64, int fd, int command, off64_t length) {
  return hook_lockf(fd, command, length);
}

}  // namespace fiberio::detail::hooks
