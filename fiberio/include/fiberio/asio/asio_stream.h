#pragma once

#include <cstddef>
#include <span>
#include <string_view>

#include <boost/asio/buffer.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/beast/core/role.hpp>
#include <boost/system/error_code.hpp>

#include <fiberio/asio/detail/gather.h>
#include <fiberio/io/stream.h>

namespace fiberio {

// Asio's SyncReadStream and SyncWriteStream on any Stream, which must outlive it. With it,
// asio::read, Beast's http::read and http::write, and the synchronous calls of
// beast::websocket::stream<AsioStream> park their fiber. It has no state, and may be copied.
//
// The end of the stream is asio::error::eof, a Timeout asio::error::timed_out, and a cancellation
// asio::error::operation_aborted. A syscall's error keeps its errno. Any other failure, such as a
// TLS stream that was cut short, is its absl::StatusCode in the category "fiberio". The forms
// without an error_code throw boost::system::system_error, with the stream's own message.
//
// One fiber may read while another writes, but Beast's websocket::stream allows only one
// synchronous call at a time.
class AsioStream {
 public:
  using executor_type = boost::asio::io_context::executor_type;
  using lowest_layer_type = AsioStream;

  explicit AsioStream(Stream& stream) : stream_(&stream) {}

  // Waits for at least one byte, and reads into the first buffer that has room. With no room it
  // returns 0 at once. A call that fails has consumed nothing.
  template <class MutableBuffers>
  std::size_t read_some(const MutableBuffers& buffers) {
    return read(first_with_room(buffers), nullptr);
  }
  template <class MutableBuffers>
  std::size_t read_some(const MutableBuffers& buffers, boost::system::error_code& error) {
    return read(first_with_room(buffers), &error);
  }

  // Waits until some of the data fits, and says how much. Buffers of up to 64 KiB in all go out as
  // one write of the stream. It fails as Stream::write does.
  template <class ConstBuffers>
  std::size_t write_some(const ConstBuffers& buffers) {
    return gather(buffers, nullptr);
  }
  template <class ConstBuffers>
  std::size_t write_some(const ConstBuffers& buffers, boost::system::error_code& error) {
    return gather(buffers, &error);
  }

  [[nodiscard]] Stream& stream() const { return *stream_; }
  AsioStream& lowest_layer() { return *this; }
  [[nodiscard]] const AsioStream& lowest_layer() const { return *this; }

  // A websocket::stream makes a timer on this, which its synchronous calls never use. It belongs
  // to one io_context for the whole process, which never runs, so post nothing to it.
  static executor_type get_executor() {
    static auto& idle = *new boost::asio::io_context;  // Never destroyed: fibers may outlast main.
    return idle.get_executor();
  }

  // Beast calls this after a WebSocket's closing handshake. It closes the stream, and cannot fail.
  // A client first waits up to five seconds for the server to close, as RFC 6455 asks.
  friend void teardown(boost::beast::role_type role, AsioStream& self,
                       boost::system::error_code& error) {
    if (role == boost::beast::role_type::client) self.await_end();
    self.stream_->close();
    error = {};
  }
  // For beast::close_socket.
  friend void beast_close_socket(AsioStream& self) { self.stream_->close(); }

 private:
  template <class MutableBuffers>
  static std::span<char> first_with_room(const MutableBuffers& buffers) {
    const auto end = boost::asio::buffer_sequence_end(buffers);
    for (auto each = boost::asio::buffer_sequence_begin(buffers); each != end; ++each) {
      const boost::asio::mutable_buffer buffer(*each);
      if (buffer.size() > 0) return {static_cast<char*>(buffer.data()), buffer.size()};
    }
    return {};
  }

  template <class ConstBuffers>
  std::size_t gather(const ConstBuffers& buffers, boost::system::error_code* error) {
    detail::Gather pieces;
    const auto end = boost::asio::buffer_sequence_end(buffers);
    for (auto each = boost::asio::buffer_sequence_begin(buffers); each != end; ++each) {
      const boost::asio::const_buffer buffer(*each);
      if (!pieces.add({static_cast<const char*>(buffer.data()), buffer.size()})) break;
    }
    return write(pieces.joined(), error);
  }

  // These throw if `error` is null.
  std::size_t read(std::span<char> buffer, boost::system::error_code* error);
  std::size_t write(std::string_view data, boost::system::error_code* error);

  void await_end();

  Stream* stream_;
};

}  // namespace fiberio
