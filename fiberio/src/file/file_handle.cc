#include "file/file_handle.h"

#include <sys/stat.h>

#include <algorithm>
#include <filesystem>
#include <limits>

#include <absl/strings/str_cat.h>

#include "file/off_worker.h"
#include "io/fd_operation.h"

namespace fiberio::detail {
namespace {

// The worker fills only so much at a time, so that the fiber's turn can end in between.
constexpr std::size_t kLargestCopy = std::size_t{256} * 1024;

}  // namespace

bool may_use_page_cache() { return Waiter::current().is_fiber() && simulation == nullptr; }

IoResult FileHandle::perform(const Request& request) const {
  const Interest direction =
      request.call == Request::Call::pread ? Interest::read : Interest::write;
  FdOperation operation(Waiter::current(), ref_, direction);
  if (const IoResult started = operation.cancellation_point(); !started.ok()) return started;
  if (const IoResult result = operation.submit(request); !result.would_block()) return result;
  return off_the_worker([&] { return call_on(ref_, [&] { return request.attempt(ref_.fd); }); });
}

IoResult FileHandle::read_some(std::uint64_t offset, std::span<char> buffer,
                               bool& has_ended) const {
  constexpr std::size_t kSmallestBlock = 512;
  if (may_use_page_cache()) {
    const IoResult started = IoResult::of(Waiter::current().cancellation_point());
    if (!started.ok()) return started;
    const std::span<char> piece = buffer.first(std::min(buffer.size(), kLargestCopy));
    const IoResult result =
        call_on(ref_, [&] { return read_cached(ref_.fd, storage(), piece, off_t(offset)); });
    if (!result.would_block()) {
      // The cache holds whole blocks, so only the file's end can stop a read inside one.
      has_ended = storage() != Storage::other && result.value < piece.size() &&
                  (offset + result.value) % kSmallestBlock != 0;
      return result;
    }
  }
  return perform(Request::pread(buffer, off_t(offset)));
}

absl::StatusOr<std::size_t> FileHandle::read_at(std::uint64_t offset,
                                                std::span<char> buffer) const {
  if (absl::Status range = check_range("read", offset, buffer.size()); !range.ok()) return range;
  std::size_t filled = 0;
  bool has_ended = false;
  do {
    const IoResult result = read_some(offset + filled, buffer.subspan(filled), has_ended);
    if (!result.ok()) return to_status(result, describe("read"));
    if (result.value == 0) break;
    filled += result.value;
  } while (filled < buffer.size() && !has_ended);
  return filled;
}

// The size is only a guess: files grow, and those in /proc claim to be empty. Some of those give
// nothing after their first read, so it must not be a small one.
absl::StatusOr<std::string> FileHandle::read_all(std::uint64_t likely_size,
                                                 std::size_t limit) const {
  constexpr std::size_t kSmallestStep = 4096;
  std::string bytes;
  if (likely_size <= limit) bytes.reserve(likely_size + 1);
  while (likely_size <= limit && bytes.size() <= limit) {
    const std::size_t filled = bytes.size();
    const bool is_as_guessed = likely_size != 0 && filled <= likely_size;
    const std::size_t likely_rest =
        is_as_guessed ? likely_size - filled : std::max(filled, kSmallestStep);
    // It asks for one byte more, so that a short read tells of the end.
    bytes.resize(filled + std::min({likely_rest, limit - filled, kLargestCopy - 1}) + 1);
    const absl::StatusOr<std::size_t> count = read_at(filled, std::span(bytes).subspan(filled));
    if (!count.ok()) return count.status();
    if (filled + *count == bytes.size()) continue;
    bytes.resize(filled + *count);
    return bytes;
  }
  return absl::ResourceExhaustedError(
      absl::StrCat(describe("read")(), ": it is longer than the limit of ", limit, " bytes"));
}

absl::Status FileHandle::write_at(std::uint64_t offset, std::string_view data) const {
  if (absl::Status range = check_range("write to", offset, data.size()); !range.ok()) return range;
  std::size_t written = 0;
  do {
    IoResult result = perform(Request::pwrite(data.substr(written), off_t(offset + written)));
    if (result.ok() && result.value == 0 && !data.empty()) result.error = ENOSPC;
    if (!result.ok()) {
      return to_status(result, [&] {
        return absl::StrCat(describe("write to")(), ", after ", written, " of ", data.size(),
                            " bytes");
      });
    }
    written += result.value;
  } while (written < data.size());
  return absl::OkStatus();
}

absl::Status FileHandle::sync() const {
  const IoResult result = perform(Request::fsync());
  if (!result.ok() || facts_->is_name_synced || is_simulated(ref_.fd))
    return to_status(result, describe("sync"));
  const IoResult named = off_the_worker([&] { return call_on(ref_, [&] { return sync_name(); }); });
  if (named.ok()) facts_->is_name_synced = true;
  return to_status(named, describe("sync the folder of"));
}

// A file's name is data of its folder, which fsync(2) on the file does not promise to write. The
// kernel is asked for the path, since links, a rename or a chdir may have led away from ours.
IoResult FileHandle::sync_name() const {
  namespace fs = std::filesystem;
  std::error_code failed;
  fs::path path = fs::read_symlink(absl::StrCat("/proc/self/fd/", ref_.fd), failed);
  if (failed) path = fs::absolute(facts_->path, failed);
  const UniqueFd folder(::open(path.parent_path().c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  const IoResult result =
      folder ? Request::fsync().attempt(folder.get()) : IoResult::from_syscall(-1);
  // The folder is gone, or may not be read, or is of a kind that cannot be synced.
  const int error = result.error;
  return error == ENOENT || error == EACCES || error == EINVAL ? IoResult() : result;
}

absl::StatusOr<std::uint64_t> FileHandle::size() const {
  const auto ask = [&] {
    struct stat about = {};
    return call_on(ref_, [&] { return kernel->fstat(ref_.fd, &about) == 0 ? about.st_size : -1; });
  };
  IoResult result = IoResult::of(Waiter::current().cancellation_point());
  if (result.ok()) result = storage() == Storage::other ? off_the_worker(ask) : ask();
  if (!result.ok()) return to_status(result, describe("get the size of"));
  return result.value;
}

absl::Status FileHandle::check_range(const char* operation, std::uint64_t offset,
                                     std::size_t size) const {
  constexpr std::uint64_t kEnd = std::numeric_limits<off_t>::max();
  if (offset <= kEnd && size <= kEnd - offset) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat(
      describe(operation)(), ": offset ", static_cast<off_t>(offset), " is negative or too large"));
}

}  // namespace fiberio::detail
