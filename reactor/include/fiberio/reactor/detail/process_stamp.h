#pragma once

#include <cstdint>

namespace fiberio::detail {

// Remembers which process made it. A forked child has copies of its parent's objects, but not the
// threads that serve them, and must leave the kernel's side of them alone.
class ProcessStamp {
 public:
  [[nodiscard]] bool is_inherited() const { return depth_ != fork_depth; }

  // How many forks lie between this process and the one that loaded the library. It changes only
  // while the child has one thread.
  static constinit std::uint8_t fork_depth;

 private:
  std::uint8_t depth_ = fork_depth;
};

}  // namespace fiberio::detail
