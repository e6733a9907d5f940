#include <algorithm>
#include <cerrno>
#include <deque>
#include <stdexcept>

#include <fiberio/io/memory_stream.h>
#include <fiberio/io/readiness.h>
#include <fiberio/runtime/this_fiber.h>
#include <fiberio/sync/condition_variable.h>
#include <fiberio/sync/detail/next_change.h>

#include "base/simulation.h"
#include "io/stream_errors.h"
#include "io/write_lock.h"

namespace fiberio {
namespace {

constexpr const char* kRead = "read from a MemoryStream";
constexpr const char* kWrite = "write to a MemoryStream";

}  // namespace

// Holds the bytes that go in one direction. Each call holds a share in it, so an end may be
// destroyed while a call waits.
struct detail::MemoryPipe {
  explicit MemoryPipe(std::size_t most) : capacity(most) {}

  // The caller of these two holds the mutex.
  [[nodiscard]] bool is_readable() const { return !bytes.empty() || ended || reader_closed; }
  void announce() {
    changed.notify_all();
    next_change.announce();
  }

  absl::StatusOr<std::size_t> read(LazyBuffer& buffer) {
    buffer.release();
    absl::StatusOr<std::size_t> most = disturb(kRead, buffer.size());
    if (!most.ok()) return most;
    std::unique_lock lock(mutex);
    const absl::Status waited = changed.wait(lock, [&] { return is_readable(); });
    if (!waited.ok()) return reworded(waited, kRead);
    if (reader_closed) return errno_status(EBADF, kRead);
    if (was_reset) return errno_status(ECONNRESET, kRead);
    const std::size_t size = std::min(*most, bytes.size());
    std::copy_n(bytes.begin(), size, buffer.get().begin());
    bytes.erase(bytes.begin(), bytes.begin() + size);
    announce();
    return size;
  }

  absl::StatusOr<std::size_t> write(std::string_view data) {
    absl::StatusOr<std::size_t> most = disturb(kWrite, data.size());
    if (!most.ok()) return most;
    std::unique_lock lock(mutex);
    if (write_lock.is_torn() && !writer_closed) return torn_error(kWrite);
    const absl::Status waited = changed.wait(
        lock, [&] { return bytes.size() < capacity || data.empty() || ended || reader_closed; });
    if (!waited.ok()) return reworded(waited, kWrite);
    if (was_reset && !writer_closed) return errno_status(ECONNRESET, kWrite);
    if (ended || reader_closed) return errno_status(writer_closed ? EBADF : EPIPE, kWrite);
    const std::string_view fitting = data.substr(0, std::min(*most, capacity - bytes.size()));
    bytes.insert(bytes.end(), fitting.begin(), fitting.end());
    announce();
    return fitting.size();
  }

  // Ends the stream of bytes. The caller holds the write lock, as it does for write.
  absl::Status shut_down() {
    const std::lock_guard lock(mutex);
    ended = true;
    announce();
    return writer_closed ? errno_status(EBADF, kWrite) : absl::OkStatus();
  }

  // Lets a simulation delay the call or reset the connection. Returns how many bytes may move.
  absl::StatusOr<std::size_t> disturb(const char* what, std::size_t size) {
    if (simulation == nullptr) return size;
    const Simulation::Disturbance disturbance = simulation->disturb(size);
    if (disturbance.delay.count() > 0) {
      const absl::Status slept = this_fiber::sleep_for(disturbance.delay);
      if (!slept.ok()) return reworded(slept, what);
    }
    if (disturbance.reset) {
      reset();
      if (const std::shared_ptr other = opposite.lock()) other->reset();
    }
    return disturbance.most_bytes;
  }

  void reset() {
    change([this] { ended = was_reset = true; });
  }

  template <class Change>
  void change(Change apply) {
    const std::lock_guard lock(mutex);
    apply();
    announce();
  }

  const std::size_t capacity;
  std::weak_ptr<MemoryPipe> opposite;
  WriteLock write_lock;
  Mutex mutex;
  ConditionVariable changed;
  NextChange next_change;  // The same news, for selects.
  std::deque<char> bytes;
  bool ended = false;
  bool was_reset = false;
  bool reader_closed = false;
  bool writer_closed = false;
};

std::pair<MemoryStream, MemoryStream> MemoryStream::pair(std::size_t capacity) {
  if (capacity == 0) throw std::invalid_argument("a MemoryStream's capacity is zero");
  const auto there = std::make_shared<detail::MemoryPipe>(capacity);
  const auto back = std::make_shared<detail::MemoryPipe>(capacity);
  there->opposite = back;
  back->opposite = there;
  return {MemoryStream(back, there), MemoryStream(there, back)};
}

MemoryStream& MemoryStream::operator=(MemoryStream&& other) noexcept {
  MemoryStream former(std::move(other));
  std::swap(in_, former.in_);
  std::swap(out_, former.out_);
  Stream::operator=(std::move(former));
  return *this;
}

absl::StatusOr<std::size_t> MemoryStream::read_some(std::span<char> buffer) {
  detail::LazyBuffer fixed(buffer);
  return read_lazily(fixed);
}

absl::StatusOr<std::size_t> MemoryStream::read_lazily(detail::LazyBuffer& buffer) {
  if (buffer.size() == 0) return detail::empty_buffer_error(kRead);
  const SharedPipe pipe = in_;
  return pipe ? pipe->read(buffer) : detail::errno_status(EBADF, kRead);
}

absl::StatusOr<bool> MemoryStream::check_readable(ReadCheck& check) {
  if (!in_) return true;
  const std::lock_guard lock(in_->mutex);
  if (in_->is_readable()) return true;
  check.repeat_when(in_->next_change.event());
  return false;
}

absl::StatusOr<std::size_t> MemoryStream::write(std::string_view data) {
  const SharedPipe pipe = out_;
  if (!pipe) return detail::errno_status(EBADF, kWrite);
  return pipe->write_lock.with_lock(kWrite, [&] { return pipe->write(data); });
}

absl::Status MemoryStream::write_all(std::string_view data) {
  const SharedPipe pipe = out_;
  if (!pipe) return detail::errno_status(EBADF, kWrite);
  return pipe->write_lock.write_all(kWrite, data,
                                    [&](std::string_view rest) { return pipe->write(rest); });
}

absl::Status MemoryStream::shutdown_write() {
  const SharedPipe pipe = out_;
  if (!pipe) return detail::errno_status(EBADF, kWrite);
  return pipe->write_lock.with_lock(kWrite, [&] { return pipe->shut_down(); });
}

absl::Status MemoryStream::finish() {
  const SharedPipe pipe = out_;
  if (!pipe) return detail::errno_status(EBADF, kWrite);
  absl::Status status = pipe->write_lock.with_lock(kWrite, [&] {
    const std::lock_guard lock(pipe->mutex);
    if (pipe->writer_closed) return detail::errno_status(EBADF, kWrite);
    if (pipe->write_lock.is_torn()) return detail::torn_error(kWrite);
    if (pipe->was_reset) return detail::errno_status(ECONNRESET, kWrite);
    const bool left_unread = pipe->reader_closed && !pipe->bytes.empty();
    return left_unread ? detail::errno_status(EPIPE, kWrite) : absl::OkStatus();
  });
  close();
  return status;
}

void MemoryStream::close() {
  const SharedPipe in = in_;
  const SharedPipe out = out_;
  if (!in) return;
  drop_unread();
  in->change([&] { in->reader_closed = true; });
  out->change([&] { out->ended = out->writer_closed = true; });
}

}  // namespace fiberio
