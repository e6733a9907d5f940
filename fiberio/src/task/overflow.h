#pragma once

namespace fiberio::detail {

// While any exists, a fault in a fiber's guard prints the fiber's name. Every SIGSEGV, that one
// included, then goes to whatever handled it before.
class OverflowHandler {
 public:
  OverflowHandler();
  OverflowHandler(const OverflowHandler&) = delete;
  OverflowHandler& operator=(const OverflowHandler&) = delete;
  ~OverflowHandler();
};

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
