#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <cstring>
#include <memory>
#include <optional>
#include <type_traits>
#include <utility>

#include <absl/status/status.h>

#include <fiberio/sync/detail/feed.h>

namespace fiberio::detail {

// The part of Subscriber<T> that does not depend on T.
struct Subscription {
  static constexpr const char* kWhat = "receive from a Broadcast";

  absl::Status read(Feed::Reading& reading) const { return feed_of(feed).read(reading, kWhat); }
  [[nodiscard]] bool is_next(const Feed::Reading& reading) const {
    return reading.result == Feed::Reading::Result::found && reading.number == next;
  }
  // Returns the error for a reading that is not the next value, and steps over any that were
  // missed.
  absl::Status refuse(const Feed::Reading& reading);

  std::shared_ptr<Feed> feed;
  std::uint64_t next = 0;
  std::uint64_t missed = 0;
  // After a loss, the next value. The very next send drops it from the Feed, so a subscriber that
  // had to look for it there might never get anything but losses.
  std::optional<Feed::Item> oldest;
};

// Such a value needs no allocation, and no count of its sharers.
template <class T>
inline constexpr bool kFitsInItem =
    std::is_trivially_copyable_v<T> && sizeof(T) <= sizeof(Feed::Item::bytes);

// Moves the value into the Feed. If that is closed, it moves the value back and returns false.
template <class T>
bool publish_value(Feed& feed, T& value) {
  Feed::Item item;
  if constexpr (kFitsInItem<T>) {
    std::memcpy(item.bytes.data(), static_cast<const void*>(std::addressof(value)), sizeof(T));
    return feed.publish(item);
  } else {
    std::shared_ptr<T> made = std::make_shared<T>(std::move(value));
    T& moved = *made;
    item.pointer = std::move(made);
    if (feed.publish(item)) return true;
    if constexpr (std::is_move_assignable_v<T>) value = std::move(moved);
    return false;
  }
}

template <class T>
decltype(auto) value_in(const Feed::Item& item) {
  if constexpr (kFitsInItem<T>) {
    std::array<std::byte, sizeof(T)> bytes = {};
    std::memcpy(bytes.data(), item.bytes.data(), sizeof(T));
    return std::bit_cast<T>(bytes);
  } else {
    return *static_cast<const T*>(item.pointer.get());
  }
}

}  // namespace fiberio::detail
