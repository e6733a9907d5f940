#pragma once

#include <cstddef>

namespace fiberio::detail {

class Slab;

// One guarded stack. It grows down from `top`.
struct Stack {
  std::byte* top = nullptr;
  Slab* slab = nullptr;
  // What its last user has left at the top, for the next to pick up. Null if it comes cold.
  void* leftover = nullptr;
};

}  // namespace fiberio::detail
