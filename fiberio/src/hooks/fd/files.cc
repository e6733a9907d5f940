// Reads and writes of everything but sockets. Pipes and most of the kernel's event descriptors take
// RWF_NOWAIT. Terminals, named pipes and the rest do not, so they are polled first, and given no
// more than a writable one is sure to take.

#include <sys/ioctl.h>
#include <sys/stat.h>
#include <termios.h>

#include <climits>

#include "hooks/fd/transfer.h"
#include "hooks/real.h"
#include "io/blocking_file.h"

namespace fiberio::detail::hooks {
namespace {

enum class FileKind : std::uint8_t { never_waits, pipe, device, event };

FileKind kind_of(FdCall& call, mode_t type) {
  if (S_ISREG(type) || S_ISDIR(type) || S_ISBLK(type)) {
    call.forbid_yield();
    return FileKind::never_waits;
  }
  call.set_end(TimePoint::max());
  if (S_ISFIFO(type)) return FileKind::pipe;
  return S_ISCHR(type) ? FileKind::device : FileKind::event;
}

// Whether the caller's own call cannot block. `wrong_mode` is the access mode under which it fails
// at once. This costs a syscall, so it is asked only where RWF_NOWAIT does not serve.
bool returns_at_once(FdCall& call, int wrong_mode) {
  return !call.is_blocking() || (call.status_flags() & O_ACCMODE) == wrong_mode;
}

// The syscall is preadv2 or pwritev2. It fails with EOPNOTSUPP if the file has no such thing.
template <class Syscall>
IoResult without_waiting(FdCall& call, FileKind kind, std::span<const iovec> parts,
                         Syscall syscall) {
  // With RWF_NOWAIT, some devices move fewer bytes than a blocking call would.
  if (kind == FileKind::device) return IoResult::failure(EOPNOTSUPP);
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

// A named pipe that has never had a writer is at its end, though poll does not say so. vmsplice
// reads it without waiting.
IoResult read_empty_pipe(FdCall& call, std::span<const iovec> parts) {
  if ((call.status_flags() & O_ACCMODE) != O_RDONLY || call.poll_now(POLLIN) != 0) {
    return kWouldBlock;
  }
  return call.attempt(
      [&] { return vmsplice(call.fd(), parts.data(), parts.size(), SPLICE_F_NONBLOCK); });
}

IoResult attempt_when_ready(FdCall& call, FileCall syscall) {
  return call.when_ready([&] { return call.attempt(syscall); });
}

IoResult write_piece(FdCall& call, std::span<const iovec> parts, std::size_t limit) {
  Remainder piece(parts, limit);
  const auto count = static_cast<int>(piece.parts().size());
  return attempt_when_ready(call,
                            [&] { return real::writev(call.fd(), piece.parts().data(), count); });
}

}  // namespace

mode_t file_type_of(int fd) {
  struct stat file = {};
  return fstat(fd, &file) == 0 ? file.st_mode & S_IFMT : S_IFREG;
}

IoResult read_from_file(FdCall& call, mode_t type, std::span<const iovec> parts, FileCall plain) {
  const FileKind kind = kind_of(call, type);
  if (kind == FileKind::never_waits) return IoResult::from_syscall(plain());
  call.consume();
  IoResult result = without_waiting(call, kind, parts, preadv2);
  if (result.error != EOPNOTSUPP) return result;
  if (returns_at_once(call, O_WRONLY)) return IoResult::from_syscall(plain());

  if (kind == FileKind::pipe) {
    result = read_empty_pipe(call, parts);
    if (result.ok()) return result;
  }
  const auto timeout =
      kind == FileKind::device ? read_timeout_of_terminal(call.fd()) : std::nullopt;
  if (timeout && timeout->count() == 0) return IoResult::from_syscall(plain());
  if (timeout) call.set_end(now() + *timeout);
  result = attempt_when_ready(call, plain);
  return result.would_block() ? IoResult() : result;
}

IoResult write_to_file(FdCall& call, mode_t type, std::span<const iovec> parts, FileCall plain) {
  const FileKind kind = kind_of(call, type);
  if (kind == FileKind::never_waits ||
      (kind != FileKind::pipe && returns_at_once(call, O_RDONLY))) {
    return IoResult::from_syscall(plain());
  }

  // Any other file gets the write whole, since where a write ends may have a meaning.
  if (kind == FileKind::event || (kind == FileKind::device && isatty(call.fd()) == 0)) {
    return attempt_when_ready(call, plain);
  }
  Remainder rest(parts);
  while (!rest.empty()) {
    IoResult result = without_waiting(call, kind, rest.parts(), pwritev2);
    if (result.error == EOPNOTSUPP) {
      if (rest.done() == 0 && returns_at_once(call, O_RDONLY))
        return IoResult::from_syscall(plain());
      result = write_piece(call, rest.parts(), kind == FileKind::pipe ? PIPE_BUF : kRoomInTerminal);
    }
    if (result.value == 0) return rest.done() == 0 ? result : IoResult{.value = rest.done()};
    rest.advance(result.value);
    call.note_progress();
    if (!rest.empty() && !call.is_blocking()) break;
  }
  return {.value = rest.done()};
}

}  // namespace fiberio::detail::hooks
