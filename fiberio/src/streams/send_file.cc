// send_file has three ways, and takes the first that will do for each piece:
//
//   1. sendfile(2), to a socket, for pages that are known to be cached. It would block on others.
//   2. An offload thread splices the piece into a pipe, and the fiber from there to the socket.
//   3. A read and a write. This alone finds the end of the file, and reports the file's errors.

#include <algorithm>
#include <limits>

#include <fiberio/io/file.h>

#include "file/file_handle.h"
#include "file/off_worker.h"
#include "io/descriptor_stream.h"
#include "streams/splice_pipe.h"

namespace fiberio {
namespace detail {
namespace {

constexpr std::size_t kBufferSize = std::size_t{64} * 1024;

// Each of the ways sends up to `most` bytes, and says how many.

absl::StatusOr<std::size_t> send_cached(const FileHandle& file, off_t offset, std::size_t most,
                                        DescriptorStream& to, Progress on_progress) {
  const FdRef source = file.ref();
  const int sink = to.descriptor().ref().fd;
  // It checks at each attempt, since pages may go while it waits for a slow peer.
  absl::StatusOr<std::size_t> written = write_by(to, most, [&] {
    const FdUse use(source);
    if (!use || !is_cached(source.fd, file.storage(), offset, most)) return IoResult();
    return IoResult::from_syscall(libc.sendfile(sink, source.fd, &offset, most));
  });
  if (written.value_or(0) > 0) on_progress(*written);
  return written;
}

absl::StatusOr<std::size_t> send_through_pipe(const FileHandle& file, off_t offset,
                                              std::size_t most, DescriptorStream& to,
                                              Progress on_progress) {
  SplicePipe pipe;
  if (!pipe) return 0;
  const FdRef source = file.ref();
  const IoResult filled = off_the_worker(
      [&] { return call_on(source, [&] { return pipe.fill_from(source.fd, &offset, most); }); });
  if (absl::Status status = pipe.drain_to(to, on_progress); !status.ok()) return status;
  return filled.value;
}

absl::StatusOr<std::size_t> send_through_buffer(const FileHandle& file, off_t offset,
                                                std::size_t most, Stream& to,
                                                Progress on_progress) {
  const IoBuffer buffer(most);
  absl::StatusOr<std::size_t> size = file.read_at(offset, buffer.span().first(most));
  if (!size.ok()) return size;
  std::string_view rest(buffer.data(), *size);
  if (absl::Status status = write_piecewise(to, rest, on_progress); !status.ok()) return status;
  return size;
}

// Sends from `offset` towards `end`, and stops early only where the file ends.
absl::StatusOr<std::uint64_t> send_range(const FileHandle& file, off_t offset, off_t end,
                                         Stream& to, Progress on_progress) {
  const auto left = [&](std::size_t most) { return std::min<std::size_t>(end - offset, most); };
  DescriptorStream* socket = left(kSmallestSplice) == kSmallestSplice ? as_spliceable(to) : nullptr;
  // Once a page is missing, those after it are likely to be on their way from the disk.
  bool is_warm = file.storage() != Storage::other;
  // A file whose size is unknown may well be small.
  bool is_large = is_warm;
  const off_t start = offset;
  while (offset < end) {
    absl::StatusOr<std::size_t> sent = 0;
    if (socket != nullptr && is_large) {
      const std::size_t most = left(SplicePipe::kCapacity);
      if (is_warm) sent = send_cached(file, offset, most, *socket, on_progress);
      is_warm = sent.value_or(1) > 0;
      if (!is_warm) sent = send_through_pipe(file, offset, most, *socket, on_progress);
    }
    if (sent.value_or(1) == 0) {
      const std::size_t most = left(kBufferSize);
      sent = send_through_buffer(file, offset, most, to, on_progress);
      if (sent.value_or(most) < most) end = offset + static_cast<off_t>(*sent);
      is_large = true;
    }
    if (!sent.ok()) return sent.status();
    offset += static_cast<off_t>(*sent);
  }
  return offset - start;
}

}  // namespace
}  // namespace detail

absl::StatusOr<std::uint64_t> send_file(const File& file, Stream& to, FileRange range,
                                        absl::FunctionRef<void(std::size_t)> on_progress) {
  const detail::FileHandle source = file.handle();
  if (absl::Status status = source.check_range("send", range.offset, 0); !status.ok()) {
    return status;
  }
  // Elsewhere the size would take a trip to another thread, and may be wrong, as in /proc.
  const absl::StatusOr<std::uint64_t> size = source.storage() != detail::Storage::other
                                                 ? source.size()
                                                 : std::numeric_limits<off_t>::max();
  if (!size.ok()) return size.status();
  if (range.offset >= *size) return 0;
  const std::uint64_t end = range.offset + std::min(range.size, *size - range.offset);
  return detail::send_range(source, off_t(range.offset), off_t(end), to, on_progress);
}

}  // namespace fiberio
