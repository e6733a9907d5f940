#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include <boost/intrusive/list.hpp>

#include "context/stack.h"
#include "context/valgrind.h"

namespace fiberio::detail {

// Wide enough to catch most large frames in libraries built without stack probes.
inline constexpr std::size_t kGuardSize = std::size_t{64} << 10;

// One mapping, cut into equal stacks with a guard below each.
//
// Linux 6.13 and later mark guards in the page tables, which leaves the mapping whole, so each is
// installed when its stack is first used. Older kernels need mprotect, which spends two of the
// process's mappings per stack and can fail; there all guards are made at once, while spawn can
// still throw.
class Slab : public boost::intrusive::list_base_hook<> {
 public:
  // `stack_size` is a whole number of pages. Throws std::system_error, naming the limit.
  explicit Slab(std::size_t stack_size);
  Slab(const Slab&) = delete;
  Slab& operator=(const Slab&) = delete;
  ~Slab();

  [[nodiscard]] std::size_t capacity() const { return capacity_; }
  [[nodiscard]] std::size_t free_stacks() const { return released_.size() + capacity_ - used_; }

  // There must be a free one.
  Stack take();
  // Gives the stack's memory back to the kernel.
  void release(Stack stack);

  // These are safe in a signal handler.
  [[nodiscard]] std::size_t stack_size() const { return stack_size_; }
  [[nodiscard]] std::span<std::byte> extent(Stack stack) const;
  [[nodiscard]] bool guards(Stack stack, const void* address) const;

 private:
  [[nodiscard]] std::size_t index_of(Stack stack) const;
  [[nodiscard]] std::byte* guard(std::size_t index) const { return base_ + (index * stride_); }
  bool mark_guard(std::size_t index);
  bool protect_guard(std::size_t index);
  void protect_all_guards();
  void unmap();

  const std::size_t stack_size_;
  const std::size_t stride_;
  const std::size_t capacity_;
  std::vector<std::uint16_t> released_;
  std::byte* base_ = nullptr;
  std::size_t used_ = 0;  // Stacks from here on have never been taken.
  bool protected_ = false;
  ValgrindStacks valgrind_;
};

std::size_t page_size();

}  // namespace fiberio::detail
