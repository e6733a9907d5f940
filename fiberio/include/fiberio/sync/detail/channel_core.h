#pragma once

#include <cstddef>
#include <cstdint>

#include <absl/status/status.h>

#include <fiberio/context/detail/jump.h>
#include <fiberio/sync/detail/select_case.h>

namespace fiberio::detail {

// The part of Channel<T> that does not depend on T. An `item` is the sender's T, or the receiver's
// empty StatusOr<T>. A sender's value stays where it is until the moment it is taken.
class ChannelCore {
 public:
  enum class End : std::uint8_t { send, receive };
  enum class Result : std::uint8_t {
    not_ready,
    waiting,
    done,
    closed,
    cancelled,
    deadline_exceeded
  };

  struct Party : WaitNode {
    Party() = default;
    Party(Wakeable& who, void* own_item) : WaitNode(who), item(own_item) {}

    void* item = nullptr;
    Result result = Result::not_ready;  // Still so after a wakeup: try again.
  };

  ChannelCore(const ChannelCore&) = delete;
  ChannelCore& operator=(const ChannelCore&) = delete;

  // A whole send or receive. Its switch is inlined into the caller, for the reason in jump.h.
  template <End kEnd>
  [[gnu::always_inline]] Result transfer(void* item) {
    WaitStorage storage;
    Result result = attempt_or_enlist<kEnd>(item, storage.wait);
    while (result == Result::waiting) {
      result = end_wait<kEnd>(jump(begin_wait(storage.wait)), storage.wait);
    }
    return result;
  }
  absl::Status try_transfer(End end, void* item);
  static absl::Status to_status(End end, Result result);

  void close();
  [[nodiscard]] bool is_closed() const;
  [[nodiscard]] std::size_t size() const;
  [[nodiscard]] std::size_t capacity() const { return capacity_; }

 protected:
  ChannelCore(std::size_t capacity, std::size_t item_size);
  ~ChannelCore() = default;

  // For the destructor: checks that nobody waits, and destroys what is buffered.
  void shut_down();

 private:
  friend class ChannelCase;

  virtual void move_to_slot(void* from_sender, std::size_t slot) = 0;
  virtual void move_from_slot(std::size_t slot, void* to_receiver) = 0;
  virtual void move_across(void* from_sender, void* to_receiver) = 0;
  virtual void destroy_slot(std::size_t slot) = 0;

  struct Wait {
    Wait(Wakeable& who, void* item, Awaited awaited) : party(who, item) {
      options.awaited = awaited;
    }

    Party party;
    ParkOptions options;
  };
  // A transfer that does not wait never constructs its Wait.
  union WaitStorage {
    // NOLINTBEGIN(modernize-use-equals-default): those would be deleted.
    WaitStorage() {}
    ~WaitStorage() {}
    // NOLINTEND(modernize-use-equals-default)
    Wait wait;
  };

  // These return `waiting` if the caller has joined a list, and must now park.
  template <End kEnd>
  Result attempt_or_enlist(void* item, Wait& wait);
  template <End kEnd>
  Result attempt_or_enlist_slow(void* item, Wait& wait);
  template <End kEnd>
  Result end_wait(Arrival arrival, Wait& wait);
  template <End kEnd>
  Result end_wait_slow(Result outcome, Wait& wait);
  static Departure begin_wait(Wait& wait);

  // These take over the lock, and release it even if a move throws. The first chooses among the
  // rest.
  template <End kEnd>
  Result attempt_or_enlist_locked(Waiter& waiter, void* item, Wait& wait)
      ABSL_UNLOCK_FUNCTION(lock_);
  template <End kEnd>
  Result use_buffer(void* item) ABSL_UNLOCK_FUNCTION(lock_);
  Result hand_to(Party& receiver, void* item) ABSL_UNLOCK_FUNCTION(lock_);
  template <End kEnd>
  Result enlist(Waiter& waiter, void* item, Wait& wait) ABSL_UNLOCK_FUNCTION(lock_);
  template <End kEnd>
  Result attempt_in_full(Waiter& waiter, void* item, Wait& wait) ABSL_UNLOCK_FUNCTION(lock_);

  // Whoever is chosen meanwhile goes into `chosen`, to be woken once the lock is released.
  Result attempt(End end, void* item, WakeList& chosen) ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_);
  Result attempt_send(void* item, WakeList& chosen) ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_);
  Result attempt_receive(void* item, WakeList& chosen) ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_);
  void append(void* from_sender) ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_);
  void remove_first(void* to_receiver) ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_);
  [[nodiscard]] bool may_be_ready(End end) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_) {
    return closed_ || (end == End::send ? size_ < capacity_ || !receivers_.empty()
                                        : size_ > 0 || !senders_.empty());
  }
  WaitList& waiters(End end) { return end == End::send ? senders_ : receivers_; }

  mutable SpinLock lock_;
  bool closed_ ABSL_GUARDED_BY(lock_) = false;
  const std::size_t capacity_;
  std::size_t head_ ABSL_GUARDED_BY(lock_) = 0;
  std::size_t size_ ABSL_GUARDED_BY(lock_) = 0;
  WaitList senders_;
  WaitList receivers_;
};

// A send or a receive in a select.
class ChannelCase : public SelectCase {
 public:
  bool try_commit(WakeList& chosen) final;
  [[nodiscard]] bool was_performed() const final {
    return party_.result != ChannelCore::Result::not_ready;
  }

 protected:
  ChannelCase(ChannelCore& channel, ChannelCore::End end) : channel_(&channel), end_(end) {}
  [[nodiscard]] absl::Status status() const { return ChannelCore::to_status(end_, party_.result); }
  [[nodiscard]] bool is_done() const { return party_.result == ChannelCore::Result::done; }
  Binding bind_to(void* item);
  void forget_result() { party_.result = ChannelCore::Result::not_ready; }

 private:
  bool commit_if_ready(WakeList& chosen);

  ChannelCore* channel_;
  ChannelCore::End end_;
  ChannelCore::Party party_;
};

}  // namespace fiberio::detail
