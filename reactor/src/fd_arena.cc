#include <array>
#include <atomic>

#include <fiberio/reactor/detail/fd_arena.h>

namespace fiberio::detail {
namespace {

constinit std::atomic<int> highest = 0;

// Fills an empty entry, and returns what the entry then holds.
template <class T>
T& publish(std::atomic<T*>& entry, std::unique_ptr<T> fresh) {
  T* former = nullptr;
  if (entry.compare_exchange_strong(former, fresh.get())) return *fresh.release();
  return *former;
}

}  // namespace

constinit FdArena::Pages FdArena::pages = {};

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
