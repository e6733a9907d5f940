#include "io/fd_state.h"

#include <fcntl.h>

#include <memory>

#include <fiberio/reactor/detail/fd_arena.h>

#include "base/simulation.h"

namespace fiberio::detail {
namespace {

FdContext& find_or_make(int fd) {
  FdContext* known = FdState::find(fd);
  return known != nullptr ? *known : FdArena::insert(std::make_unique<FdState>(fd));
}

}  // namespace

FdRef FdState::adopt(UniqueFd fd) {
  FdContext& context = find_or_make(fd.get());
  fd.release();
  return context.adopt();
}

FdRef FdState::borrow(int fd) {
  // A number that is not open must not get a context, which would never be freed.
  if (FdState* known = find(fd)) return known->FdContext::borrow();
  if (fd < 0 || kernel->fcntl(fd, F_GETFD) < 0) return {.fd = fd};
  return find_or_make(fd).borrow();
}

// A simulation keeps the states of its own descriptors, since every simulation uses those numbers.
FdState* FdState::find(int fd) {
  if (FdContext* context = FdArena::find(fd)) return static_cast<FdState*>(context);
  return simulation != nullptr ? simulation->find_state(fd) : nullptr;
}

void FdState::on_open(std::uint32_t generation) {
  WakeList none;
  write_lock.reset(generation, none);
  wrote_last = false;
  peer_has_ended = false;
  likely_empty = false;
  guesses.forget();
  owed_error.store(0, std::memory_order_relaxed);
  drained_at_ = edges(Direction::read) - 1;
  forks_before_ = ProcessStamp::forks.load();
  failure_.store(0, std::memory_order_release);
}

void FdState::on_close(WakeList& chosen) {
  write_lock.reset(0, chosen);  // No descriptor has that generation.
  events_ = {};
}

// What the parent wrote is the parent's to deliver, so the child remembers only a torn write.
void FdState::on_fork() {
  const bool was_torn = write_lock.is_torn();
  WakeList none;
  std::construct_at(&write_lock)->reset(is_open() ? generation() : 0, none);
  if (was_torn) write_lock.tear();
  exit_entry = nullptr;
  drained_at_ = edges(Direction::read) - 1;
  events_ = {};
}

}  // namespace fiberio::detail
