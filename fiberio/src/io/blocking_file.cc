// No one way works for every file, so there are three:
//
//   1. RWF_NOWAIT, for eventfds and the like, and since Linux 6.4 for unnamed pipes.
//   2. Other pipes and pseudo-terminals are opened again, which gives flags that nobody shares.
//   3. Opening anything else could give another device, or disturb this one. So it is polled, and
//      then given only a little at a time. That can still block, if another process gets in
//      first, or a terminal expands the bytes beyond its room.

#include "io/blocking_file.h"

#include <linux/major.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include <array>
#include <climits>
#include <cstdio>
#include <mutex>

#include <fiberio/reactor/detail/unique_fd.h>

#include "io/fd_operation.h"

namespace fiberio::detail {
namespace {

// How many bytes a terminal that polls as writable takes without waiting.
constexpr std::size_t kRoomInTerminal = 1024;

bool is_pipe(const struct stat& file) { return S_ISFIFO(file.st_mode); }

// Returns the device that a terminal's descriptor leads to, or 0.
unsigned device_behind(int fd) {
  unsigned device = 0;
  ioctl(fd, TIOCGDEV, &device);
  return device;
}

// Whether it is a pseudo-terminal's slave, opened by its own name or as /dev/tty.
bool is_pseudo_terminal(int fd, const struct stat& file) {
  if (!S_ISCHR(file.st_mode)) return false;
  const dev_t device = file.st_rdev == makedev(TTYAUX_MAJOR, 0) ? device_behind(fd) : file.st_rdev;
  return major(device) == UNIX98_PTY_SLAVE_MAJOR;
}

// The result is empty if the file is of another kind, or cannot be opened.
UniqueFd open_again(int fd, const struct stat& file, int access) {
  if (!is_pipe(file) && !is_pseudo_terminal(fd, file)) return UniqueFd();
  std::array<char, 32> path = {};
  std::snprintf(path.data(), path.size(), "/proc/self/fd/%d", fd);
  UniqueFd own(::open(path.data(), access | O_NONBLOCK | O_NOCTTY | O_CLOEXEC));
  // /dev/tty is whichever terminal controls the process now.
  if (own && !is_pipe(file) && device_behind(own.get()) != device_behind(fd)) return UniqueFd();
  return own;
}

// Keeps two readers from both polling before either has read. Several descriptors may share a
// mutex.
std::mutex& readers_mutex(int fd) {
  static constinit std::array<std::mutex, 16> mutexes;
  return mutexes[fd % mutexes.size()];
}

}  // namespace

IoResult read_without_blocking(int fd, std::span<const iovec> pieces) {
  const auto count = static_cast<int>(pieces.size());
  const auto read_from = [&](int source) {
    return IoResult::from_syscall(libc.readv(source, pieces.data(), count));
  };
  const IoResult result = IoResult::from_syscall(preadv2(fd, pieces.data(), count, -1, RWF_NOWAIT));
  if (result.error != EOPNOTSUPP) return result;
  struct stat file = {};
  if (fstat(fd, &file) != 0) return IoResult::from_syscall(-1);
  if (const UniqueFd own = open_again(fd, file, O_RDONLY)) return read_from(own.get());
  const std::lock_guard guard(readers_mutex(fd));
  const IoResult ready = probe(fd, Direction::read);
  return ready.ok() ? read_from(fd) : ready;
}

IoResult write_without_blocking(int fd, std::span<const iovec> pieces) {
  const auto count = static_cast<int>(pieces.size());
  const auto write_to = [&](int sink) {
    return IoResult::from_syscall(libc.writev(sink, pieces.data(), count));
  };
  const IoResult result =
      IoResult::from_syscall(pwritev2(fd, pieces.data(), count, -1, RWF_NOWAIT));
  if (result.error != EOPNOTSUPP) return result;
  struct stat file = {};
  if (fstat(fd, &file) != 0) return IoResult::from_syscall(-1);
  if (const UniqueFd own = open_again(fd, file, O_WRONLY)) {
    // In packet mode each write is a message of its own.
    if ((fcntl(fd, F_GETFL) & O_DIRECT) != 0) fcntl(own.get(), F_SETFL, O_NONBLOCK | O_DIRECT);
    return write_to(own.get());
  }
  if (const IoResult ready = probe(fd, Direction::write); !ready.ok()) return ready;
  // Other devices get the whole write, since splitting it could change its meaning.
  if (!is_pipe(file) && isatty(fd) == 0) return write_to(fd);
  const std::size_t room = is_pipe(file) ? PIPE_BUF : kRoomInTerminal;
  std::size_t size = 0;
  for (const iovec& piece : pieces) size += piece.iov_len;
  if (size <= room) return write_to(fd);  // A pipe keeps so small a write in one piece.
  return IoResult::from_syscall(
      libc.write(fd, pieces.front().iov_base, std::min(pieces.front().iov_len, room)));
}

}  // namespace fiberio::detail
