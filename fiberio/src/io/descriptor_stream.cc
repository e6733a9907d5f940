#include <string>

#include <absl/cleanup/cleanup.h>
#include <absl/strings/str_cat.h>

#include <fiberio/io/descriptor_stream.h>

#include "io/delivery.h"
#include "io/lingering_close.h"
#include "io/stream_errors.h"
#include "io/transfer.h"
#include "io/write_turn.h"

namespace fiberio {
namespace {

using detail::IoResult;
using detail::StreamTarget;
using detail::Waiter;
using detail::WriteTurnGuard;
using LastWrite = detail::WriteTurn::LastWrite;

// What a call copies before it can wait: the stream may be gone by the time that it ends.
struct Handle {
  // A function that makes the text, for a What.
  [[nodiscard]] auto describe(const char* operation) const {
    return [this, operation] {
      return target.kind == StreamTarget::Kind::tcp
                 ? operation + detail::format_address(target.peer)
                 : absl::StrCat(operation, "descriptor ", ref.fd);
    };
  }

  void close() const {
    if (target.kind == StreamTarget::Kind::tcp) return detail::close_connection(ref, target);
    if (ref.context != nullptr) ref.context->close(ref.generation);
  }

  detail::FdRef ref;
  StreamTarget target;
};

enum class Amount : bool { some, all };

absl::StatusOr<std::size_t> write_in_turn(const Handle stream, std::string_view first,
                                          std::span<const std::string_view> rest, Amount amount) {
  const auto what = stream.describe("write to ");
  Waiter& waiter = Waiter::current();
  detail::EdgeWait writable(waiter, stream.ref, detail::Direction::write);
  IoResult result = IoResult::of(waiter.cancellation_point());
  if (!result.ok()) return result.status(what);
  WriteTurnGuard turn(waiter, stream.ref);
  if (!turn.result().ok()) return turn.result().status(what);
  if (turn.is_torn()) return detail::torn_error(what);

  std::size_t written = 0;
  for (std::size_t to_skip = 0;; to_skip = result.value) {
    for (; to_skip >= first.size() && !rest.empty(); rest = rest.subspan(1)) {
      to_skip -= std::exchange(first, rest.front()).size();
    }
    first.remove_prefix(to_skip);
    if (first.empty() || (written > 0 && amount == Amount::some)) {
      if (written > 0) turn.record(LastWrite::succeeded);
      return written;
    }

    if (written > 0) result = IoResult::of(waiter.cancellation_point());
    if (result.ok()) result = write_some(writable, stream.target.kind, first, rest);
    if (!result.ok()) break;
    written += result.value;
  }
  turn.record(written > 0 ? LastWrite::torn : LastWrite::failed);
  return result.status(what);
}

}  // namespace

absl::StatusOr<std::size_t> DescriptorStream::read_some(std::span<char> buffer) {
  const Handle stream = {descriptor_.ref(), target_};
  if (buffer.empty()) return detail::empty_buffer_error(stream.describe("read from "));
  Waiter& waiter = Waiter::current();
  detail::EdgeWait readable(waiter, stream.ref, detail::Direction::read);
  IoResult result = IoResult::of(waiter.cancellation_point());
  if (result.ok()) result = detail::read_some(readable, stream.target.kind, buffer);
  if (!result.ok()) return result.status(stream.describe("read from "));
  return result.value;
}

absl::StatusOr<std::size_t> DescriptorStream::try_read(std::span<char> buffer) {
  const Handle stream = {descriptor_.ref(), target_};
  if (buffer.empty()) return detail::empty_buffer_error(stream.describe("read from "));
  if (has_unread()) {
    absl::StatusOr<std::size_t> size = try_read_again(buffer);
    if (size.value_or(1) > 0) return size;
  }
  const IoResult result = read_now(stream.ref, stream.target.kind, buffer);
  if (!result.ok()) return result.status(stream.describe("read from "));
  return result.value;
}

absl::StatusOr<std::size_t> DescriptorStream::write(std::string_view data) {
  return write_in_turn({descriptor_.ref(), target_}, data, {}, Amount::some);
}

absl::Status DescriptorStream::write_all(std::string_view data) {
  return write_in_turn({descriptor_.ref(), target_}, data, {}, Amount::all).status();
}

absl::Status DescriptorStream::write_vectored(std::span<const std::string_view> pieces) {
  return write_in_turn({descriptor_.ref(), target_}, {}, pieces, Amount::all).status();
}

absl::Status DescriptorStream::shutdown_write() {
  const Handle stream = {descriptor_.ref(), target_};
  Waiter& waiter = Waiter::current();
  IoResult result = IoResult::of(waiter.cancellation_point());
  if (result.ok()) {
    const WriteTurnGuard turn(waiter, stream.ref);
    result = turn.result().ok() ? shut_down_writing(stream.ref) : turn.result();
  }
  return result.status(stream.describe("shut down writing to "));
}

void DescriptorStream::close() {
  drop_unread();
  Handle{descriptor_.ref(), target_}.close();
}

absl::Status DescriptorStream::finish() {
  const Handle stream = {descriptor_.ref(), target_};
  const auto what = stream.describe("finish writing to ");
  drop_unread();
  const absl::Cleanup close_in_any_case = [&] { stream.close(); };
  Waiter& waiter = Waiter::current();
  if (const IoResult admitted = IoResult::of(waiter.cancellation_point()); !admitted.ok())
    return admitted.status(what);
  const WriteTurnGuard turn(waiter, stream.ref);
  if (!turn.result().ok()) return turn.result().status(what);
  if (turn.is_torn()) return detail::torn_error(what);
  if (stream.target.kind == StreamTarget::Kind::tcp)
    return finish_connection(stream.ref, stream.target);
  return IoResult::failure(stream.ref.context->failure()).status(what);
}

std::size_t DescriptorStream::in_transit() const {
  const detail::FdRef ref = descriptor_.ref();
  return call_on(ref, [&] { return detail::unacknowledged_bytes(ref.fd); }).value;
}

DescriptorStream& DescriptorStream::operator=(DescriptorStream&& other) noexcept {
  DescriptorStream former(std::move(other));
  std::swap(descriptor_, former.descriptor_);
  std::swap(target_, former.target_);
  Stream::operator=(std::move(former));
  return *this;
}

DescriptorStream::~DescriptorStream() { Handle{descriptor_.ref(), target_}.close(); }

absl::StatusOr<int> DescriptorStream::release() {
  if (has_unread()) {
    return absl::FailedPreconditionError("release a stream: it has bytes that were put back");
  }
  return descriptor_.release();
}

}  // namespace fiberio
