#pragma once

#include <array>
#include <cstdint>

#include <fiberio/reactor/interest.h>
#include <fiberio/schedulers/detail/wait_list.h>

namespace fiberio::detail {

class FdContext;
class Reactor;

using Direction = Interest;
inline constexpr std::array kDirections = {Direction::read, Direction::write};

// Names one descriptor for good: once that is closed, nothing can be done through it.
struct FdRef {
  FdContext* context = nullptr;
  std::uint32_t generation = 0;
  int fd = -1;
};

struct FdWaitNode : WaitNode {
  using WaitNode::WaitNode;
  Reactor* reactor = nullptr;  // Null for a plain thread, which polls for itself.
  bool is_trigger = false;
  bool cancelled = false;  // By FdContext::cancel_waiters.
};

}  // namespace fiberio::detail
