#pragma once

#include <array>
#include <atomic>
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
  static FdContext* find(int fd) {
    const Page* page = fd < 0 ? nullptr : pages[fd / kPageSize].load(std::memory_order_acquire);
    return page == nullptr ? nullptr : (*page)[fd % kPageSize].load(std::memory_order_acquire);
  }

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

 private:
  static constexpr unsigned kPageSize = 1U << 14;
  using Page = std::array<std::atomic<FdContext*>, kPageSize>;
  using Pages = std::array<std::atomic<Page*>, (1U << 31) / kPageSize>;

  static constinit Pages pages;
};

}  // namespace fiberio::detail
