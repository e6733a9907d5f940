#pragma once

#include <fiberio/runtime/fiber.h>
#include <fiberio/sync/detail/select_case.h>

namespace fiberio::detail {

// Waits among a fiber's joiners, as Fiber::wait does.
class FinishCase : public PlainCase {
 public:
  template <class T>
  explicit FinishCase(Fiber<T>& fiber) : fiber_(fiber.handle_.state()) {}

  Binding bind() final;
  bool try_commit(WakeList& chosen) final;
  [[nodiscard]] bool was_performed() const final { return true; }

 private:
  FiberState* fiber_;
  WaitNode wait_node_;
};

}  // namespace fiberio::detail
