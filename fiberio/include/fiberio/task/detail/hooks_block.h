#pragma once

#include <cstddef>
#include <optional>

namespace fiberio::detail {

// Turns the hooks on or off for the calling fiber, or for its running Coroutine, while it exists.
class HooksBlock {
 public:
  HooksBlock(const HooksBlock&) = delete;
  HooksBlock& operator=(const HooksBlock&) = delete;
  static void* operator new(std::size_t) = delete;
  static void* operator new[](std::size_t) = delete;

 protected:
  explicit HooksBlock(bool on);
  ~HooksBlock() {
    if (setting_ != nullptr) *setting_ = former_;
  }

 private:
  std::optional<bool>* setting_ = nullptr;  // Null on a plain thread.
  std::optional<bool> former_;
};

}  // namespace fiberio::detail
