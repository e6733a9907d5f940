#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <limits>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>

#include <fiberio/io/detail/descriptor.h>
#include <fiberio/io/stream.h>

namespace fiberio {

namespace detail {
struct FileFacts;
class FileHandle;
}  // namespace detail

// A file that does not block the worker. What the kernel has cached is read at once. Other reads,
// writes and sync go through the ring on io_uring, and everything else through offload. A plain
// thread makes the syscalls itself.
//
// Any number of fibers may use one at once. Calls fail by interruption or with the syscall's errno
// (see errno_of), and name the path; EBADF once closed or moved from. A syscall that is under way
// when the interruption comes is waited for, and its success stands; one that is still waiting for
// a thread is not made.
class File {
 public:
  enum class Mode : std::uint8_t {
    read,        // It must exist.
    update,      // It must exist. This and the rest also allow reading.
    create,      // Made if it is missing; what it holds is kept.
    create_new,  // It must not exist.
    replace,     // Made if it is missing, and emptied.
  };

  static constexpr std::size_t kDefaultReadLimit = std::size_t{1} << 30;

  // A new file gets `permissions`, less the umask. Directories (EISDIR), pipes and sockets (ESPIPE)
  // are refused; FdStream is for those that have no offsets.
  static absl::StatusOr<File> open(const std::filesystem::path& path, Mode mode = Mode::read,
                                   std::filesystem::perms permissions = std::filesystem::perms{
                                       0666});

  File(File&&) noexcept = default;
  File& operator=(File&& other) noexcept;
  ~File();

  // Fills the buffer, unless the file ends first, and returns the count.
  absl::StatusOr<std::size_t> read_at(std::uint64_t offset, std::span<char> buffer) const;
  // Reads the whole file. One longer than `limit` fails with kResourceExhausted.
  absl::StatusOr<std::string> read_all(std::size_t limit = kDefaultReadLimit) const;
  // Writes all of it. After a failure, the message says how much was written.
  absl::Status write_at(std::uint64_t offset, std::string_view data) const;
  // Returns once the data is on the device, as fsync(2) does, and so is the name: the first call
  // also syncs the folder, if it may read that.
  absl::Status sync() const;
  absl::StatusOr<std::uint64_t> size() const;

  // Waits for calls under way, ignoring interruption, and returns the error that some file systems
  // save for close(2). Destruction also closes, but on the caller's thread, and prints that error.
  absl::Status close();

  // -1 once closed.
  [[nodiscard]] int fd() const { return descriptor_.fd(); }

  // For fiberio's own use.
  [[nodiscard]] detail::FileHandle handle() const;

 private:
  File(detail::Descriptor descriptor, std::shared_ptr<const detail::FileFacts> facts)
      : descriptor_(std::move(descriptor)), facts_(std::move(facts)) {}

  detail::Descriptor descriptor_;
  std::shared_ptr<const detail::FileFacts> facts_;
};

// Opens the file, reads all of it and closes it.
absl::StatusOr<std::string> read_file(const std::filesystem::path& path,
                                      std::size_t limit = File::kDefaultReadLimit);

struct FileRange {
  std::uint64_t offset = 0;
  std::uint64_t size = std::numeric_limits<std::uint64_t>::max();
};

// Writes the range to the stream, and returns how much; that is less only if the file ends first.
// It writes as copy does: other writes may come in between, and on_progress(size) follows each.
// A socket is given the file's pages, and not a copy of them. So to change a file that a peer may
// still be receiving, rename a new one over it.
absl::StatusOr<std::uint64_t> send_file(
    const File& file, Stream& to, FileRange range = {},
    absl::FunctionRef<void(std::size_t)> on_progress = [](std::size_t) {});

}  // namespace fiberio
