#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include <absl/status/status.h>

#include <fiberio/sync/detail/select_case.h>

namespace fiberio::detail {

// What Watch and Broadcast share: values numbered from 0, of which the last `capacity` are kept. A
// Watch is a Feed that keeps one. Each reader has the number that it wants next, and the Feed knows
// nothing of its readers but those that wait. feed.cc has the protocol.
class Feed {
 public:
  // A value is behind the pointer, or in the bytes if it is small and trivially copyable.
  struct Item {
    std::shared_ptr<const void> pointer;
    std::array<std::byte, 16> bytes = {};
  };
  // A reader's request, and the answer.
  struct Reading {
    enum class Result : std::uint8_t { not_ready, found, closed };

    std::uint64_t number = 0;  // It rises to the oldest kept, if the one that was wanted is gone.
    Result result = Result::not_ready;
    Item item = {};  // NOLINT(readability-redundant-member-init): callers name only the number.
  };

  // Throws std::invalid_argument for a capacity that is not positive.
  explicit Feed(std::size_t capacity);

  // Exchanges the item for the one that it displaces. Once closed it does nothing, and returns
  // false.
  bool publish(Item& item);
  void close();
  [[nodiscard]] bool is_closed() const;
  [[nodiscard]] std::size_t capacity() const { return slots_.size(); }
  // How many values have been published. It takes no lock.
  [[nodiscard]] std::uint64_t count() const;

  void try_read(Reading& reading) const;
  // Waits until the result is not not_ready. Fails only by interruption. `what` must be a literal.
  absl::Status read(Reading& reading, const char* what);

 private:
  friend class FeedCase;

  bool find(Reading& reading) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_);

  mutable SpinLock lock_;
  bool closed_ ABSL_GUARDED_BY(lock_) = false;
  std::size_t tail_ ABSL_GUARDED_BY(lock_) = 0;  // The slot for the next value.
  std::vector<Item> slots_;                      // The lock guards the items.
  WaitList waiters_;
  // It is on a cache line of its own, so that taking the lock does not disturb those who poll it.
  alignas(64) std::atomic<std::uint64_t> count_ = 0;
};

// Stops the process if the reader that holds the pointer has been moved from.
Feed& feed_of(const std::shared_ptr<Feed>& feed);

// Feed::read in a select. The reader moves on only when the handler is called.
class FeedCase : public SelectCase {
 public:
  Binding bind() final;
  bool try_commit(WakeList& chosen) final;

 protected:
  FeedCase(const std::shared_ptr<Feed>& feed, const std::uint64_t& next, const char* what)
      : feed_(&feed), next_(&next), what_(what) {}
  Feed::Reading take_reading() { return std::move(reading_); }

 private:
  const std::shared_ptr<Feed>* feed_;
  const std::uint64_t* next_;
  const char* what_;
  Feed::Reading reading_;
  WaitNode wait_node_;
};

}  // namespace fiberio::detail
