// Reads and writes of everything but sockets. Unnamed pipes and most anonymous files take
// RWF_NOWAIT. io/blocking_file.h has ways for named pipes and terminals. The rest are polled first,
// as far as their answer can be believed: many a file takes writes and never says POLLOUT.

#include <sys/ioctl.h>
#include <termios.h>

#include <fiberio/runtime/timeout.h>

#include "hooks/fd/transfer.h"
#include "hooks/real.h"
#include "hooks/waiting_thread.h"
#include "io/blocking_file.h"
#include "io/fd_operation.h"

namespace fiberio::detail::hooks {
namespace {

IoResult without_a_switch(FdCall& call, FileCall plain) {
  call.forbid_yield();
  return IoResult::from_syscall(plain());
}

// Whether the caller's own call cannot block. `wrong_mode` is the access mode under which it fails
// at once. This costs a syscall, so it is asked only where RWF_NOWAIT does not serve.
bool returns_at_once(FdCall& call, int wrong_mode) {
  return !call.is_blocking() || (call.status_flags() & O_ACCMODE) == wrong_mode;
}

// The syscall is preadv2 or pwritev2. It fails with EOPNOTSUPP if the file has no such thing.
template <class Syscall>
IoResult retry_with_nowait(FdCall& call, std::span<const iovec> parts, Syscall syscall) {
  return call.retry([&] {
    return syscall(call.fd(), parts.data(), static_cast<int>(parts.size()), -1, RWF_NOWAIT);
  });
}

// With VMIN at zero, a terminal's read gives up after VTIME tenths of a second.
std::optional<std::chrono::milliseconds> read_timeout_of_terminal(int fd) {
  termios mode = {};
  if (tcgetattr(fd, &mode) != 0 || (mode.c_lflag & ICANON) != 0 || mode.c_cc[VMIN] != 0) return {};
  // A master reports its slave's mode.
  if (unsigned number = 0; ioctl(fd, TIOCGPTN, &number) == 0) return {};
  return std::chrono::milliseconds(100 * mode.c_cc[VTIME]);
}

// With RWF_NOWAIT, some devices would move fewer bytes than a blocking call does.
IoResult read_device(FdCall& call, FileCall plain) {
  if (returns_at_once(call, O_WRONLY)) return without_a_switch(call, plain);
  const auto timeout = read_timeout_of_terminal(call.fd());
  if (timeout && timeout->count() == 0) return without_a_switch(call, plain);
  if (timeout) call.set_end(now() + *timeout);
  const IoResult result = call.when_ready(plain);
  return result.would_block() ? IoResult() : result;
}

IoResult write_to_pipe_or_terminal(FdCall& call, bool is_pipe, std::span<const iovec> parts,
                                   FileCall plain) {
  Remainder rest(parts);
  while (!rest.empty()) {
    IoResult result = IoResult::failure(EOPNOTSUPP);
    if (is_pipe) result = retry_with_nowait(call, rest.parts(), pwritev2);
    if (result.error == EOPNOTSUPP) {
      if (rest.done() == 0 && returns_at_once(call, O_RDONLY)) return without_a_switch(call, plain);
      result = call.retry_alone([&] { return write_without_blocking(call.fd(), rest.parts()); });
    }
    if (result.value == 0) return rest.done() == 0 ? result : IoResult{.value = rest.done()};
    rest.advance(result.value);
    call.note_progress();
    if (!rest.empty() && !call.is_blocking()) break;
  }
  return {.value = rest.done()};
}

// Of the anonymous files, only an eventfd can make a writer wait, once its count is nearly 2^64.
// Libraries write to one under their locks, in order to wake a thread, so no fiber yields here.
IoResult write_to_anonymous_file(FdCall& call, FileCall plain) {
  call.forbid_yield();
  return call.retry([&] {
    const bool is_full = probe(call.fd(), Direction::write).would_block() &&
                         is_anonymous_file(call.fd(), "[eventfd]", false);
    return is_full ? kWouldBlock : IoResult::from_syscall(plain());
  });
}

// A device that does not say POLLOUT may be full, or may never say it. Only the write can tell, so
// a thread makes it. That is not interrupted, since the count of bytes written could be lost.
IoResult write_to_device(FdCall& call, std::span<const iovec> parts, FileCall plain) {
  if (call.poll_now(POLLOUT) != 0) return IoResult::from_syscall(plain());
  const UniqueFd copy(fcntl(call.fd(), F_DUPFD_CLOEXEC, 0));
  if (!copy) return IoResult::from_syscall(plain());
  IoResult result;
  const Shield shield;
  WaitingThread([&] {
    result = IoResult::from_syscall(
        real::writev(copy.get(), parts.data(), static_cast<int>(parts.size())));
  }).wait();
  return result;
}

}  // namespace

[[gnu::noinline]] IoResult read_from_file(FdCall& call, FileKind kind, std::span<const iovec> parts,
                                          FileCall plain) {
  if (kind == FileKind::storage || kind == FileKind::memory_device) {
    return without_a_switch(call, plain);
  }
  call.note_not_a_socket();
  call.consume();
  if (kind == FileKind::device || kind == FileKind::kernel_log) return read_device(call, plain);

  const IoResult result = retry_with_nowait(call, parts, preadv2);
  if (result.error != EOPNOTSUPP) return result;
  if (returns_at_once(call, O_WRONLY)) return without_a_switch(call, plain);
  if (kind == FileKind::pipe) {
    return call.retry([&] { return read_without_blocking(call.fd(), parts); });
  }
  // A performance counter can always be read. Its poll is about something else.
  if (is_anonymous_file(call.fd(), "[perf_event]", false)) return without_a_switch(call, plain);
  return call.when_ready(plain);
}

[[gnu::noinline]] IoResult write_to_file(FdCall& call, FileKind kind, std::span<const iovec> parts,
                                         FileCall plain) {
  if (size_of(parts) == 0) return without_a_switch(call, plain);
  call.note_not_a_socket();
  if (kind == FileKind::pipe) return write_to_pipe_or_terminal(call, true, parts, plain);
  if (kind == FileKind::anonymous) return write_to_anonymous_file(call, plain);
  if (kind != FileKind::device || returns_at_once(call, O_RDONLY)) {
    return without_a_switch(call, plain);
  }
  // Any other device gets the write whole, since where a write ends may have a meaning.
  return isatty(call.fd()) != 0 ? write_to_pipe_or_terminal(call, false, parts, plain)
                                : write_to_device(call, parts, plain);
}

}  // namespace fiberio::detail::hooks
