#pragma once

#include <absl/functional/function_ref.h>

#include <fiberio/reactor/detail/io_result.h>

namespace fiberio::detail::hooks {

// Whether a lock call that does not wait has found the lock taken. POSIX allows either errno.
inline bool is_contended(IoResult attempt) {
  return attempt.error == EAGAIN || attempt.error == EACCES;
}

// Parks the fiber until it has a contended lock on the file that `fd` stands for now. `attempt` is
// the call that does not wait, and `block` is the one that does, at a cancellation point. Both
// return as libc does, and may run on another thread.
//
// It fails as `block` does, by interruption, with EBADF once the descriptor is closed, or with
// ENOLCK if there is no thread or memory to wait with. It has then taken no lock.
IoResult wait_for_lock(int fd, absl::FunctionRef<int()> attempt, absl::FunctionRef<int()> block);

}  // namespace fiberio::detail::hooks
