// The calls that take a number away from its file. On any thread, they first retire its context:
// waiters wake with EBADF, syscalls under way end, and a stream that owned the number lets go of
// it.
//
// The closer keeps a use of the retired context until the kernel has done its part, and
// FdContext::borrow waits for that. Otherwise a call that began in between would open the context
// again, wait on a file that is about to go, and be woken by the next one to get the number.

#include "hooks/fd/lifetime.h"

#include <algorithm>
#include <climits>
#include <list>
#include <optional>

#include <fiberio/io/detail/descriptor.h>
#include <fiberio/reactor/detail/fd_arena.h>

#include "hooks/caller.h"
#include "hooks/real.h"
#include "io/fd_state.h"
#include "io/socket_option.h"

namespace fiberio::detail::hooks {
namespace {

bool is_known(int fd) {
  const FdContext* context = FdArena::find(fd);
  return context != nullptr && !context->is_vacant();
}

// Spins until other threads' syscalls on the descriptor have returned. None of them is in this
// thread's ring, which FdRef::release has settled.
void spin_until_unused(FdRef ref, unsigned own_uses) {
  for (Backoff backoff; ref.context->is_in_use(ref.generation, own_uses);) backoff.pause();
}

// Does nothing unless a stream owns the number. The stream's operations may be in a ring, and it
// takes a worker to end them.
void take_from_stream(int fd) {
  if (!is_known(fd) || !FdArena::find(fd)->is_owned()) return;
  const FdRef ref = FdState::borrow(fd);
  if (!ref.release()) return;
  if (WorkerSlot::current_on_entry() != nullptr && fiber_that_may_park() == nullptr) {
    spin_until_unused(ref, 0);
  } else {
    const Tie tie;
    wait_until_released(ref);
  }
}

// Retires a descriptor's context, and keeps others from opening it again until the end of the
// block. No fiber may switch while one exists, since they wait for it by spinning.
class Closing {
 public:
  explicit Closing(int fd) {
    const int callers_errno = errno;
    take_from_stream(fd);
    for (FdRef ref; (ref = FdState::borrow(fd)).context != nullptr; use_.reset()) {
      if (use_.emplace(ref) && ref.release()) {
        spin_until_unused(ref, 1);
        break;
      }
    }
    errno = callers_errno;
  }

 private:
  std::optional<FdUse> use_;
};

// The last close of a socket with SO_LINGER frees the number and then waits, which must not happen
// under a Closing. So a copy is closed last.
UniqueFd copy_if_it_lingers(int fd) {
  const int callers_errno = errno;
  const auto option = socket_option<linger>(fd, SO_LINGER);
  UniqueFd copy(option.l_onoff != 0 && option.l_linger > 0 ? fcntl(fd, F_DUPFD_CLOEXEC, 0) : -1);
  errno = callers_errno;
  return copy;
}

template <class Plain>
[[gnu::noinline]] int close_known(int fd, Plain plain) {
  if (!may_touch_contexts()) return plain();
  const UniqueFd last = copy_if_it_lingers(fd);
  const Closing closing(fd);
  return plain();
}

template <class Plain>
int close_with(int fd, Plain plain) {
  return is_known(fd) ? close_known(fd, plain) : plain();
}

template <class Plain>
auto close_all_with(unsigned first, unsigned last, Plain plain) {
  if (!may_touch_contexts()) return plain();
  const int end = static_cast<int>(std::min<unsigned>(last, FdArena::highest_number()));
  const int begin = static_cast<int>(std::min<unsigned>(first, end + 1));
  for (int fd = begin; fd <= end; ++fd) take_from_stream(fd);
  std::list<Closing> all;
  for (int fd = begin; fd <= end; ++fd) {
    if (is_known(fd)) all.emplace_back(fd);
  }
  return plain();
}

int number_of(FILE* stream) {
  const int callers_errno = errno;
  const int fd = stream != nullptr ? fileno(stream) : -1;
  errno = callers_errno;
  return fd;
}

// The number that a dup2 will close, or -1. One that is going to fail closes nothing.
int replaced_number(int from, int to) {
  return from != to && is_known(to) && fcntl(from, F_GETFD) >= 0 ? to : -1;
}

}  // namespace

FIBERIO_HOOK(int, close, int fd) {
  return close_with(fd, [=] { return real::close(fd); });
}

FIBERIO_HOOK(int, close_range, unsigned first, unsigned last, int flags) {
  const auto plain = [=] { return real::close_range(first, last, flags); };
  // Each flag leaves the descriptors open for the other threads.
  return flags == 0 ? close_all_with(first, last, plain) : plain();
}

FIBERIO_HOOK(void, closefrom, int first) {
  close_all_with(std::max(first, 0), UINT_MAX, [=] { real::closefrom(first); });
}

FIBERIO_HOOK(int, dup2, int from, int to) {
  return close_with(replaced_number(from, to), [=] { return real::dup2(from, to); });
}

FIBERIO_HOOK(int, dup3, int from, int to, int flags) {
  return close_with((flags & ~O_CLOEXEC) == 0 ? replaced_number(from, to) : -1,
                    [=] { return real::dup3(from, to, flags); });
}

FIBERIO_HOOK(int, fclose, FILE* stream) {
  return close_with(number_of(stream), [=] { return real::fclose(stream); });
}

void announce_close(FILE* stream) {
  close_with(number_of(stream), [] { return 0; });
}

TemporaryFd::~TemporaryFd() {
  if (fd_ >= 0) hook_close(fd_);
}

}  // namespace fiberio::detail::hooks
