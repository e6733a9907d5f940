#pragma once

#include <cstddef>
#include <iterator>
#include <memory>
#include <type_traits>
#include <utility>

#include <absl/status/statusor.h>

#include <fiberio/base/detail/input_iterator.h>
#include <fiberio/sync/detail/typed_channel.h>

namespace fiberio {

// A queue between any number of senders and receivers, each served in arrival order.
//
// A call that fails has moved nothing. T is moved, and what is left of it destroyed, under the
// channel's lock, so neither may wait. StatusOr cannot hold a Status; to send those, wrap them in a
// struct.
template <class T>
class Channel {
  static_assert(!std::is_same_v<T, absl::Status>, "wrap the Status in a struct: see above");

 public:
  using iterator = detail::InputIterator<Channel, absl::StatusOr<T>>;

  // With capacity 0, a send waits for its receive. Throws std::invalid_argument for a capacity that
  // is negative, and std::bad_alloc for one that does not fit.
  explicit Channel(std::size_t capacity) : core_(capacity) {}

  // Wait for room. Fail by interruption, or with kFailedPrecondition once closed.
  [[gnu::always_inline]] absl::Status send(T&& value) {
    const Result result = core_.template transfer<End::send>(std::addressof(value));
    return result == Result::done ? absl::OkStatus() : core_.to_status(End::send, result);
  }
  [[gnu::always_inline]] absl::Status send(const T& value) { return send(T(value)); }

  // Waits for an item. Fails by interruption, or with kOutOfRange once closed and empty.
  [[gnu::always_inline]] absl::StatusOr<T> receive() {
    absl::StatusOr<T> item = detail::no_item();
    if (const Result result = core_.template transfer<End::receive>(&item);
        result != Result::done) {
      detail::settle(item, core_.to_status(End::receive, result));
    }
    return item;
  }

  // These never yield, ignore interruption, and fail with kUnavailable where the others would wait.
  absl::Status try_send(T&& value) { return core_.try_transfer(End::send, std::addressof(value)); }
  absl::Status try_send(const T& value) { return try_send(T(value)); }
  absl::StatusOr<T> try_receive() {
    absl::StatusOr<T> item = detail::no_item();
    detail::settle(item, core_.try_transfer(End::receive, &item));
    return item;
  }

  // Fails waiting and later sends. What is buffered can still be received. Closing twice is
  // harmless.
  void close() { core_.close(); }

  [[nodiscard]] bool is_closed() const { return core_.is_closed(); }
  [[nodiscard]] std::size_t size() const { return core_.size(); }
  [[nodiscard]] std::size_t capacity() const { return core_.capacity(); }

  // `for (T& item : channel)` receives until the channel is closed and empty. An interruption
  // throws absl::BadStatusOrAccess, as receive().value() would, so it cannot pass for the end.
  iterator begin() { return iterator(*this); }
  std::default_sentinel_t end() { return {}; }

 private:
  using End = detail::ChannelCore::End;
  using Result = detail::ChannelCore::Result;
  friend iterator;
  template <class, class>
  friend class detail::SendCase;
  friend class detail::ReceiveCase<T>;

  [[gnu::always_inline]] bool refill(absl::StatusOr<T>& item) {
    item = detail::no_item();  // Before the wait, since a sender may need what it holds.
    const Result result = core_.template transfer<End::receive>(&item);
    if (result == Result::done || result == Result::closed) return result == Result::done;
    throw absl::BadStatusOrAccess(core_.to_status(End::receive, result));
  }

  detail::TypedChannel<T> core_;
};

}  // namespace fiberio
