#include "file/page_cache.h"

#include <fcntl.h>
#include <linux/fs.h>
#include <linux/magic.h>
#include <linux/openat2.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>

#include <algorithm>
#include <array>

#include <fiberio/schedulers/detail/relaxed.h>

namespace fiberio::detail {
namespace {

// These are newer than some headers. Older kernels refuse the first and ignore the second.
constexpr long kCachestat = 451;
constexpr unsigned kUniqueMountId = 0x4000;

// The mounts that examine has found to be local, since asking a file system for its type may itself
// block. An entry is one word and orders nothing. Two mounts may take turns in one place, which
// only sends an open the slow way.
class LocalMounts {
 public:
  void remember(const struct statx& file, Storage storage) {
    // Before Linux 6.8 a mount's number is used again, and so is a device's that has no major.
    const bool is_unique = (file.stx_mask & kUniqueMountId) != 0 || file.stx_dev_major != 0;
    if (is_unique && storage != Storage::other) entry_of(file) = mark_of(file, storage);
  }
  Storage recall(const struct statx& file) {
    for (const Storage storage : {Storage::disk, Storage::memory}) {
      if (entry_of(file) == mark_of(file, storage)) return storage;
    }
    return Storage::other;
  }

 private:
  static std::uint64_t mark_of(const struct statx& file, Storage storage) {
    const std::uint64_t device = makedev(file.stx_dev_major, file.stx_dev_minor);
    return (((device << 32) ^ file.stx_mnt_id) << 2) | (static_cast<unsigned>(storage) + 1);
  }
  Relaxed<std::uint64_t>& entry_of(const struct statx& file) {
    return entries_[file.stx_mnt_id % entries_.size()];
  }

  std::array<Relaxed<std::uint64_t>, 64> entries_;
};

constinit LocalMounts local_mounts;

Storage storage_of(int fd) {
  struct statfs file_system = {};
  fstatfs(fd, &file_system);
  const auto type = static_cast<std::uint32_t>(file_system.f_type);
  const bool is_disk = type == EXT4_SUPER_MAGIC || type == XFS_SUPER_MAGIC ||
                       type == BTRFS_SUPER_MAGIC || type == F2FS_SUPER_MAGIC;
  if (!is_disk && type != TMPFS_MAGIC) return Storage::other;
  // 9p claims to be of its server's type, but has no inode flags.
  if (long flags = 0; ioctl(fd, FS_IOC_GETFLAGS, &flags) != 0) return Storage::other;
  return is_disk ? Storage::disk : Storage::memory;
}

// AT_STATX_DONT_SYNC keeps it from asking a server.
bool describe_regular_file(int fd, struct statx& file) {
  constexpr unsigned kWanted = STATX_TYPE | STATX_SIZE | STATX_MNT_ID | kUniqueMountId;
  return statx(fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, kWanted, &file) == 0 &&
         S_ISREG(file.stx_mode);
}

UniqueFd open_if_path_is_cached(const char* path, unsigned flags) {
  const open_how how = {.flags = flags | O_CLOEXEC, .mode = 0, .resolve = RESOLVE_CACHED};
  return UniqueFd(static_cast<int>(syscall(SYS_openat2, AT_FDCWD, path, &how, sizeof how)));
}

IoResult read_unless_it_waits(int fd, std::span<char> buffer, off_t offset) {
  const iovec whole = {.iov_base = buffer.data(), .iov_len = buffer.size()};
  return IoResult::from_syscall(preadv2(fd, &whole, 1, offset, RWF_NOWAIT));
}

// The kernel tells only a caller that owns the file or may write to it.
bool has_every_page(int fd, std::uint64_t offset, std::uint64_t size) {
  static const auto page_size = static_cast<std::uint64_t>(sysconf(_SC_PAGESIZE));
  const std::array<std::uint64_t, 2> range = {offset, size};
  std::array<std::uint64_t, 5> counts = {};  // The first is of the pages in the cache.
  syscall(kCachestat, fd, range.data(), counts.data(), 0);
  return counts[0] == (offset + size - 1) / page_size - offset / page_size + 1;
}

}  // namespace

OpenedFile examine(UniqueFd fd) {
  struct statx file = {};
  if (!describe_regular_file(fd.get(), file)) return {.fd = std::move(fd)};
  Storage storage = local_mounts.recall(file);
  if (storage == Storage::other) {
    storage = storage_of(fd.get());
    local_mounts.remember(file, storage);
  }
  return {.fd = std::move(fd), .storage = storage, .size = file.stx_size};
}

// RESOLVE_CACHED covers only the lookup. So this first looks at the file through O_PATH, which
// involves neither its file system nor, if it is a pipe or a device, its other end. O_NONBLOCK
// keeps the real open from waiting for a lease.
OpenedFile open_cached(const char* path) {
  struct statx file = {};
  if (const UniqueFd place = open_if_path_is_cached(path, O_PATH);
      !place || !describe_regular_file(place.get(), file)) {
    return {};
  }
  const Storage storage = local_mounts.recall(file);
  if (storage == Storage::other) return {};
  return {.fd = open_if_path_is_cached(path, O_RDONLY | O_NONBLOCK | O_NOCTTY),
          .storage = storage,
          .size = file.stx_size};
}

// A file system that cannot honour RWF_NOWAIT refuses it, as tmpfs does, whose pages may be in
// swap. Linux 5.9 and 5.10 give no bytes where they should fail, so an end is checked too.
IoResult read_cached(int fd, Storage storage, std::span<char> buffer, off_t offset) {
  if (storage != Storage::memory) {
    const IoResult result = read_unless_it_waits(fd, buffer, offset);
    if (result.value > 0) return result;
    if (!result.ok()) return kWouldBlock;
  }
  struct stat file = {};
  if (storage == Storage::other || fstat(fd, &file) != 0) return kWouldBlock;
  if (offset >= file.st_size || buffer.empty()) return {};
  const auto size = std::min<std::size_t>(buffer.size(), file.st_size - offset);
  if (!is_cached(fd, storage, offset, size)) return kWouldBlock;
  const IoResult result = IoResult::from_syscall(pread(fd, buffer.data(), size, offset));
  return result.ok() ? result : kWouldBlock;
}

bool is_cached(int fd, Storage storage, off_t offset, std::size_t size) {
  if (storage == Storage::other || !has_every_page(fd, offset, size)) return false;
  // A page that the disk has yet to fill counts too. They are asked for in order, so try the last.
  char last = 0;
  return storage == Storage::memory ||
         read_unless_it_waits(fd, {&last, 1}, offset + static_cast<off_t>(size) - 1).value == 1;
}

}  // namespace fiberio::detail
