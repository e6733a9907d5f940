#include <fcntl.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/wait.h>

#include <mutex>
#include <set>
#include <vector>

#include <gtest/gtest.h>

#include <fiberio/reactor/detail/fd_arena.h>

namespace fiberio::test {
namespace {

using detail::Direction;
using detail::FdArena;
using detail::FdRef;
using detail::FdUse;

FdRef adopt_new() { return FdArena::instance().adopt(detail::UniqueFd(eventfd(0, EFD_CLOEXEC))); }
void close_ref(FdRef ref) { ref.context->close(ref.generation); }
bool is_open(int fd) { return fcntl(fd, F_GETFD) >= 0; }

TEST(FdArenaTest, ContextsAreFoundByNumberAndStayPutAsTheArenaGrows) {
  std::vector<FdRef> refs(500);
  for (FdRef& ref : refs) ref = adopt_new();
  for (const FdRef ref : refs) {
    EXPECT_EQ(FdArena::find(ref.fd), ref.context);
    EXPECT_EQ(FdArena::instance().borrow(ref.fd).generation, ref.generation);
    close_ref(ref);
  }
}

TEST(FdArenaTest, TheLastUseInFlightClosesTheNumber) {
  const FdRef ref = adopt_new();
  {
    const FdUse use(ref);
    EXPECT_TRUE(use);
    close_ref(ref);
    EXPECT_FALSE(FdUse(ref));
    EXPECT_TRUE(is_open(ref.fd));
  }
  EXPECT_FALSE(is_open(ref.fd));
}

TEST(FdArenaTest, AStaleReferenceCannotUseCloseOrSignalItsSuccessor) {
  const FdRef stale = adopt_new();
  close_ref(stale);
  const FdRef fresh = adopt_new();
  ASSERT_EQ(fresh.fd, stale.fd);

  EXPECT_FALSE(FdUse(stale));
  close_ref(stale);
  EXPECT_TRUE(FdUse(fresh));

  const auto edges = fresh.context->edges(Direction::read);
  fresh.context->notify(stale.generation, EPOLLIN);
  EXPECT_EQ(fresh.context->edges(Direction::read), edges);
  fresh.context->notify(fresh.generation, EPOLLIN);
  EXPECT_NE(fresh.context->edges(Direction::read), edges);
  close_ref(fresh);
}

TEST(FdArenaTest, AForkedChildWaitsForNoUseOrLockThatItInherits) {
  const FdRef busy = adopt_new();
  const FdRef closing = adopt_new();
  pid_t child = 0;
  {
    const FdUse use(busy);
    const FdUse last_use(closing);
    close_ref(closing);
    const std::lock_guard guard(busy.context->lock());
    child = fork();
    if (child == 0) {
      alarm(20);
      close_ref(busy);
      _exit(is_open(busy.fd) || is_open(closing.fd) || FdArena::find(closing.fd) != nullptr ? 1
                                                                                            : 0);
    }
  }
  int status = -1;
  EXPECT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
  close_ref(busy);
}

TEST(FdArenaTest, ClosedContextsAreRecycled) {
  std::set<const void*> seen;
  for (int i = 0; i < 5000; ++i) {
    const FdRef ref = adopt_new();
    seen.insert(ref.context);
    close_ref(ref);
  }
  EXPECT_LT(seen.size(), 1000U);
}

}  // namespace
}  // namespace fiberio::test
