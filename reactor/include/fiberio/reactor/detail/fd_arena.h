#pragma once

#include <memory>

#include <fiberio/reactor/detail/fd_context.h>

namespace fiberio::detail {

// The table from descriptor number to FdContext. Numbers are process-wide, so runtimes share it.
//
// A number gets its context when it is first used, and keeps it for the life of the process. So the
// table takes no lock, and opening or closing a descriptor does not write to it. An entry is
// published with release and read with acquire, so a reader sees only a context that is whole.
class FdArena {
 public:
  // Returns null if the number has never been used, or is negative.
  static FdContext* find(int fd);

  // Enters a new context, unless another thread was first, and returns the one in the table. Throws
  // std::bad_alloc.
  static FdContext& insert(std::unique_ptr<FdContext> context);

  // No context has a higher number than this.
  static int highest_number();

  template <class Visit>
  static void for_each(Visit visit) {
    for (int fd = highest_number(); fd >= 0; --fd) {
      if (FdContext* context = find(fd)) visit(*context);
    }
  }
};

}  // namespace fiberio::detail
