// What a forked child does so that it may close the descriptors that it has inherited, or serve
// them on a new runtime.

#include <pthread.h>

#include <memory>

#include <fiberio/reactor/detail/fd_arena.h>
#include <fiberio/reactor/detail/libc.h>
#include <fiberio/reactor/detail/process_stamp.h>

namespace fiberio::detail {
namespace {

// This runs before the program's constructors, so that the handler runs ahead of the program's own,
// which may close things. No lock is held across the fork, since it could deadlock against those.
[[gnu::constructor(101)]] void watch_for_forks() {
  pthread_atfork([] { ++ProcessStamp::forks; }, nullptr,
                 [] {
                   ++ProcessStamp::fork_depth;
                   FdArena::for_each([](FdContext& context) { context.reset_in_child(); });
                 });
}

}  // namespace

// Whatever uses these also links this file, and with it the handler.
constinit std::uint8_t ProcessStamp::fork_depth = 0;
constinit std::atomic<std::uint32_t> ProcessStamp::forks = 0;

// The child has one thread. Another may have been half-way through changing the lock or the lists,
// so they are made anew without being read.
void FdContext::reset_in_child() ABSL_NO_THREAD_SAFETY_ANALYSIS {
  std::construct_at(&lock_);
  for (Side& each : sides_) std::construct_at(&each);
  std::construct_at(&ring_operations_);
  std::construct_at(&releasers_);
  std::construct_at(&followers_);
  std::construct_at(&registrations_);
  watchers_ = 0;
  const auto former = static_cast<std::uint32_t>(state_.fetch_and(~kUses));
  if (former > kClosed && owned_) libc.close(fd_);  // The close was left to the last of the uses.
  on_fork();
}

}  // namespace fiberio::detail
