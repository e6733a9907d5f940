// The calls that start a child without the fork handlers, and the two of them that wait for it.

#include <fiberio/runtime/timeout.h>

#include "hooks/caller.h"
#include "hooks/fd/lifetime.h"
#include "hooks/real.h"
#include "hooks/waiting_thread.h"

namespace fiberio::detail::hooks {
namespace {

// system and pclose wait where no hook sees it, and share state with the calls of other threads
// that only glibc can reach. So glibc's own function is called, on another thread.
//
// An interruption does not end the wait. The caller does not know the child, and so could neither
// reap it later nor learn its status, and to kill a command halfway could lose data.
int run_to_the_end(const char* hook, absl::FunctionRef<int()> plain) {
  int result = -1;
  int error = errno;
  sigset_t mask;
  pthread_sigmask(SIG_BLOCK, nullptr, &mask);
  const auto call = [&] {
    // The child inherits this mask, and a flush raises SIGPIPE under it.
    pthread_sigmask(SIG_SETMASK, &mask, nullptr);
    errno = error;
    result = plain();
    error = errno;
  };
  const Shield shield;
  if (!wait_on_thread(call)) block_worker(hook, call);
  errno = error;
  return result;
}

// pclose takes a stream off the list of those that popen's children close, and only then closes
// it. A child that another fiber started in between would keep the pipe from ever ending.
void keep_from_children(FILE* stream) {
  const int callers_errno = errno;
  fcntl(fileno(stream), F_SETFD, FD_CLOEXEC);
  errno = callers_errno;
}

}  // namespace

FIBERIO_HOOK(int, posix_spawn, pid_t* child, const char* path,
             const posix_spawn_file_actions_t* actions, const posix_spawnattr_t* attributes,
             char* const* arguments, char* const* environment) {
  note_child();
  return real::posix_spawn(child, path, actions, attributes, arguments, environment);
}

FIBERIO_HOOK(int, posix_spawnp, pid_t* child, const char* name,
             const posix_spawn_file_actions_t* actions, const posix_spawnattr_t* attributes,
             char* const* arguments, char* const* environment) {
  note_child();
  return real::posix_spawnp(child, name, actions, attributes, arguments, environment);
}

FIBERIO_HOOK(FILE*, popen, const char* command, const char* mode) {
  note_child();
  return real::popen(command, mode);
}

FIBERIO_HOOK(int, system, const char* command) {
  const HookedFiber fiber;
  note_child();
  const auto plain = [=] { return real::system(command); };
  return fiber ? run_to_the_end(__func__, plain) : plain();
}

FIBERIO_HOOK(int, pclose, FILE* stream) {
  const HookedFiber fiber(IsCancellationPoint::no);
  // It goes on to wait for the child, by when the number may be another's.
  announce_close(stream);
  const auto plain = [=] { return real::pclose(stream); };
  if (!fiber) return plain();
  keep_from_children(stream);
  return run_to_the_end(__func__, plain);
}

}  // namespace fiberio::detail::hooks
