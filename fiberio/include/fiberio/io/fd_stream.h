#pragma once

#include <absl/status/statusor.h>

#include <fiberio/io/descriptor_stream.h>

namespace fiberio {

struct Pipe;

// A stream on a pipe, a terminal or any other descriptor. A regular file works, but blocks the
// worker. So can a blocking serial port, or a terminal that the process may not open, while another
// process competes for it or nobody takes its output. Where there is no half-close, shutdown_write
// closes a descriptor that is write-only, and otherwise fails with errno ENOTSOCK.
class FdStream final : public DescriptorStream {
 public:
  // Takes the descriptor over, and makes it close-on-exec unless it is standard input, output or
  // error. A blocking one stays so for its duplicates, stdio and other processes, and the stream's
  // own calls still leave the worker free. On failure it stays the caller's.
  static absl::StatusOr<FdStream> adopt(int fd);

 private:
  using DescriptorStream::DescriptorStream;
  friend absl::StatusOr<Pipe> make_pipe();
};

struct Pipe {
  FdStream reader;
  FdStream writer;
};

// Both descriptors are blocking ones, as a child process expects, and close-on-exec.
absl::StatusOr<Pipe> make_pipe();

}  // namespace fiberio
