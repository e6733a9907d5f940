#include <array>
#include <chrono>
#include <string>

#include <boost/asio/error.hpp>
#include <boost/system/system_error.hpp>

#include <fiberio/asio/asio_stream.h>
#include <fiberio/runtime/timeout.h>

#include "asio/errors.h"

namespace fiberio {
namespace {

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

std::size_t AsioStream::write(std::string_view data, boost::system::error_code* error) {
  return data.empty() ? report(0, error) : report(stream_->write(data), error);
}

void AsioStream::await_end() {
  const Timeout timeout(kLongestWaitForServer);
  std::array<char, 512> ignored = {};
  while (stream_->read(ignored).value_or(0) > 0) {
  }
}

}  // namespace fiberio
