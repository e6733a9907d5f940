#include <algorithm>
#include <new>

#include <absl/strings/str_cat.h>

#include <fiberio/io/stream.h>

#include "base/status.h"
#include "wait/waiter.h"

namespace fiberio {

absl::Status Stream::read_exact(std::span<char> buffer) {
  for (std::size_t filled = 0; filled < buffer.size();) {
    const absl::StatusOr<std::size_t> size = read(buffer.subspan(filled));
    if (size.ok() && *size > 0) {
      filled += *size;
      continue;
    }
    unread({buffer.data(), filled});
    if (!size.ok()) return size.status();
    return {filled == 0 ? absl::StatusCode::kOutOfRange : absl::StatusCode::kDataLoss,
            absl::StrCat("read_exact: the stream ended after ", filled, " of ", buffer.size(),
                         " bytes")};
  }
  return absl::OkStatus();
}

absl::Status Stream::finish() {
  absl::Status status = shutdown_write();
  close();
  return status;
}

absl::StatusOr<bool> Stream::check_readable(ReadCheck& /*check*/) {
  return absl::UnimplementedError("select on a Stream: its class does not override check_readable");
}

constinit Stream::Unread Stream::lost;

void Stream::unread(std::string_view data) noexcept try {
  if (data.empty()) return;
  detail::IoBuffer copy(data.size());
  data.copy(copy.data(), data.size());
  put_back(new Unread{.data = std::move(copy), .end = data.size()});
} catch (const std::bad_alloc&) {
  put_back(&lost);
}

void Stream::put_back(Unread* bytes) {
  const detail::SpinGuard guard(unread_lock_);
  if (bytes == &lost) {
    free_all(unread_.exchange(bytes));
  } else {
    bytes->next = unread_.exchange(bytes);
  }
  // This sets the list and then reads the flag, and drop_unread does the reverse. So at least one
  // of the two sees the other.
  if (closed_) free_all(unread_.exchange(nullptr));
}

void Stream::free_all(Unread* first) {
  while (first != nullptr && first != &lost) delete std::exchange(first, first->next);
}

std::size_t Stream::take_unread(std::span<char> buffer) {
  const detail::SpinGuard guard(unread_lock_);
  std::size_t filled = 0;
  for (Unread* kept = unread_; kept != nullptr && kept != &lost && filled < buffer.size();
       kept = unread_) {
    const std::size_t size = std::min(kept->end - kept->begin, buffer.size() - filled);
    std::copy_n(kept->data.data() + kept->begin, size, buffer.data() + filled);
    filled += size;
    if ((kept->begin += size) == kept->end) delete unread_.exchange(kept->next);
  }
  return filled;
}

void Stream::drop_unread() {
  closed_ = true;
  if (unread_.load() == nullptr) return;
  const detail::SpinGuard guard(unread_lock_);
  free_all(unread_.exchange(nullptr));
}

absl::StatusOr<std::size_t> Stream::try_read_again(std::span<char> buffer) {
  const std::size_t size = take_unread(buffer);
  if (size > 0 || unread_.load() != &lost) return size;
  return detail::error_status(absl::StatusCode::kDataLoss,
                              "read: there was no memory to keep bytes that were put back");
}

absl::StatusOr<std::size_t> Stream::read_again(std::span<char> buffer) {
  if (absl::Status status = detail::cancellation_point("read"); !status.ok()) return status;
  absl::StatusOr<std::size_t> size = try_read_again(buffer);
  return size.value_or(1) > 0 ? size : read_some(buffer);
}

}  // namespace fiberio
