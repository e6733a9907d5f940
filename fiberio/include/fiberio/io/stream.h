#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>

#include <fiberio/io/detail/io_buffer.h>
#include <fiberio/schedulers/detail/spin_lock.h>

namespace fiberio {

class DescriptorStream;
class ReadCheck;

// Bytes in both directions: TCP, Unix, TLS, a pipe or memory. Any fibers and threads may use one at
// once. A read or write that fails has transferred nothing.
//
// It may be closed under any call. It may be moved or destroyed under a waiting read or write, but
// not under read_exact, copy or send_file, nor while it has bytes that were put back.
class Stream {
 public:
  virtual ~Stream() { free_all(unread_.load(std::memory_order_relaxed)); }

  // Waits for at least one byte; 0 means the end. An empty buffer is kInvalidArgument.
  absl::StatusOr<std::size_t> read(std::span<char> buffer) {
    return has_unread() ? read_again(buffer) : read_some(buffer);
  }

  // For fiberio's own readers: as read, but it holds no buffer while it waits.
  absl::StatusOr<std::size_t> read_into(detail::LazyBuffer& buffer) {
    return has_unread() ? read_again(buffer.get()) : read_lazily(buffer);
  }

  // Fills the whole buffer. If the stream ends first it fails, with kOutOfRange before the first
  // byte and kDataLoss after. Unless it is closed, later reads then start with the bytes that it
  // got.
  absl::Status read_exact(std::span<char> buffer);

  // Puts bytes back, for the next read. Reads under way and waits on the descriptor do not see
  // them. If there is no memory to keep them, later reads fail with kDataLoss.
  void unread(std::string_view data) noexcept;
  [[nodiscard]] bool has_unread() const {
    return unread_.load(std::memory_order_relaxed) != nullptr;
  }

  // Waits until some of the data fits, and says how much.
  virtual absl::StatusOr<std::size_t> write(std::string_view data) = 0;

  // Writes all of it, with no other write in between. If it fails part-way, the peer has half a
  // message, so later writes fail too, with kFailedPrecondition.
  virtual absl::Status write_all(std::string_view data) = 0;

  // Waits for writes under way, then sends the end of the stream. Reading goes on.
  virtual absl::Status shutdown_write() = 0;

  // Fails waiting and later calls, with errno EBADF. What was written is still delivered. Closing
  // twice is harmless; destruction closes.
  virtual void close() = 0;

  // Waits for writes under way, closes, and says whether all that was written has reached the
  // peer's side. The stream is closed whatever the result. By default, it is shutdown_write and
  // close.
  virtual absl::Status finish();

  // How much of what was written the peer's side has yet to take. By default, and where that is
  // unknown, 0.
  [[nodiscard]] virtual std::size_t in_transit() const { return 0; }

  // In place of dynamic_cast, since the program may be compiled without RTTI.
  virtual DescriptorStream* as_descriptor_stream() { return nullptr; }

 protected:
  Stream() = default;
  Stream(Stream&& other) noexcept
      : unread_(other.unread_.exchange(nullptr)), closed_(other.closed_.load()) {}
  Stream& operator=(Stream&& other) noexcept {
    free_all(unread_.exchange(other.unread_.exchange(nullptr)));
    closed_ = other.closed_.load();
    return *this;
  }

  // An implementation provides this, and read calls it when no bytes have been put back.
  virtual absl::StatusOr<std::size_t> read_some(std::span<char> buffer) = 0;
  // The same for read_into. By default the buffer is held throughout.
  virtual absl::StatusOr<std::size_t> read_lazily(detail::LazyBuffer& buffer) {
    return read_some(buffer.get());
  }
  // For on_readable: whether read_some would return without waiting. Before it answers false, it
  // must tell `check` what can change that. By default it fails the select, with kUnimplemented.
  virtual absl::StatusOr<bool> check_readable(ReadCheck& check);

  // Moves bytes that were put back into the buffer, and returns how many; 0 if there are none.
  std::size_t take_unread(std::span<char> buffer);
  // Drops the bytes that were put back, and any that are put back later. close must call it.
  void drop_unread();

 private:
  friend class BufferedReader;
  friend class DescriptorStream;
  friend class ReadCheck;

  // A list of these holds the bytes that were put back. One with no data stands for lost bytes.
  struct Unread {
    detail::IoBuffer data;
    std::size_t begin = 0;
    std::size_t end = 0;
    Unread* next = nullptr;
  };
  static Unread lost;

  static void free_all(Unread* first);
  void put_back(Unread* bytes);  // Takes it over, and allocates nothing.
  // As take_unread, but it fails where bytes were lost.
  absl::StatusOr<std::size_t> try_read_again(std::span<char> buffer);
  absl::StatusOr<std::size_t> read_again(std::span<char> buffer);

  // The lock guards the list, except during a move. Reads and closes take it only if they find the
  // pointer set.
  std::atomic<Unread*> unread_ = nullptr;
  detail::SpinLock unread_lock_;
  std::atomic<bool> closed_ = false;
};

// Writes what it reads until the end of `from`, and returns how much. It does not shut `to` down.
// If writing fails, `from` gets the unwritten bytes back. on_progress(size) follows each write, to
// reset an idle Timeout, say, or to count what a failed copy had moved.
//
// It holds no buffer while it waits for `from`, and 64 KiB while it waits for `to`. Between
// sockets, bulk data stays in the kernel instead, up to 1 MiB at a time.
absl::StatusOr<std::uint64_t> copy(
    Stream& from, Stream& to,
    absl::FunctionRef<void(std::size_t)> on_progress = [](std::size_t) {});

}  // namespace fiberio
