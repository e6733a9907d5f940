#pragma once

#include <atomic>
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
  // How many forks this process and its ancestors have begun. Parent and child both count each.
  static constinit std::atomic<std::uint32_t> forks;

 private:
  std::uint8_t depth_ = fork_depth;
};

}  // namespace fiberio::detail
