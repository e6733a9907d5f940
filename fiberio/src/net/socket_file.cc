// Finding a file stale and removing it are two steps. Between them another server could replace it,
// and then lose its own. So both are made under a lock on that file: an abstract socket name, which
// leaves nothing behind after a crash.

#include "net/socket_file.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdio>
#include <cstring>

#include <fiberio/reactor/detail/unique_fd.h>

namespace fiberio::detail {
namespace {

// Formats without allocating, since a destructor comes here.
template <class... Values>
UnixAddress format_unix_address(const char* format, Values... values) {
  std::array<char, sizeof(sockaddr_un::sun_path)> text = {};
  std::snprintf(text.data(), text.size(), format, values...);
  return unix_address(text.data());
}

// Holds the lock on one file, if that was free.
class Remover {
 public:
  explicit Remover(const char* path)
      : path_(path), file_(::open(path, O_PATH | O_NOFOLLOW | O_CLOEXEC)) {
    if (!file_ || ::fstat(file_.get(), &opened_) != 0 || !S_ISSOCK(opened_.st_mode)) return;
    // file_ keeps the inode's number from being used again.
    const UnixAddress name = format_unix_address("@fiberio/%ju/%ju", std::uintmax_t{opened_.st_dev},
                                                 std::uintmax_t{opened_.st_ino});
    lock_ = UniqueFd(::socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
    if (lock_ && !name.bind(lock_.get()).ok()) lock_ = UniqueFd();
  }

  [[nodiscard]] bool holds(const struct stat& file) const {
    return file.st_dev == opened_.st_dev && file.st_ino == opened_.st_ino;
  }
  bool remove_if_stale() { return lock_ && is_stale() && is_still_there() && ::unlink(path_) == 0; }

 private:
  // A datagram socket gets EPROTOTYPE from a live listener, which thus sees no connection.
  [[nodiscard]] bool is_stale() const {
    const UnixAddress address = std::strlen(path_) < sizeof(sockaddr_un::sun_path)
                                    ? unix_address(path_)
                                    : format_unix_address("/proc/self/fd/%d", file_.get());
    return libc.connect(lock_.get(), address.data(), address.size) != 0 &&
           last_error() == ECONNREFUSED;
  }

  [[nodiscard]] bool is_still_there() const {
    struct stat present = {};
    return ::lstat(path_, &present) == 0 && holds(present);
  }

  const char* path_;
  const UniqueFd file_;
  struct stat opened_ = {};
  UniqueFd lock_;
};

}  // namespace

UnixAddress unix_address(std::string_view path) {
  UnixAddress result = {};
  result.address.sun_family = AF_UNIX;
  std::ranges::copy(path, result.address.sun_path);
  if (path.front() == '@') result.address.sun_path[0] = '\0';
  result.size = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + path.size());
  return result;
}

SocketFile::SocketFile(std::string_view path) {
  std::error_code ignored;
  path_ = std::filesystem::absolute(path, ignored);
}

IoResult SocketFile::bind(int fd, const UnixAddress& address) {
  // The file is opened first. bind then waits, on the directory's lock, for whichever bind made
  // that file to finish; until then its socket would look stale.
  Remover former(path_.c_str());
  IoResult result = address.bind(fd);
  if (result.error == EADDRINUSE && former.remove_if_stale()) result = address.bind(fd);
  if (result.ok()) ::lstat(path_.c_str(), &made_);
  return result;
}

void SocketFile::remove_if_stale() const {
  if (Remover remover(path_.c_str()); remover.holds(made_)) remover.remove_if_stale();
}

}  // namespace fiberio::detail
