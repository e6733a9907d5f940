#pragma once

#include <cerrno>
#include <cstdint>

#include <fiberio/reactor/detail/fd_ref.h>
#include <fiberio/sync/detail/select_case.h>

namespace fiberio::detail {

// A descriptor's readiness in a select.
class FdCase : public PlainCase {
 public:
  FdCase(int fd, Direction direction);

  SpinLock* lock() final;
  bool try_commit(WakeList& chosen) final;
  bool get_ready_to_wait(Waiter& waiter) final;
  WaitList* list() final;
  WaitNode* wait_node() final { return &wait_node_; }
  [[nodiscard]] bool was_performed() const final { return wait_node_.cancelled; }
  [[nodiscard]] Awaited awaited() const final;
  bool to_poll(pollfd& entry) const final;
  [[nodiscard]] absl::Status failure() const final;

 private:
  FdRef ref_;
  Direction direction_;
  std::uint32_t cancellations_;
  int error_ = EAGAIN;  // 0 once it is ready.
  FdWaitNode wait_node_;
};

}  // namespace fiberio::detail
