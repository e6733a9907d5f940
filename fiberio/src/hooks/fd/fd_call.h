#pragma once

// A hooked call on one descriptor. The program's O_NONBLOCK is shared with other threads and
// processes, so it is asked for and not changed: each attempt is made non-blocking by a flag of its
// own. An attempt that fails has no effect, so a call that waits is just one that began later.

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/uio.h>

#include <optional>
#include <span>

#include <absl/container/inlined_vector.h>
#include <absl/functional/function_ref.h>

#include "hooks/fd/settings.h"
#include "hooks/fd/wait.h"
#include "io/fd_state.h"

namespace fiberio::detail::hooks {

// The most that one read or write moves.
inline constexpr std::size_t kMostBytes = 0x7ffff000;

// Tracks the part of a call's buffers that has yet to be transferred.
class Remainder {
 public:
  explicit Remainder(std::span<const iovec> parts, std::size_t limit = kMostBytes);

  void advance(std::size_t bytes);
  [[nodiscard]] std::span<iovec> parts() { return std::span(parts_).subspan(first_); }
  [[nodiscard]] std::size_t done() const { return done_; }
  [[nodiscard]] bool empty() const { return first_ == parts_.size(); }

 private:
  absl::InlinedVector<iovec, 2> parts_;
  std::size_t first_ = 0;
  std::size_t done_ = 0;
};

// Adds up the sizes of the parts, and saturates at kMostBytes.
std::size_t size_of(std::span<const iovec> parts);

class FdCall : public Call {
 public:
  FdCall(FiberState& fiber, int fd, Direction direction);

  // Makes a whole call, whose work is body(call).
  template <class Body>
  [[gnu::always_inline]] static ssize_t make(FiberState& fiber, int fd, Direction direction,
                                             Body body) {
    return Call::make(fiber, [&](Call& /*outer*/) {
      FdCall call(fiber, fd, direction);
      const IoResult result = body(call);
      if (result.ok() && call.may_yield_ && is_yield_due()) call.yield_if_blocking();
      return result;
    });
  }
  // Says that the call could not have blocked, even on a blocking descriptor.
  void forbid_yield() { may_yield_ = false; }

  // Makes a syscall that does not wait. It is step 2 of FdWait's protocol.
  template <class Syscall>
  IoResult attempt(Syscall syscall) {
    if (ref_.context == nullptr) return kNotOpen;
    wait_.note_edges();
    // At first the number is as good as the caller's, and nothing is held that would be lost if a
    // SIGPIPE handler jumped out.
    return has_begun_ ? call_on(ref_, syscall) : IoResult::from_syscall(syscall());
  }

  // Attempts the syscall for as long as it would block, or until the kernel would give up too.
  template <class Syscall>
  IoResult retry(Syscall syscall) {
    for (;;) {
      const IoResult result = attempt(syscall);
      if (!result.would_block() || !may_wait()) return result;
      if (const IoResult woken = wait(); !woken.ok()) return woken;
    }
  }

  // The same for a blocking descriptor, with no other fiber's attempt of this kind in the middle.
  IoResult retry_alone(absl::FunctionRef<IoResult()> action);
  // This is for a syscall that has no flag to keep it from blocking. It is made once poll says that
  // the descriptor is ready, and no other fiber can take that away.
  IoResult when_ready(absl::FunctionRef<ssize_t()> syscall);

  void consume() { wait_.consume(); }  // See Wait.
  // Returns ok when it is worth trying again, and kWouldBlock when the time is up.
  IoResult wait();
  // Does the same by sleeping, for the few conditions that the kernel has no event for.
  IoResult wait_a_while();

  // Whether an attempt that would block is to be followed by a wait. It is is_blocking, except that
  // it spares the syscall if the wait is one on trust.
  bool may_wait() { return (!status_flags_ && is_blocking_on_trust()) || is_blocking(); }

  // A TCP socket that a read has emptied stays empty until its next event, so to wait first saves a
  // syscall for each request. Call note_short_read right after the attempt that it is about.
  void wait_if_drained();
  void note_short_read();

  // The call's deadline. Unless set_end is called, it is a socket's SO_RCVTIMEO or SO_SNDTIMEO,
  // counted from the first wait. It is TimePoint::min() if the call is not to wait at all.
  TimePoint end();
  void set_end(TimePoint end) { end_ = end; }
  // Says that the descriptor is no socket, and so has no timeout.
  void note_not_a_socket() {
    is_socket_ = false;
    end_ = TimePoint::max();
  }
  void restart_timeout() {
    first_wait_.reset();
    end_.reset();
    time_is_up_ = false;
  }

  // TCP leaves the error that ended a connection for the next call, if this one has moved any
  // bytes. A call that is made of several syscalls looks before each, but an error that comes just
  // after the look has to be kept here. Call keep_error within the attempt, with its result.
  [[nodiscard]] IoResult keep_error(IoResult result) const;
  [[nodiscard]] int take_error() const {
    const bool owes_one = ref_.context != nullptr &&
                          FdState::of(ref_).owed_error.load(std::memory_order_relaxed) != 0;
    return owes_one ? take_owed_error() : 0;
  }

  void note_progress() { has_begun_ = true; }
  [[nodiscard]] bool has_waited() const { return wait_.has_parked(); }

  // These ask the kernel, and answer 0 on failure.
  int status_flags();
  bool is_blocking() { return (status_flags() & O_NONBLOCK) == 0; }
  [[nodiscard]] int socket_option(int name) const;
  [[nodiscard]] bool is_stream() const { return socket_option(SO_TYPE) == SOCK_STREAM; }
  [[nodiscard]] bool is_local() const { return socket_option(SO_DOMAIN) == AF_UNIX; }
  [[nodiscard]] int poll_now(short events) const;
  [[nodiscard]] bool has_hung_up() const { return (poll_now(0) & POLLHUP) != 0; }
  [[nodiscard]] std::size_t low_water_mark() const { return low_water_mark_of(ref_); }

  [[nodiscard]] int fd() const { return ref_.fd; }
  [[nodiscard]] FdRef ref() const { return ref_; }

 private:
  [[nodiscard]] bool is_blocking_on_trust() const;
  void yield_if_blocking();
  [[nodiscard]] int take_owed_error() const;

  const FdRef ref_;
  const Direction direction_;
  bool has_begun_ = false;  // It has waited, or moved some bytes.
  bool time_is_up_ = false;
  bool may_yield_ = true;
  bool is_socket_ = true;  // Until it is found to be something else.
  std::optional<int> status_flags_;
  std::optional<TimePoint> first_wait_;
  std::optional<TimePoint> end_;
  std::chrono::microseconds pause_{50};
  Wait wait_;
};

}  // namespace fiberio::detail::hooks
