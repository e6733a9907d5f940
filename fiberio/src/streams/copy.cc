#include <fiberio/io/stream.h>

namespace fiberio {

absl::StatusOr<std::uint64_t> copy(Stream& from, Stream& to,
                                   absl::FunctionRef<void(std::size_t)> on_progress) {
  detail::LazyBuffer buffer(std::size_t{64} * 1024);
  for (std::uint64_t total = 0;;) {
    const absl::StatusOr<std::size_t> size = from.read_into(buffer);
    if (!size.ok()) return size.status();
    if (*size == 0) return total;
    for (std::string_view rest(buffer.get().data(), *size); !rest.empty();) {
      const absl::StatusOr<std::size_t> written = to.write(rest);
      if (!written.ok()) {
        from.unread(rest);
        return written.status();
      }
      rest.remove_prefix(*written);
      total += *written;
      on_progress(*written);
    }
    buffer.release();
  }
}

}  // namespace fiberio
