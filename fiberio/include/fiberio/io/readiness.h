#pragma once

#include <memory>
#include <utility>

#include <absl/status/statusor.h>

#include <fiberio/io/detail/fd_case.h>
#include <fiberio/io/detail/stream_case.h>
#include <fiberio/io/stream.h>

namespace fiberio {

// Wait until a read, or a write, would not block, as poll(2) does: they are level-triggered, an
// error or hang-up counts as ready, and regular files are always ready. Any descriptor will do, a
// stream's own included, and any number may wait on one.
//
// They fail by interruption, or with errno EBADF if the descriptor is not open or fiberio closes
// it meanwhile. Do not close it by other means while anyone is waiting.
absl::Status wait_readable(int fd);
absl::Status wait_writable(int fd);

// The same as cases for select. The handler takes no argument.
template <class Handler = detail::NoHandler>
auto on_readable(int fd, Handler handler = {}) {
  return detail::Handled<detail::FdCase, Handler>(std::move(handler), fd, Interest::read);
}
template <class Handler = detail::NoHandler>
auto on_writable(int fd, Handler handler = {}) {
  return detail::Handled<detail::FdCase, Handler>(std::move(handler), fd, Interest::write);
}

// A case that is ready when a read of the stream would not wait: there are bytes, counting those
// that were put back, or it has ended, failed or been closed. On TLS only a whole record of data
// counts as bytes. It consumes nothing, and holds no buffer while it waits.
//
// The stream may be closed under the select, but not moved or destroyed. Another reader may still
// get to the bytes first, and like a read, it does not see bytes that are put back while it waits.
// A stream of your own must override check_readable, or the select fails with kUnimplemented.
template <class Handler = detail::NoHandler>
auto on_readable(Stream& stream, Handler handler = {}) {
  return detail::Handled<detail::StreamCase, Handler>(std::move(handler), stream);
}

// What Stream::check_readable is given, to say when it should be called again.
class ReadCheck {
 public:
  // Whether a read of an underlying stream would return without waiting. If not, the check is
  // repeated once that may have changed.
  absl::StatusOr<bool> is_readable(Stream& stream);
  // Has the check repeated once the event is set. Throws std::invalid_argument if that is null.
  void repeat_when(std::shared_ptr<Event> event);

 private:
  friend class detail::StreamCase;
  explicit ReadCheck(detail::StreamCase& owner) : owner_(&owner) {}

  detail::StreamCase* owner_;
};

}  // namespace fiberio
