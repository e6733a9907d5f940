#include <sys/stat.h>

#include <fiberio/io/fd_stream.h>
#include <fiberio/reactor/detail/unique_fd.h>

#include "base/simulation.h"
#include "base/status.h"
#include "io/blocking_file.h"
#include "io/pipe_ends.h"
#include "io/socket_option.h"

namespace fiberio {

using detail::Descriptor;
using detail::UniqueFd;
using Kind = detail::StreamTarget::Kind;

namespace {

detail::StreamTarget target_of(int fd) {
  struct stat about = {};
  const bool is_known = fstat(fd, &about) == 0;
  if (is_known && S_ISSOCK(about.st_mode)) {
    detail::StreamTarget tcp = {.kind = Kind::tcp, .is_shared = true};
    socklen_t size = sizeof tcp.peer;
    const bool is_tcp = detail::socket_option(fd, SO_PROTOCOL) == IPPROTO_TCP &&
                        getpeername(fd, reinterpret_cast<sockaddr*>(&tcp.peer), &size) == 0;
    return is_tcp ? tcp : detail::StreamTarget{.kind = Kind::socket};
  }
  const bool never_waits = is_known && (S_ISREG(about.st_mode) || S_ISBLK(about.st_mode));
  return {.kind = never_waits || !detail::is_blocking(fd) ? Kind::file : Kind::blocking_file};
}

}  // namespace

absl::StatusOr<FdStream> FdStream::adopt(int fd) {
  detail::refuse_in_simulation("adopting a descriptor as an FdStream");
  absl::StatusOr<Descriptor> descriptor = Descriptor::adopt(fd);
  if (!descriptor.ok()) return descriptor.status();
  return FdStream(*std::move(descriptor), target_of(fd));
}

absl::StatusOr<Pipe> make_pipe() {
  detail::refuse_in_simulation("make_pipe");
  detail::PipeEnds ends;
  if (const int error = ends.open().error) return detail::errno_status(error, "make a pipe");
  const auto stream_of = [](UniqueFd& end) {
    return FdStream(Descriptor(std::move(end)), {.kind = Kind::blocking_file});
  };
  return Pipe{.reader = stream_of(ends.reader), .writer = stream_of(ends.writer)};
}

}  // namespace fiberio
