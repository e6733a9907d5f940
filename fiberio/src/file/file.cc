// Opens and closes files. FileHandle does what comes in between.

#include <fcntl.h>
#include <sys/stat.h>

#include <array>

#include <fiberio/io/file.h>

#include "file/file_handle.h"
#include "file/off_worker.h"
#include "wait/waiter.h"

namespace fiberio {
namespace {

using detail::FileFacts;
using detail::IoResult;
using detail::OpenedFile;

// Does nothing if `fd` is empty. It leaves it empty, since the number is gone even after EINTR.
IoResult close_once(detail::UniqueFd& fd) {
  return fd ? IoResult::from_syscall(detail::kernel->close(fd.release())) : IoResult();
}

absl::Status to_open_status(IoResult result, const std::filesystem::path& path) {
  return to_status(result, [&] { return "open " + path.native(); });
}

absl::Status begin_opening(const std::filesystem::path& path) {
  if (path.native().find('\0') != std::string::npos) {
    return absl::InvalidArgumentError("open " + path.native() + ": the path has a NUL byte");
  }
  return to_open_status(IoResult::of(detail::Waiter::current().cancellation_point()), path);
}

OpenedFile open_on_the_worker(const std::filesystem::path& path) {
  return detail::may_use_page_cache() ? detail::open_cached(path.c_str()) : OpenedFile();
}

IoResult open_blocking(const char* path, File::Mode mode, std::filesystem::perms permissions,
                       OpenedFile& opened) {
  static constexpr std::array kFlags = {O_RDONLY, O_RDWR, O_RDWR | O_CREAT,
                                        O_RDWR | O_CREAT | O_EXCL, O_RDWR | O_CREAT | O_TRUNC};
  const int flags = kFlags.at(static_cast<std::size_t>(mode));
  if (detail::simulation != nullptr) {
    opened.fd = detail::UniqueFd(detail::simulation->open_file(path, flags));
    return IoResult::from_syscall(opened.fd.get());
  }
  // The kind of file is checked first, since opening a pipe would wait for its other end.
  if (struct stat about = {}; mode != File::Mode::create_new && ::stat(path, &about) == 0) {
    if (S_ISDIR(about.st_mode)) return IoResult::failure(EISDIR);
    if (S_ISFIFO(about.st_mode) || S_ISSOCK(about.st_mode)) return IoResult::failure(ESPIPE);
  }
  const int fd = ::open(path, flags | O_CLOEXEC | O_NOCTTY, static_cast<mode_t>(permissions));
  if (fd < 0) return IoResult::from_syscall(fd);
  opened = detail::examine(detail::UniqueFd(fd));
  return {};
}

std::shared_ptr<const FileFacts> facts_of(const std::filesystem::path& path,
                                          const OpenedFile& opened) {
  return std::make_shared<const FileFacts>(path.native(), opened.storage);
}

// It ignores any error from the close: nothing was written, so nothing can have been lost.
absl::StatusOr<std::string> read_and_close(const std::filesystem::path& path, OpenedFile opened,
                                           std::size_t limit) {
  const detail::Descriptor descriptor(std::move(opened.fd));
  return detail::FileHandle(descriptor.ref(), facts_of(path, opened)).read_all(opened.size, limit);
}

}  // namespace

absl::StatusOr<File> File::open(const std::filesystem::path& path, Mode mode,
                                std::filesystem::perms permissions) {
  if (absl::Status status = begin_opening(path); !status.ok()) return status;
  OpenedFile opened = mode == Mode::read ? open_on_the_worker(path) : OpenedFile();
  if (opened.fd) {
    fcntl(opened.fd.get(), F_SETFL, 0);  // With O_NONBLOCK, a ring would decline to read the disk.
  } else {
    const IoResult result = detail::off_the_worker(
        [&] { return open_blocking(path.c_str(), mode, permissions, opened); });
    if (!result.ok()) return to_open_status(result, path);
  }
  return File(detail::Descriptor(std::move(opened.fd)), facts_of(path, opened));
}

File& File::operator=(File&& other) noexcept {
  File former(std::move(other));
  std::swap(descriptor_, former.descriptor_);
  std::swap(facts_, former.facts_);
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
      [&] { return std::string(detail::errno_status(error, "close " + facts_->path).message()); });
}

detail::FileHandle File::handle() const { return {descriptor_.ref(), facts_}; }

absl::StatusOr<std::size_t> File::read_at(std::uint64_t offset, std::span<char> buffer) const {
  return handle().read_at(offset, buffer);
}

absl::StatusOr<std::string> File::read_all(std::size_t limit) const {
  const detail::FileHandle file = handle();
  const absl::StatusOr<std::uint64_t> size = file.size();
  if (!size.ok()) return size.status();
  return file.read_all(*size, limit);
}

absl::Status File::write_at(std::uint64_t offset, std::string_view data) const {
  return handle().write_at(offset, data);
}

absl::Status File::sync() const { return handle().sync(); }

absl::StatusOr<std::uint64_t> File::size() const { return handle().size(); }

absl::Status File::close() {
  const detail::FileHandle file = handle();
  detail::UniqueFd fd = release_and_wait(descriptor_.ref());
  IoResult result = fd ? detail::off_the_worker([&] { return close_once(fd); }) : detail::kNotOpen;
  if (fd) result = close_once(fd);  // It found no thread, or could not wait for one.
  return to_status(result, file.describe("close"));
}

// What the worker cannot open takes one trip to another thread, for all three steps.
absl::StatusOr<std::string> read_file(const std::filesystem::path& path, std::size_t limit) {
  if (absl::Status status = begin_opening(path); !status.ok()) return status;
  OpenedFile opened = open_on_the_worker(path);
  if (opened.fd) return read_and_close(path, std::move(opened), limit);
  absl::StatusOr<std::string> bytes;
  const IoResult result = detail::off_the_worker([&] {
    const IoResult opening = open_blocking(path.c_str(), File::Mode::read, {}, opened);
    if (opening.ok()) bytes = read_and_close(path, std::move(opened), limit);
    return opening;
  });
  if (!result.ok()) return to_open_status(result, path);
  return bytes;
}

}  // namespace fiberio
