#pragma once

#include <cstddef>
#include <cstdint>

#include <absl/status/status.h>

#include <fiberio/sync/detail/select_case.h>

namespace fiberio::detail {

// The part of Channel<T> that does not depend on T. An `item` is the sender's T, or the receiver's
// empty StatusOr<T>. A sender's value stays where it is until the moment it is taken.
class ChannelCore {
 public:
  enum class End : std::uint8_t { send, receive };
  enum class Result : std::uint8_t { not_ready, done, closed, cancelled, deadline_exceeded };

  struct Party : WaitNode {
    void* item = nullptr;
    Result result = Result::not_ready;  // Still so after a wakeup: try again.
  };

  ChannelCore(const ChannelCore&) = delete;
  ChannelCore& operator=(const ChannelCore&) = delete;

  template <End kEnd>
  Result transfer(void* item);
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

  template <End kEnd>
  Result attempt_or_wait(Waiter& waiter, void* item);
  template <End kEnd>
  Result use_buffer(void* item);
  Result hand_to(Party& receiver, void* item);
  template <End kEnd>
  Result wait(Waiter& waiter, void* item);

  // These need the lock.
  Result attempt(End end, void* item, WakeList& chosen);
  Result attempt_send(void* item, WakeList& chosen);
  Result attempt_receive(void* item, WakeList& chosen);
  void append(void* from_sender);
  void remove_first(void* to_receiver);
  WaitList& waiters(End end) { return end == End::send ? senders_ : receivers_; }

  mutable SpinLock lock_;
  bool closed_ = false;
  const std::size_t capacity_;
  std::size_t head_ = 0;
  std::size_t size_ = 0;
  WaitList senders_;
  WaitList receivers_;
};

// A send or a receive in a select.
class ChannelCase : public SelectCase {
 public:
  SpinLock* lock() final { return &channel_->lock_; }
  bool try_commit(WakeList& chosen) final;
  [[nodiscard]] Awaited awaited() const final;
  WaitList* list() final { return &channel_->waiters(end_); }
  WaitNode* wait_node() final { return &party_; }
  [[nodiscard]] bool was_performed() const final {
    return party_.result != ChannelCore::Result::not_ready;
  }

 protected:
  ChannelCase(ChannelCore& channel, ChannelCore::End end) : channel_(&channel), end_(end) {}
  [[nodiscard]] absl::Status status() const { return ChannelCore::to_status(end_, party_.result); }

 private:
  virtual void* item() = 0;

  ChannelCore* channel_;
  ChannelCore::End end_;
  ChannelCore::Party party_;
};

}  // namespace fiberio::detail
