#pragma once

namespace fiberio::detail {

// While any exists on a thread, that thread has a guarded stack for handlers to run on. One that
// the program set up is left in place.
class SignalStack {
 public:
  SignalStack();
  SignalStack(const SignalStack&) = delete;
  SignalStack& operator=(const SignalStack&) = delete;
  ~SignalStack();
};

}  // namespace fiberio::detail
