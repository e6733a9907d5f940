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

}  // namespace fiberio::detail
