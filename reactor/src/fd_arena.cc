#include <fcntl.h>

#include <array>
#include <atomic>
#include <memory>

#include <fiberio/reactor/detail/fd_arena.h>

namespace fiberio::detail {
namespace {

// The table from number to context. It is written under the arena's mutex, with release, so that
// a reader without the mutex sees a page or a context only once it is set up.
constexpr unsigned kPageSize = 1U << 14;
using Page = std::array<std::atomic<FdContext*>, kPageSize>;
constinit std::array<std::atomic<Page*>, (1U << 31) / kPageSize> pages = {};
constinit std::atomic<int> highest_entered = 0;

std::atomic<FdContext*>& entry_for(int fd) {
  std::atomic<Page*>& page = pages[fd / kPageSize];
  if (page.load(std::memory_order_relaxed) == nullptr) {
    page.store(new Page(), std::memory_order_release);
  }
  return (*page.load(std::memory_order_relaxed))[fd % kPageSize];
}

}  // namespace

// A thread that the child lacks may have been changing the lists, so they are made from the table.
void FdArena::start_over_in_child() {
  std::construct_at(&mutex_);
  std::construct_at(&free_);
  std::construct_at(&live_);
  for (int fd = 0; fd <= highest_number(); ++fd) {
    FdContext* context = find(fd);
    if (context == nullptr) continue;
    live_.push_back(*context);
    if (!context->forget_other_threads()) recycle(*context);
  }
}

FdArena& FdArena::instance() {
  static FdArena& arena = *new FdArena;
  return arena;
}

FdContext* FdArena::find(int fd) {
  const Page* page = pages[fd / kPageSize].load(std::memory_order_acquire);
  return page == nullptr ? nullptr : (*page)[fd % kPageSize].load(std::memory_order_acquire);
}

int FdArena::highest_number() { return highest_entered.load(std::memory_order_relaxed); }

bool FdArena::is_owned(int fd) {
  FdContext* context = find(fd);
  if (context == nullptr) return false;
  const SpinGuard guard(context->lock_);
  return context->is_open_as(fd) && context->owned_;
}

FdRef FdArena::adopt(UniqueFd fd) {
  FdRef stale;
  FdRef adopted;
  {
    const std::lock_guard guard(mutex_);
    // An open context under this number is about a file that was closed unseen, or about this one
    // from when it was bare. It must not touch the number again.
    if (FdContext* former = find(fd.get())) {
      const SpinGuard former_guard(former->lock_);
      if (former->is_open_as(fd.get())) {
        former->owned_ = false;
        stale = {.context = former, .generation = former->generation()};
      }
    }
    adopted = enter(fd.get(), true);
  }
  fd.release();
  if (stale.context != nullptr) stale.context->close(stale.generation);
  return adopted;
}

FdRef FdArena::borrow(int fd) {
  if (fd < 0) return {.fd = fd};
  for (Backoff backoff;; backoff.pause()) {
    if (FdContext* context = find(fd)) {
      const SpinGuard guard(context->lock_);
      if (context->is_open_as(fd)) {
        return {.context = context, .generation = context->generation(), .fd = fd};
      }
      if (context->fd_ == fd && context->lingers()) return {.fd = fd};
      // Its last syscall is ending. Until the entry is gone there is no telling whether the number
      // is still the closed file's or already another's.
      continue;
    }
    const std::lock_guard guard(mutex_);
    if (find(fd) != nullptr) continue;
    return fcntl(fd, F_GETFD) < 0 ? FdRef{.fd = fd} : enter(fd, false);
  }
}

void FdArena::forget(const Reactor& reactor) {
  const std::lock_guard guard(mutex_);
  for (FdContext& context : live_) context.forget(reactor);
}

FdRef FdArena::enter(int fd, bool owned) {
  std::atomic<FdContext*>& entry = entry_for(fd);
  if (fd > highest_number()) highest_entered.store(fd, std::memory_order_relaxed);
  if (free_.empty()) {
    for (FdContext& fresh : chunks_.emplace_front()) free_.push_back(fresh);
  }
  FdContext& context = free_.front();
  free_.pop_front();
  live_.push_back(context);
  if (++last_generation_ == 0) ++last_generation_;
  const FdRef ref = context.open(fd, last_generation_, owned);
  entry.store(&context, std::memory_order_release);
  return ref;
}

void FdArena::recycle(FdContext& context) {
  const std::lock_guard guard(mutex_);
  if (find(context.fd_) == &context) {
    entry_for(context.fd_).store(nullptr, std::memory_order_release);
  }
  live_.erase(live_.iterator_to(context));
  free_.push_front(context);
}

}  // namespace fiberio::detail
