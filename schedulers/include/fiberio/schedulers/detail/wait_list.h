#pragma once

#include <cstdint>
#include <utility>

#include <boost/intrusive/list.hpp>

#include <fiberio/schedulers/detail/dispatcher.h>

namespace fiberio::detail {

// One wait's place in one list. It lives on the waiter's stack.
struct WaitNode : UncheckedHook {
  enum class State : std::uint8_t { unlisted, listed, passed_over };

  WaitNode() = default;
  explicit WaitNode(Wakeable& who) : runnable(&who) {}

  // Lets a chosen waiter go on. Call it with the list's lock released, and touch neither the waiter
  // nor the list's owner afterwards: both may be gone.
  void wake(Wakeup wakeup = {}) const {
    Wakeable& target = *runnable;
    if (target.wait_word().deliver()) target.schedule(wakeup);
  }

  Wakeable* runnable = nullptr;
  WaitNode* next_chosen;  // Set only while it is in a WakeList.
  State state = State::unlisted;
  // Apart from `state`, so that the waiter can read it without the lock once its wait has ended.
  bool chosen = false;
};

using WaitNodeList = boost::intrusive::list<WaitNode, boost::intrusive::constant_time_size<false>>;

// Chosen waiters, woken when this goes out of scope. Declare it before the lock's guard.
class WakeList {
 public:
  explicit WakeList(Wakeup wakeup = {}) : wakeup_(wakeup) {}
  WakeList(const WakeList&) = delete;
  WakeList& operator=(const WakeList&) = delete;
  ~WakeList() {
    while (first_ != nullptr) std::exchange(first_, first_->next_chosen)->wake(wakeup_);
  }

  void add(WaitNode& wait_node) {
    wait_node.next_chosen = nullptr;
    *std::exchange(end_, &wait_node.next_chosen) = &wait_node;
  }

 private:
  WaitNode* first_ = nullptr;
  WaitNode** end_ = &first_;
  Wakeup wakeup_;
};

// Waiters in arrival order. Every call needs the lock of whatever owns the list.
class WaitList {
 public:
  // The waiter's wait must be open by the time the lock is released.
  void push(WaitNode& wait_node) {
    wait_node.chosen = false;
    wait_node.state = WaitNode::State::listed;
    waiters_.push_back(wait_node);
  }
  void push_front(WaitNode& wait_node) {
    wait_node.chosen = false;
    wait_node.state = WaitNode::State::listed;
    waiters_.push_front(wait_node);
  }

  // Claims the first wait that is still open. The caller owes its waiter a wake.
  WaitNode* choose_one() {
    while (!empty()) {
      WaitNode& wait_node = waiters_.front();
      if (choose(wait_node)) [[likely]] {
        return &wait_node;
      }
    }
    return nullptr;
  }
  // Takes a listed waiter out, and claims its wait. It fails if the wait has ended some other way.
  bool choose(WaitNode& wait_node) {
    waiters_.erase(waiters_.iterator_to(wait_node));
    if (wait_node.runnable->wait_word().claim()) [[likely]] {
      wait_node.state = WaitNode::State::unlisted;
      wait_node.chosen = true;
      return true;
    }
    wait_node.state = WaitNode::State::passed_over;
    ++passed_over_;
    return false;
  }

  void choose_all(WakeList& chosen) {
    while (WaitNode* wait_node = choose_one()) chosen.add(*wait_node);
  }

  // Moves a listed waiter to the end of another list under the same lock.
  void move_to(WaitList& other, WaitNode& wait_node) {
    other.waiters_.splice(other.waiters_.end(), waiters_, waiters_.iterator_to(wait_node));
  }

  // For a waiter whose wait ended some other way. A chosen one need not come back.
  void leave(WaitNode& wait_node) {
    if (wait_node.state == WaitNode::State::listed) waiters_.erase(waiters_.iterator_to(wait_node));
    if (wait_node.state == WaitNode::State::passed_over) --passed_over_;
    wait_node.state = WaitNode::State::unlisted;
  }

  [[nodiscard]] bool empty() const { return is_empty(waiters_); }
  // Whether any waiter will touch the list again.
  [[nodiscard]] bool in_use() const { return !empty() || passed_over_ != 0; }
  [[nodiscard]] const WaitNodeList& waiters() const { return waiters_; }
  [[nodiscard]] WaitNodeList& waiters() { return waiters_; }

 private:
  WaitNodeList waiters_;
  int passed_over_ = 0;
};

}  // namespace fiberio::detail
