#pragma once

#include <cstddef>
#include <span>
#include <string_view>
#include <utility>

#include <fiberio/io/detail/descriptor.h>
#include <fiberio/io/detail/stream_target.h>
#include <fiberio/io/stream.h>

namespace fiberio {

// What TcpStream, UnixStream and FdStream share. None of its calls is virtual when made on one of
// those. They fail by interruption or with the syscall's errno (see errno_of): EBADF once closed,
// released or moved from. After a reset, reads give what had arrived and then keep failing. Writes
// raise no SIGPIPE.
class DescriptorStream : public Stream {
 public:
  DescriptorStream(DescriptorStream&&) noexcept = default;
  DescriptorStream& operator=(DescriptorStream&& other) noexcept;
  ~DescriptorStream() override;

  absl::StatusOr<std::size_t> read(std::span<char> buffer) {
    return has_unread() ? Stream::read(buffer) : DescriptorStream::read_some(buffer);
  }
  absl::StatusOr<std::size_t> write(std::string_view data) final;
  absl::Status write_all(std::string_view data) final;
  absl::Status shutdown_write() final;
  // On TCP, the socket lingers until the peer has what was written, so that input which nobody
  // reads cannot make the kernel drop it. That goes on in the background, after at most 50 ms on a
  // plain thread. A close under a write, after one that failed part-way, or with SO_LINGER set,
  // does not linger.
  void close() final;
  // On TCP, OK means that the peer has acknowledged every byte. It fails with errno ECONNRESET or
  // EPIPE if the peer has gone, and ETIMEDOUT if it takes nothing for five seconds.
  absl::Status finish() final;
  [[nodiscard]] std::size_t in_transit() const final;

  // The same for bytes. As templates, they leave `{}` to the others.
  template <class = void>
  absl::StatusOr<std::size_t> read(std::span<std::byte> buffer) {
    return read(chars(buffer));
  }
  using Stream::read_exact;
  template <class = void>
  absl::Status read_exact(std::span<std::byte> buffer) {
    return read_exact(chars(buffer));
  }
  template <class = void>
  absl::StatusOr<std::size_t> write(std::span<const std::byte> data) {
    return write(text(data));
  }
  template <class = void>
  absl::Status write_all(std::span<const std::byte> data) {
    return write_all(text(data));
  }

  // As write_all for the pieces joined together, without copying them.
  absl::Status write_vectored(std::span<const std::string_view> pieces);

  // As read, but it never yields, ignores interruption, and fails with errno EAGAIN where read
  // would wait.
  absl::StatusOr<std::size_t> try_read(std::span<char> buffer);

  // -1 once closed.
  [[nodiscard]] int fd() const { return descriptor_.fd(); }

  // As close, but hands the descriptor over instead, and leaves its connection alone. One from
  // connect or accept is non-blocking. Fails with kFailedPrecondition while there are bytes that
  // were put back, which it would lose.
  absl::StatusOr<int> release();

  // For fiberio's own use.
  DescriptorStream* as_descriptor_stream() final { return this; }
  [[nodiscard]] const detail::Descriptor& descriptor() const { return descriptor_; }
  [[nodiscard]] const detail::StreamTarget& target() const { return target_; }

 protected:
  DescriptorStream(detail::Descriptor descriptor, const detail::StreamTarget& target)
      : descriptor_(std::move(descriptor)), target_(target) {}

 private:
  static std::span<char> chars(std::span<std::byte> bytes) {
    return {reinterpret_cast<char*>(bytes.data()), bytes.size()};
  }
  static std::string_view text(std::span<const std::byte> bytes) {
    return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
  }

  absl::StatusOr<std::size_t> read_some(std::span<char> buffer) final;
  absl::StatusOr<std::size_t> read_lazily(detail::LazyBuffer& buffer) final;

  detail::Descriptor descriptor_;
  detail::StreamTarget target_;
};

}  // namespace fiberio
