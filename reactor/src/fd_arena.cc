#include <array>
#include <atomic>

#include <fiberio/reactor/detail/fd_arena.h>

namespace fiberio::detail {
namespace {

constexpr unsigned kPageSize = 1U << 14;
using Page = std::array<std::atomic<FdContext*>, kPageSize>;
constinit std::array<std::atomic<Page*>, (1U << 31) / kPageSize> pages = {};
constinit std::atomic<int> highest = 0;

// Fills an empty entry, and returns what the entry then holds.
template <class T>
T& publish(std::atomic<T*>& entry, std::unique_ptr<T> fresh) {
  T* former = nullptr;
  if (entry.compare_exchange_strong(former, fresh.get())) return *fresh.release();
  return *former;
}

}  // namespace

FdContext* FdArena::find(int fd) {
  const Page* page = fd < 0 ? nullptr : pages[fd / kPageSize].load(std::memory_order_acquire);
  return page == nullptr ? nullptr : (*page)[fd % kPageSize].load(std::memory_order_acquire);
}

FdContext& FdArena::insert(std::unique_ptr<FdContext> context) {
  const int fd = context->fd();
  // This comes first, so that whoever has seen the context also sees a bound that covers it.
  for (int known = highest.load(); known < fd;) highest.compare_exchange_weak(known, fd);
  Page* page = pages[fd / kPageSize].load(std::memory_order_acquire);
  if (page == nullptr) page = &publish(pages[fd / kPageSize], std::make_unique<Page>());
  return publish((*page)[fd % kPageSize], std::move(context));
}

int FdArena::highest_number() { return highest.load(); }

}  // namespace fiberio::detail
