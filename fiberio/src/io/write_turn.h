#pragma once

#include <cerrno>
#include <mutex>

#include <fiberio/reactor/detail/fd_context.h>

#include "io/io_result.h"
#include "wait/waiter.h"

namespace fiberio::detail {

// Waits for the sole right to write to a stream, and passes it on in arrival order.
class WriteTurnGuard {
 public:
  WriteTurnGuard(Waiter& waiter, FdRef ref) : ref_(ref), result_(take(waiter)) {}
  WriteTurnGuard(const WriteTurnGuard&) = delete;
  WriteTurnGuard& operator=(const WriteTurnGuard&) = delete;
  ~WriteTurnGuard() {
    if (result_.ok()) pass_on();
  }

  // The turn is held if this is ok.
  [[nodiscard]] IoResult result() const { return result_; }

  [[nodiscard]] bool is_torn() const { return last_write_ == WriteTurn::LastWrite::torn; }
  void record(WriteTurn::LastWrite write) {
    last_write_ = write;
    ref_.context->wrote_last = true;
  }

 private:
  IoResult take(Waiter& waiter) {
    if (ref_.context == nullptr) return IoResult::failure(EBADF);
    WriteTurn& turn = ref_.context->write_turn();
    SpinGuard guard(ref_.context->lock());
    if (turn.taken && is_open()) [[unlikely]] {
      FdWaitNode wait_node(waiter);
      const Outcome outcome =
          waiter.wait_in(turn.waiters, wait_node, guard,
                         {Awaited::descriptor("wait for the turn to write", ref_.fd)});
      if (outcome != Outcome::ok) return IoResult::of(outcome);
      if (wait_node.cancelled) return IoResult::of(waiter.note_cancellation());
      guard.lock();
    }
    if (!is_open()) return IoResult::failure(EBADF);
    turn.taken = true;
    last_write_ = turn.last_write;
    return {};
  }

  void pass_on() {
    WriteTurn& turn = ref_.context->write_turn();
    SpinGuard guard(ref_.context->lock());
    if (!is_open()) return;
    const WaitNode* next = turn.waiters.choose_one();
    turn.taken = next != nullptr;
    turn.last_write = last_write_;
    guard.unlock();
    if (next != nullptr) next->wake();
  }

  [[nodiscard]] bool is_open() const { return ref_.context->is_open(ref_.generation); }

  FdRef ref_;
  WriteTurn::LastWrite last_write_ = {};
  IoResult result_;
};

}  // namespace fiberio::detail
