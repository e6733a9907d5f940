// copy reads into a buffer and writes from it. After a large read between sockets it splices, for
// as long as the data keeps coming in bulk.

#include <optional>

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

// Returns how much it moved, or nothing if `from` has nothing yet. It never waits for `from`, and
// gives 0 for all that a read must look into, such as an end or a reset.
absl::StatusOr<std::optional<std::size_t>> splice_some(DescriptorStream& from, DescriptorStream& to,
                                                       Progress on_progress) {
  SplicePipe pipe;
  if (!pipe || from.has_unread()) return 0;
  const FdRef ref = from.descriptor().ref();
  const IoResult filled = call_on(ref, [&] {
    const IoResult result = pipe.fill_from(ref.fd, nullptr, SplicePipe::kCapacity);
    FdState::of(ref).note_transfer(Direction::read, result);
    return result;
  });
  if (filled.would_block()) return std::nullopt;
  const absl::Cleanup put_back = [&] { pipe.put_back(from); };
  if (absl::Status status = pipe.drain_to(to, on_progress); !status.ok()) return status;
  return filled.value;
}

// A splice stops for good at TCP's urgent mark, although the socket is readable. So if it finds
// nothing even after a wait, it is a read's turn.
absl::Status splice_while_in_bulk(DescriptorStream& from, DescriptorStream& to,
                                  Progress on_progress) {
  const FdRef ref = from.descriptor().ref();
  for (;;) {
    absl::StatusOr<std::optional<std::size_t>> moved = splice_some(from, to, on_progress);
    if (moved.ok() && !moved->has_value()) {
      const IoResult ready = watch_until_ready(ref, Direction::read);
      if (!ready.ok()) return to_status(ready, from.target().describe("read from ", ref.fd));
      moved = splice_some(from, to, on_progress);
    }
    if (!moved.ok() || moved->value_or(0) < kSmallestSplice) return moved.status();
  }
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
    const absl::Status spliced = detail::splice_while_in_bulk(*source, *sink, count);
    if (!spliced.ok()) return spliced;
  }
}

}  // namespace fiberio
