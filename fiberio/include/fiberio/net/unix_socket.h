#pragma once

#include <memory>
#include <string_view>
#include <utility>

#include <absl/status/statusor.h>

#include <fiberio/io/descriptor_stream.h>
#include <fiberio/net/socket_options.h>

// Unix stream sockets. A path has at most 107 bytes; one that starts with '@' is an abstract name.
namespace fiberio {

namespace detail {
class SocketFile;
}

class UnixStream final : public DescriptorStream {
 public:
  // While the listener's queue is full it tries again at intervals, since Linux gives no signal.
  static absl::StatusOr<UnixStream> connect(std::string_view path);
  // Both descriptors are blocking ones, as a child process expects.
  static absl::StatusOr<std::pair<UnixStream, UnixStream>> pair();
  // Takes over a connected socket, as FdStream::adopt does.
  static absl::StatusOr<UnixStream> adopt(int fd);

  absl::Status set_buffer_sizes(BufferSizes sizes);
  [[nodiscard]] absl::StatusOr<BufferSizes> buffer_sizes() const;

 private:
  friend class UnixListener;
  explicit UnixStream(detail::Descriptor socket)
      : DescriptorStream(std::move(socket), {.kind = detail::StreamTarget::Kind::socket}) {}
};

// The calls are as TcpListener's.
class UnixListener {
 public:
  // Replaces a socket file that a dead server has left, and fails with errno EADDRINUSE if anything
  // else is there. Closing removes the file, unless another process still has the socket.
  static absl::StatusOr<UnixListener> bind(std::string_view path);
  static absl::StatusOr<UnixListener> adopt(int fd);

  UnixListener(UnixListener&&) noexcept = default;
  UnixListener& operator=(UnixListener&& other) noexcept;
  ~UnixListener() { close(); }

  absl::StatusOr<UnixStream> accept();
  [[nodiscard]] int fd() const { return socket_.fd(); }
  void close();
  absl::StatusOr<int> release() { return socket_.release(); }

 private:
  UnixListener(detail::Descriptor socket, std::shared_ptr<detail::SocketFile> file)
      : socket_(std::move(socket)), file_(std::move(file)) {}

  detail::Descriptor socket_;
  std::shared_ptr<detail::SocketFile> file_;
};

}  // namespace fiberio
