#include "hooks/fd/file_kind.h"

#include <linux/major.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include <array>
#include <cstdio>

namespace fiberio::detail::hooks {

[[gnu::noinline]] FileKind kind_of_file(int fd) {
  constexpr unsigned kKernelLog = 11;
  struct stat file = {};
  if (fstat(fd, &file) != 0) return FileKind::storage;
  switch (file.st_mode & S_IFMT) {
    case 0:
      return FileKind::anonymous;
    case S_IFSOCK:
      return FileKind::socket;
    case S_IFIFO:
      return FileKind::pipe;
    case S_IFCHR:
      if (major(file.st_rdev) != MEM_MAJOR) return FileKind::device;
      return minor(file.st_rdev) == kKernelLog ? FileKind::kernel_log : FileKind::memory_device;
    default:
      return FileKind::storage;
  }
}

bool is_anonymous_file(int fd, std::string_view name, bool if_unknown) {
  std::array<char, 64> target = {};
  std::array<char, 64> link = {};
  std::snprintf(link.data(), link.size(), "/proc/thread-self/fd/%d", fd);
  if (readlink(link.data(), target.data(), target.size() - 1) < 0) return if_unknown;
  return std::string_view(target.data()).ends_with(name);
}

}  // namespace fiberio::detail::hooks
