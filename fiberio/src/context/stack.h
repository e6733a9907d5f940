#pragma once

#include <cstddef>

namespace fiberio::detail {

class Slab;

// One guarded stack. It grows down from `top`.
struct Stack {
  std::byte* top = nullptr;
  Slab* slab = nullptr;
  // For a warm stack, the Placeholder in which its bottom frame is suspended until the next fiber
  // comes. Null if there is no such frame, and a new context has to be made.
  void* leftover = nullptr;
};

}  // namespace fiberio::detail
