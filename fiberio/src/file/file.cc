#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <limits>
#include <new>
#include <system_error>

#include <absl/strings/str_cat.h>

#include <fiberio/io/file.h>
#include <fiberio/reactor/detail/unique_fd.h>

#include "io/fd_operation.h"
#include "runtime/runtime_state.h"
#include "sync/offload.h"
#include "task/fiber_state.h"

namespace fiberio {
namespace {

using detail::IoResult;
using detail::Request;
using detail::Waiter;

// `call` returns an IoResult, and may block. It is not made if the caller is interrupted while it
// still waits for a thread.
template <class Call>
IoResult off_the_worker(Call call) try {
  IoResult result;
  const auto until_done = [&] {
    do {
      result = call();
    } while (result.error == EINTR);
  };
  const detail::FiberState* fiber = detail::FiberState::of(Waiter::current());
  if (fiber == nullptr) {
    until_done();
    return result;
  }
  const IoResult offloaded =
      offload_unless_interrupted(detail::RuntimeState::of(fiber->host()), until_done);
  return offloaded.ok() ? result : offloaded;
} catch (const std::bad_alloc&) {
  return IoResult::failure(ENOMEM);
}

// As off_the_worker, after a cancellation point.
template <class Call>
IoResult unless_interrupted(Call call) {
  const IoResult started = IoResult::of(Waiter::current().cancellation_point());
  return started.ok() ? off_the_worker(call) : started;
}

// Does nothing if `fd` is empty. It leaves it empty, since the number is gone even after EINTR.
IoResult close_once(detail::UniqueFd& fd) {
  return fd ? IoResult::from_syscall(detail::libc.close(fd.release())) : IoResult();
}

IoResult open_blocking(const char* path, File::Mode mode, mode_t permissions) {
  static constexpr std::array kFlags = {O_RDONLY, O_RDWR, O_RDWR | O_CREAT,
                                        O_RDWR | O_CREAT | O_EXCL, O_RDWR | O_CREAT | O_TRUNC};
  // The kind of file is checked first, since opening a pipe would wait for its other end.
  if (struct stat about = {}; mode != File::Mode::create_new && ::stat(path, &about) == 0) {
    if (S_ISDIR(about.st_mode)) return IoResult::failure(EISDIR);
    if (S_ISFIFO(about.st_mode) || S_ISSOCK(about.st_mode)) return IoResult::failure(ESPIPE);
  }
  const int flags = kFlags.at(static_cast<std::size_t>(mode)) | O_CLOEXEC | O_NOCTTY;
  return IoResult::from_syscall(::open(path, flags, permissions));
}

bool fits_in_a_file(std::uint64_t offset, std::size_t size) {
  constexpr std::uint64_t kEnd = std::numeric_limits<off_t>::max();
  return offset <= kEnd && size <= kEnd - offset;
}

}  // namespace

// A call copies this from the File before it can wait, since the File may be gone when the wait
// ends.
class File::Handle {
 public:
  explicit Handle(const File& file) : ref_(file.descriptor_.ref()), path_(file.path_) {}

  // Returns a function that makes an error's text, so that success does not pay for it.
  [[nodiscard]] auto describe(const char* operation) const {
    return [this, operation] {
      return absl::StrCat(operation, " ", path_ != nullptr ? *path_ : "a file");
    };
  }

  [[nodiscard]] IoResult perform(const Request& request) const {
    const Interest direction =
        request.call == Request::Call::pread ? Interest::read : Interest::write;
    detail::FdOperation operation(Waiter::current(), ref_, direction);
    if (const IoResult started = operation.cancellation_point(); !started.ok()) return started;
    if (const IoResult result = operation.submit(request); !result.would_block()) return result;
    return off_the_worker([&] { return call_on(ref_, [&] { return request.attempt(ref_.fd); }); });
  }

  absl::StatusOr<std::size_t> read_at(std::uint64_t offset, std::span<char> buffer) const {
    if (!fits_in_a_file(offset, buffer.size())) return bad_offset("read", offset);
    std::size_t filled = 0;
    do {
      const IoResult result =
          perform(Request::pread(buffer.subspan(filled), off_t(offset + filled)));
      if (!result.ok()) return to_status(result, describe("read"));
      if (result.value == 0) break;
      filled += result.value;
    } while (filled < buffer.size());
    return filled;
  }

  absl::StatusOr<std::uint64_t> size() const {
    const IoResult result = unless_interrupted([&] {
      struct stat about = {};
      return call_on(ref_, [&] { return ::fstat(ref_.fd, &about) == 0 ? about.st_size : -1; });
    });
    if (!result.ok()) return to_status(result, describe("get the size of"));
    return result.value;
  }

  // The size is only a guess: files grow, and those in /proc claim to be empty. Some of those
  // give nothing after their first read, so it must not be a small one.
  absl::StatusOr<std::string> read_all(std::size_t limit) const {
    constexpr std::size_t kSmallestStep = 4096;
    const absl::StatusOr<std::uint64_t> guess = size();
    if (!guess.ok()) return guess.status();
    std::string bytes;
    for (std::size_t step = *guess != 0 ? *guess : kSmallestStep;
         *guess <= limit && bytes.size() <= limit; step = std::max(bytes.size(), kSmallestStep)) {
      const std::size_t filled = bytes.size();
      bytes.resize(filled + std::min(step, limit - filled) + 1);
      const absl::StatusOr<std::size_t> count = read_at(filled, std::span(bytes).subspan(filled));
      if (!count.ok()) return count.status();
      if (filled + *count == bytes.size()) continue;
      bytes.resize(filled + *count);
      return bytes;
    }
    return absl::ResourceExhaustedError(
        absl::StrCat(describe("read")(), ": it is longer than the limit of ", limit, " bytes"));
  }

  [[nodiscard]] absl::Status bad_offset(const char* operation, std::uint64_t offset) const {
    return absl::InvalidArgumentError(absl::StrCat(describe(operation)(), ": offset ",
                                                   static_cast<off_t>(offset),
                                                   " is negative or too large"));
  }

 private:
  const detail::FdRef ref_;
  const std::shared_ptr<const std::string> path_;
};

absl::StatusOr<File> File::open(const std::filesystem::path& path, Mode mode,
                                std::filesystem::perms permissions) {
  detail::refuse_in_simulation("opening a file");
  auto name = std::make_shared<const std::string>(path.native());
  const std::string what = "open " + *name;
  if (name->find('\0') != std::string::npos) {
    return absl::InvalidArgumentError(what + ": the path has a NUL byte");
  }
  const IoResult result = unless_interrupted(
      [&] { return open_blocking(name->c_str(), mode, static_cast<mode_t>(permissions)); });
  if (!result.ok()) return to_status(result, what);
  return File(detail::Descriptor(detail::UniqueFd(static_cast<int>(result.value))),
              std::move(name));
}

File& File::operator=(File&& other) noexcept {
  File former(std::move(other));
  std::swap(descriptor_, former.descriptor_);
  std::swap(path_, former.path_);
  return *this;
}

File::~File() {
  // A call that is under way leaves the close to whoever ends it, since this must not wait.
  const detail::FdRef ref = descriptor_.ref();
  if (!ref.is_open() || ref.context->is_in_use(ref.generation)) return;
  detail::UniqueFd fd = release_and_wait(ref);
  const int error = close_once(fd).error;
  if (error == 0 || error == EINTR) return;
  detail::print_warning(
      [&] { return std::string(detail::errno_status(error, "close " + *path_).message()); });
}

absl::StatusOr<std::size_t> File::read_at(std::uint64_t offset, std::span<char> buffer) const {
  return Handle(*this).read_at(offset, buffer);
}

absl::StatusOr<std::string> File::read_all(std::size_t limit) const {
  return Handle(*this).read_all(limit);
}

absl::Status File::write_at(std::uint64_t offset, std::string_view data) const {
  const Handle file(*this);
  if (!fits_in_a_file(offset, data.size())) return file.bad_offset("write to", offset);
  std::size_t written = 0;
  do {
    IoResult result = file.perform(Request::pwrite(data.substr(written), off_t(offset + written)));
    if (result.ok() && result.value == 0 && !data.empty()) result.error = ENOSPC;
    if (!result.ok()) {
      return to_status(result, [&] {
        return absl::StrCat(file.describe("write to")(), ", after ", written, " of ", data.size(),
                            " bytes");
      });
    }
    written += result.value;
  } while (written < data.size());
  return absl::OkStatus();
}

absl::Status File::sync() const {
  const Handle file(*this);
  const IoResult result = file.perform(Request::fsync());
  return to_status(result, file.describe("sync"));
}

absl::StatusOr<std::uint64_t> File::size() const { return Handle(*this).size(); }

absl::Status File::close() {
  const Handle file(*this);
  detail::UniqueFd fd = release_and_wait(descriptor_.ref());
  IoResult result = fd ? off_the_worker([&] { return close_once(fd); }) : detail::kNotOpen;
  if (fd) result = close_once(fd);  // It found no thread, or could not wait for one.
  return to_status(result, file.describe("close"));
}

absl::StatusOr<std::string> read_file(const std::filesystem::path& path, std::size_t limit) {
  absl::StatusOr<File> file = File::open(path);
  if (!file.ok()) return file.status();
  absl::StatusOr<std::string> bytes = file->read_all(limit);
  file->close().IgnoreError();  // Nothing was written, so nothing can have been lost.
  return bytes;
}

}  // namespace fiberio
