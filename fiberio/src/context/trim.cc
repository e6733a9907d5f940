#include "context/trim.h"

#include <sys/mman.h>
#include <unwind.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>

#include "context/slab.h"

namespace fiberio::detail {
namespace {

// The whole pages of the stack that lie below the address. None if it is on another stack.
std::span<std::byte> pages_below(const Stack& stack, const void* address) {
  const std::span memory = stack.slab->extent(stack);
  const std::size_t size =
      reinterpret_cast<std::uintptr_t>(address) - reinterpret_cast<std::uintptr_t>(memory.data());
  return memory.first(size < memory.size() ? size & ~(page_size() - 1) : 0);
}

bool calls_lead_to(const std::byte* top) {
  const auto look_at_frame = [](_Unwind_Context* frame, void* wanted) {
    // Only the frame that starts a stack is this close to its top.
    constexpr std::uintptr_t kFirstFrameSize = 256;
    auto& address = *static_cast<const std::byte**>(wanted);
    if (reinterpret_cast<std::uintptr_t>(address) - _Unwind_GetCFA(frame) > kFirstFrameSize) {
      return _URC_NO_REASON;
    }
    address = nullptr;
    return _URC_END_OF_STACK;
  };
  _Unwind_Backtrace(look_at_frame, static_cast<void*>(&top));
  return top == nullptr;
}

}  // namespace

// A stack is dirtied from the top down, so it is enough to look at the nearest pages.
bool is_worth_trimming(const Stack& stack, const void* in_use) {
  constexpr std::size_t kRoomToUnwind = std::size_t{8} << 10;
  std::array<unsigned char, 256> states = {};
  const std::span below = pages_below(stack, in_use);
  const std::span nearest = below.last(std::min(below.size(), states.size() * page_size()));
  return below.size() >= kRoomToUnwind &&
         mincore(nearest.data(), nearest.size(), states.data()) == 0 &&
         std::ranges::any_of(states, [](unsigned char state) { return (state & 1) != 0; });
}

[[gnu::noinline]] void trim_own_stack(const Stack& stack) {
  constexpr std::size_t kRoomForThisCall = 384;
  const auto* frame = static_cast<const std::byte*>(__builtin_frame_address(0));
  const std::span unused = pages_below(stack, frame - kRoomForThisCall);
  if (!unused.empty() && calls_lead_to(stack.top)) {
    madvise(unused.data(), unused.size(), MADV_DONTNEED);
  }
}

}  // namespace fiberio::detail
