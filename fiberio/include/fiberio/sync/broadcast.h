#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <type_traits>
#include <utility>

#include <absl/status/statusor.h>

#include <fiberio/sync/detail/subscription.h>

namespace fiberio {

namespace detail {
template <class T>
class SubscriberCase;
}

// One place in a Broadcast's sequence of values. It is for one fiber or thread at a time; a copy is
// another subscriber at the same place. It may outlive the Broadcast.
template <class T>
class Subscriber {
 public:
  // Waits for the next value, and returns a copy. If copying throws, that value is still the next.
  // It fails by interruption, which consumes nothing, or with:
  //
  //   kDataLoss     Values were dropped before it got to them, and `missed` says how many. The next
  //                 call goes on from the oldest that was still kept.
  //   kOutOfRange   The Broadcast is closed, and it has had all that was kept.
  absl::StatusOr<T> receive() {
    Reading reading = {.number = place_.next};
    if (absl::Status status = place_.read(reading); !status.ok()) return status;
    return accept(reading);
  }

  // This never yields, ignores interruption, and fails with kUnavailable where receive would wait.
  absl::StatusOr<T> try_receive() {
    Reading reading = {.number = place_.next};
    feed_of(place_.feed).try_read(reading);
    return accept(reading);
  }

  // How many values the latest kDataLoss stood for; 0 if there has been none.
  [[nodiscard]] std::uint64_t missed() const { return place_.missed; }

 private:
  template <class>
  friend class Broadcast;
  friend class detail::SubscriberCase<T>;
  using Reading = detail::Feed::Reading;

  explicit Subscriber(const std::shared_ptr<detail::Feed>& feed)
      : place_{.feed = feed, .next = feed->count(), .oldest = {}} {}

  absl::StatusOr<T> accept(const Reading& reading) {
    if (place_.oldest) return copy_and_advance(*place_.oldest);
    return place_.is_next(reading) ? copy_and_advance(reading.item) : place_.refuse(reading);
  }
  absl::StatusOr<T> copy_and_advance(const detail::Feed::Item& item) {
    absl::StatusOr<T> value;
    value.emplace(detail::value_in<T>(item));
    ++place_.next;
    place_.oldest.reset();
    return value;
  }

  detail::Subscription place_;
};

// Gives every value to every subscriber, in one order. It keeps the last `capacity` values, whether
// or not anyone has yet to receive them, and drops the oldest to make room. So a sender never
// waits, and a slow subscriber holds up nobody.
//
// T is never copied, moved or destroyed under a lock, and several threads may copy one T at once.
// StatusOr cannot hold a Status; to send those, wrap them in a struct.
template <class T>
class Broadcast {
  static_assert(!std::is_same_v<T, absl::Status>, "wrap the Status in a struct: see above");

 public:
  // Throws std::invalid_argument for a capacity that is zero or negative, and std::bad_alloc for
  // one that does not fit.
  explicit Broadcast(std::size_t capacity) : feed_(std::make_shared<detail::Feed>(capacity)) {}
  Broadcast(const Broadcast&) = delete;
  Broadcast& operator=(const Broadcast&) = delete;
  ~Broadcast() { close(); }

  // These succeed even with no subscribers. Once closed they fail with kFailedPrecondition, and the
  // caller keeps the value, provided that T can be assigned.
  absl::Status send(T&& value) {
    if (detail::publish_value(*feed_, value)) return absl::OkStatus();
    return absl::FailedPreconditionError("send on a Broadcast: it is closed");
  }
  absl::Status send(const T& value) { return send(T(value)); }

  // A new subscriber, which gets the values that are sent from now on.
  [[nodiscard]] Subscriber<T> subscribe() const { return Subscriber<T>(feed_); }

  // Fails later sends. Subscribers first get what is kept for them. Closing twice is harmless.
  void close() { feed_->close(); }
  [[nodiscard]] bool is_closed() const { return feed_->is_closed(); }
  [[nodiscard]] std::size_t capacity() const { return feed_->capacity(); }

 private:
  const std::shared_ptr<detail::Feed> feed_;
};

namespace detail {

template <class T>
class SubscriberCase : public FeedCase {
 public:
  explicit SubscriberCase(Subscriber<T>& subscriber)
      : FeedCase(subscriber.place_.feed, subscriber.place_.next, Subscription::kWhat),
        subscriber_(&subscriber) {}
  void call(auto& handler) { handler(subscriber_->accept(take_reading())); }

 private:
  Subscriber<T>* subscriber_;
};

}  // namespace detail

// A case for select. The handler gets what receive would return, kDataLoss and kOutOfRange
// included.
template <class T, class Handler>
auto on_receive(Subscriber<T>& subscriber, Handler handler) {
  return detail::Handled<detail::SubscriberCase<T>, Handler>(std::move(handler), subscriber);
}

}  // namespace fiberio
