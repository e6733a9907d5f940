#pragma once

#include <cstddef>
#include <memory>
#include <utility>

#include <fiberio/io/stream.h>

namespace fiberio {

namespace detail {
struct MemoryPipe;
}

// One end of a connection within the process, for tests. It behaves as a socket does: once the
// other end has closed, reads reach the end and writes fail with errno EPIPE.
class MemoryStream final : public Stream {
 public:
  // Each direction holds `capacity` bytes. Throws std::invalid_argument for zero.
  static std::pair<MemoryStream, MemoryStream> pair(std::size_t capacity = std::size_t{64} * 1024);

  MemoryStream(MemoryStream&&) noexcept = default;
  MemoryStream& operator=(MemoryStream&& other) noexcept;
  ~MemoryStream() override { close(); }

  absl::StatusOr<std::size_t> write(std::string_view data) override;
  absl::Status write_all(std::string_view data) override;
  absl::Status shutdown_write() override;
  void close() override;
  absl::Status finish() override;

 private:
  using SharedPipe = std::shared_ptr<detail::MemoryPipe>;
  MemoryStream(SharedPipe in, SharedPipe out) : in_(std::move(in)), out_(std::move(out)) {}

  absl::StatusOr<std::size_t> read_some(std::span<char> buffer) override;
  absl::StatusOr<std::size_t> read_lazily(detail::LazyBuffer& buffer) override;
  absl::StatusOr<bool> check_readable(ReadCheck& check) override;

  SharedPipe in_;
  SharedPipe out_;
};

}  // namespace fiberio
