// copy reads into a buffer and writes from it. After a large read between sockets it splices, for
// as long as the data keeps coming in bulk.

#include <optional>
#include <utility>

#include <absl/cleanup/cleanup.h>

#include <fiberio/io/stream.h>

#include "io/fd_operation.h"
#include "io/fd_state.h"
#include "streams/splice_pipe.h"

namespace fiberio {
namespace detail {
namespace {

// Returns how much it moved, which is 0 at the end of `from`.
absl::StatusOr<std::size_t> copy_some(Stream& from, Stream& to, Progress on_progress) {
  LazyBuffer buffer(std::size_t{64} * 1024);
  absl::StatusOr<std::size_t> size = from.read_into(buffer);
  if (size.value_or(0) == 0) return size;
  std::string_view rest(buffer.get().data(), *size);
  const absl::Cleanup put_back = [&] { from.unread(rest); };
  if (absl::Status status = write_piecewise(to, rest, on_progress); !status.ok()) return status;
  return size;
}

// Waits for input without a pipe, and then has one take it. The result is 0 for all that a read
// must look into, such as an end or a reset.
//
// A splice stops for good at TCP's urgent mark, although the socket is readable. So it waits only
// on a socket that has had nothing but data, and only once.
IoResult fill_pipe(DescriptorStream& from, std::optional<SplicePipe>& pipe) {
  const FdRef ref = from.descriptor().ref();
  FdOperation operation(Waiter::current(), ref, Direction::read);
  if (const IoResult started = operation.cancellation_point(); !started.ok()) return started;
  bool may_wait = from.target().kind == StreamTarget::Kind::tcp;
  return operation.retry([&] {
    if (from.has_unread() || !pipe.emplace()) return IoResult();
    // More may come during a splice, and large pieces spare the kernel much of its work.
    IoResult result;
    do {
      result = pipe->fill_from(ref.fd, nullptr, SplicePipe::kCapacity);
      FdState::of(ref).note_transfer(Direction::read, result);
    } while (result.value > 0 && pipe->size() < SplicePipe::kCapacity / 2);
    if (pipe->size() > 0) return IoResult{.value = pipe->size()};
    pipe.reset();
    const bool is_empty = result.would_block() && !ref.context->has_seen_more_than_data();
    return is_empty && std::exchange(may_wait, false) ? kWouldBlock : IoResult();
  });
}

absl::Status splice_while_in_bulk(DescriptorStream& from, DescriptorStream& to,
                                  Progress on_progress) {
  // It follows an average, so that one odd piece does not cost a large read.
  for (std::size_t usual = 2 * kSmallestSplice; usual >= kSmallestSplice;) {
    std::optional<SplicePipe> pipe;
    const IoResult filled = fill_pipe(from, pipe);
    if (filled.value == 0) {
      return to_status(filled, from.target().describe("read from ", from.descriptor().ref().fd));
    }
    const absl::Cleanup put_back = [&] { pipe->put_back(from); };
    if (absl::Status status = pipe->drain_to(to, on_progress); !status.ok()) return status;
    usual = (3 * usual + filled.value) / 4;
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace detail

absl::StatusOr<std::uint64_t> copy(Stream& from, Stream& to,
                                   absl::FunctionRef<void(std::size_t)> on_progress) {
  std::uint64_t total = 0;
  const auto count = [&](std::size_t size) {
    total += size;
    on_progress(size);
  };
  for (;;) {
    const absl::StatusOr<std::size_t> size = detail::copy_some(from, to, count);
    if (!size.ok()) return size.status();
    if (*size == 0) return total;
    if (*size < detail::kSmallestSplice) continue;
    DescriptorStream* source = detail::as_spliceable(from);
    DescriptorStream* sink = source != nullptr ? detail::as_spliceable(to) : nullptr;
    if (sink == nullptr) continue;
    absl::Status spliced = detail::splice_while_in_bulk(*source, *sink, count);
    if (!spliced.ok()) return spliced;
  }
}

}  // namespace fiberio
