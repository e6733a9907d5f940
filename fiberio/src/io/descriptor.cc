#include <fcntl.h>

#include <cerrno>

#include <absl/strings/str_cat.h>

#include <fiberio/io/detail/descriptor.h>

#include "io/fd_state.h"
#include "wait/waiter.h"

namespace fiberio::detail {

Descriptor::Descriptor(UniqueFd fd) : ref_(FdState::adopt(std::move(fd))) {}

absl::StatusOr<Descriptor> Descriptor::adopt(int fd) {
  refuse_in_simulation("adopting a real descriptor", fd);
  const std::string what = absl::StrCat("adopt descriptor ", fd);
  if (kernel->fcntl(fd, F_GETFD) < 0) return errno_status(last_error(), what);
  if (FdState* state = FdState::find(fd); state != nullptr && state->is_owned()) {
    return absl::AlreadyExistsError(what + ": fiberio owns it already");
  }
  // Children expect the standard three.
  if (fd > STDERR_FILENO && !is_simulated(fd)) fcntl(fd, F_SETFD, FD_CLOEXEC);
  Descriptor descriptor{UniqueFd(fd)};
  descriptor.is_adopted_ = true;
  return descriptor;
}

void wait_until_released(FdRef ref) {
  SpinGuard guard(ref.context->lock());
  if (!ref.context->is_in_use(ref.generation)) return;
  WaitNode wait_node(Waiter::current());
  Waiter::current().wait_in(ref.context->releasers(), wait_node, guard,
                            {Awaited::descriptor("release", ref.fd)}, Interruptible::no);
}

UniqueFd release_and_wait(FdRef ref) {
  if (!ref.release()) return UniqueFd();
  wait_until_released(ref);
  return UniqueFd(ref.fd);
}

bool Descriptor::close_and_wait() const { return static_cast<bool>(release_and_wait(ref_)); }

absl::StatusOr<int> Descriptor::release() const {
  if (UniqueFd fd = release_and_wait(ref_)) return fd.release();
  return errno_status(EBADF, "release a descriptor");
}

}  // namespace fiberio::detail
