#include <algorithm>
#include <chrono>
#include <cstring>
#include <string>

#include <boost/asio/error.hpp>
#include <boost/system/system_error.hpp>

#include <fiberio/asio/asio_stream.h>
#include <fiberio/io/detail/io_buffer.h>
#include <fiberio/runtime/timeout.h>

#include "asio/errors.h"

namespace fiberio {
namespace {

constexpr std::size_t kMostJoinedBytes = std::size_t{64} * 1024;
constexpr std::chrono::seconds kLongestWaitForServer{5};

// Gives the caller a transfer's result, in the form that it asked for.
std::size_t report(const absl::StatusOr<std::size_t>& size, boost::system::error_code* error) {
  if (size.ok()) [[likely]] {
    if (error != nullptr) *error = {};
    return *size;
  }
  const boost::system::error_code code = detail::to_asio(size.status());
  if (error == nullptr) {
    throw boost::system::system_error(code, std::string(size.status().message()));
  }
  *error = code;
  return 0;
}

}  // namespace

std::size_t AsioStream::read(std::span<char> buffer, boost::system::error_code* error) {
  if (buffer.empty()) return report(0, error);
  const absl::StatusOr<std::size_t> size = stream_->read(buffer);
  if (!size.ok() || *size > 0) return report(size, error);
  if (error == nullptr) throw boost::system::system_error(boost::asio::error::eof, "read_some");
  *error = boost::asio::error::eof;
  return 0;
}

// The pieces are copied together, which makes one syscall or one TLS record of them on any stream.
// write_vectored would spare the copy, but if it is interrupted it does not say how much it wrote.
std::size_t AsioStream::write(std::span<const Piece> pieces, boost::system::error_code* error) {
  if (pieces.empty()) return report(0, error);
  if (pieces.size() == 1 || pieces[0].size >= kMostJoinedBytes) {
    return report(stream_->write({pieces[0].data, pieces[0].size}), error);
  }
  std::size_t total = 0;
  for (const Piece& piece : pieces) total = std::min(total + piece.size, kMostJoinedBytes);
  const detail::IoBuffer joined(total);
  for (std::size_t at = 0; at < total; pieces = pieces.subspan(1)) {
    const std::size_t size = std::min(pieces[0].size, total - at);
    std::memcpy(joined.data() + at, pieces[0].data, size);
    at += size;
  }
  return report(stream_->write({joined.data(), total}), error);
}

void AsioStream::await_end() {
  const Timeout timeout(kLongestWaitForServer);
  std::array<char, 512> ignored = {};
  while (stream_->read(ignored).value_or(0) > 0) {
  }
}

}  // namespace fiberio
