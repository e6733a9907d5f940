#pragma once

#include <cstdint>
#include <memory>
#include <utility>

#include <absl/status/status.h>

#include <fiberio/sync/detail/feed.h>

namespace fiberio {

namespace detail {
template <class T>
class ChangeCase;
}

// One reader's view of a Watch, which remembers the version that it last saw. It is for one fiber
// or thread at a time; a copy is another reader that has seen the same. It may outlive the Watch.
template <class T>
class WatchReader {
 public:
  // The latest value, which now counts as seen. The reference lasts until the next get or wait on
  // this reader. Unless the value has changed, this takes no lock and writes no shared memory.
  const T& get() {
    if (has_changed()) catch_up();
    return *static_cast<const T*>(seen_.get());
  }

  // Whether there has been a set since the value that it last saw.
  [[nodiscard]] bool has_changed() const { return feed_of(feed_).count() != next_; }

  // Waits until there has, and counts the latest value as seen. It may skip values, but never the
  // last. Fails by interruption, or with kOutOfRange once the Watch is closed and that was seen.
  absl::Status wait_for_change() {
    Reading reading = {.number = next_};
    if (absl::Status status = feed_of(feed_).read(reading, kWhat); !status.ok()) return status;
    return accept(std::move(reading));
  }

 private:
  template <class>
  friend class Watch;
  friend class detail::ChangeCase<T>;
  using Reading = detail::Feed::Reading;
  static constexpr const char* kWhat = "wait for a Watch to change";

  explicit WatchReader(std::shared_ptr<detail::Feed> feed) : feed_(std::move(feed)) { catch_up(); }

  [[gnu::noinline]] void catch_up() {
    Reading reading = {.number = next_};
    feed_->try_read(reading);
    accept(std::move(reading)).IgnoreError();
  }
  absl::Status accept(Reading&& reading) {
    if (reading.result == Reading::Result::closed) {
      return absl::OutOfRangeError("wait for a Watch to change: it is closed");
    }
    next_ = reading.number + 1;
    seen_ = std::move(reading.item.pointer);
    return absl::OkStatus();
  }

  std::shared_ptr<detail::Feed> feed_;
  std::shared_ptr<const void> seen_;
  std::uint64_t next_ = 0;
};

// The latest value of something that changes, such as a configuration, for any number of readers.
// Values are never copied or changed in place, and whoever is last to let go of one destroys it.
// None of the Watch's own calls waits.
template <class T>
class Watch {
 public:
  explicit Watch(T initial) { set(std::move(initial)).IgnoreError(); }
  Watch(const Watch&) = delete;
  Watch& operator=(const Watch&) = delete;
  ~Watch() { close(); }

  // Replaces the value and wakes the readers, even if it is equal to the former one. Fails with
  // kFailedPrecondition once closed.
  absl::Status set(T value) {
    detail::Feed::Item item = {.pointer = std::make_shared<T>(std::move(value))};
    if (feed_->publish(item)) return absl::OkStatus();
    return absl::FailedPreconditionError("set a Watch: it is closed");
  }

  // The latest value. This takes a lock for a moment, so code that reads often should subscribe.
  [[nodiscard]] std::shared_ptr<const T> get() const {
    detail::Feed::Reading reading;
    feed_->try_read(reading);
    return std::static_pointer_cast<const T>(std::move(reading.item.pointer));
  }

  // A new reader, which has seen the present value.
  [[nodiscard]] WatchReader<T> subscribe() const { return WatchReader<T>(feed_); }

  // Ends the readers' waits. The last value can still be read. Closing twice is harmless.
  void close() { feed_->close(); }
  [[nodiscard]] bool is_closed() const { return feed_->is_closed(); }

 private:
  const std::shared_ptr<detail::Feed> feed_ = std::make_shared<detail::Feed>(1);
};

namespace detail {

template <class T>
class ChangeCase : public FeedCase {
 public:
  explicit ChangeCase(WatchReader<T>& reader)
      : FeedCase(reader.feed_, reader.next_, WatchReader<T>::kWhat), reader_(&reader) {}
  void call(auto& handler) { handler(reader_->accept(take_reading())); }

 private:
  WatchReader<T>* reader_;
};

}  // namespace detail

// A case for select. A closed Watch is ready too: the handler gets what wait_for_change would
// return.
template <class T, class Handler>
auto on_change(WatchReader<T>& reader, Handler handler) {
  return detail::Handled<detail::ChangeCase<T>, Handler>(std::move(handler), reader);
}

}  // namespace fiberio
