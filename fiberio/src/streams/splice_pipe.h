#pragma once

// splice(2) moves references to pages in place of bytes, but only into or out of a pipe.

#include <cstddef>

#include <absl/status/status.h>

#include <fiberio/io/descriptor_stream.h>
#include <fiberio/io/detail/io_buffer.h>
#include <fiberio/reactor/detail/io_result.h>

#include "io/pipe_ends.h"
#include "streams/write_piecewise.h"

namespace fiberio::detail {

// Below this many bytes, copying costs less than the further syscalls of a splice.
inline constexpr std::size_t kSmallestSplice = std::size_t{32} * 1024;

// Returns the stream if it is a socket that splice and sendfile can use without blocking.
DescriptorStream* as_spliceable(Stream& stream);

class PipePool;

// A pipe on loan from the caller's runtime. A runtime has only a few, since the kernel gives a user
// tiny pipes once all of theirs come to 64 MiB.
class SplicePipe {
 public:
  static constexpr std::size_t kCapacity = std::size_t{1} << 20;

  // It is false on a plain thread, and if there is none to spare.
  SplicePipe();
  SplicePipe(const SplicePipe&) = delete;
  SplicePipe& operator=(const SplicePipe&) = delete;
  ~SplicePipe();

  explicit operator bool() const { return static_cast<bool>(ends_.reader); }
  [[nodiscard]] std::size_t size() const { return size_; }

  // Makes one splice into the pipe, which must not be full. `offset` is for a file, and null for a
  // socket.
  IoResult fill_from(int fd, off_t* offset, std::size_t most);
  // Writes all that it holds, unless a write fails.
  absl::Status drain_to(DescriptorStream& socket, Progress on_progress);
  // Gives what it still holds back to the stream that it came from. If there is no memory for that,
  // it closes the stream, so that no read skips those bytes.
  void put_back(Stream& source) noexcept;

 private:
  PipePool* pool_ = nullptr;
  PipeEnds ends_;
  std::size_t size_ = 0;
};

}  // namespace fiberio::detail
