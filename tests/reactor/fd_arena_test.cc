#include <fcntl.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/wait.h>

#include <array>
#include <mutex>
#include <optional>
#include <thread>
#include <utility>
#include <vector>

#include <gtest/gtest.h>

#include <fiberio/io/events.h>
#include <fiberio/net/unix_socket.h>
#include <fiberio/reactor/detail/fd_arena.h>
#include <fiberio/reactor/detail/fd_wait.h>

#include "io/fd_state.h"

namespace fiberio::test {
namespace {

using detail::Direction;
using detail::FdArena;
using detail::FdRef;
using detail::FdState;
using detail::FdUse;

FdRef adopt_new() { return FdState::adopt(detail::UniqueFd(eventfd(0, EFD_CLOEXEC))); }
bool is_open(int fd) { return fcntl(fd, F_GETFD) >= 0; }

TEST(FdArenaTest, ContextsAreFoundByNumberAndStayPutAsTheArenaGrows) {
  std::vector<FdRef> refs(500);
  for (FdRef& ref : refs) ref = adopt_new();
  for (const FdRef ref : refs) {
    EXPECT_EQ(FdArena::find(ref.fd), ref.context);
    EXPECT_EQ(FdState::borrow(ref.fd).generation, ref.generation);
    ref.close();
  }
}

TEST(FdArenaTest, TheLastUseInFlightClosesTheNumber) {
  const FdRef ref = adopt_new();
  {
    const FdUse use(ref);
    EXPECT_TRUE(use);
    ref.close();
    EXPECT_FALSE(FdUse(ref));
    EXPECT_TRUE(is_open(ref.fd));
  }
  EXPECT_FALSE(is_open(ref.fd));
}

TEST(FdArenaTest, AStaleReferenceCannotUseCloseOrSignalItsSuccessor) {
  const FdRef stale = adopt_new();
  stale.close();
  const FdRef fresh = adopt_new();
  ASSERT_EQ(fresh.fd, stale.fd);

  EXPECT_FALSE(FdUse(stale));
  stale.close();
  EXPECT_TRUE(FdUse(fresh));

  const auto edges = fresh.context->edges(Direction::read);
  fresh.context->notify(stale.generation, EPOLLIN);
  EXPECT_EQ(fresh.context->edges(Direction::read), edges);
  fresh.context->notify(fresh.generation, EPOLLIN);
  EXPECT_NE(fresh.context->edges(Direction::read), edges);
  fresh.close();
}

TEST(FdArenaTest, AForkedChildWaitsForNoUseOrLockThatItInherits) {
  const FdRef busy = adopt_new();
  const FdRef closing = adopt_new();
  pid_t child = 0;
  {
    const FdUse use(busy);
    const FdUse last_use(closing);
    closing.close();
    const std::lock_guard guard(busy.context->lock());
    child = fork();
    if (child == 0) {
      alarm(20);
      busy.close();
      _exit(is_open(busy.fd) || is_open(closing.fd) || !closing.context->is_vacant() ? 1 : 0);
    }
  }
  int status = -1;
  EXPECT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
  busy.close();
}

TEST(FdArenaTest, ANumberKeepsItsContextAndEachFileGetsANewGeneration) {
  const FdRef first = adopt_new();
  first.close();
  EXPECT_TRUE(first.context->is_vacant());
  const FdRef second = adopt_new();
  ASSERT_EQ(second.fd, first.fd);
  EXPECT_EQ(second.context, first.context);
  EXPECT_NE(second.generation, first.generation);
  second.close();
}

TEST(FdArenaTest, ANumberThatIsNotOpenGetsNoContext) {
  constexpr int kNeverOpen = 1 << 30;
  EXPECT_EQ(FdState::borrow(kNeverOpen).context, nullptr);
  EXPECT_EQ(FdState::borrow(-1).context, nullptr);
  EXPECT_LT(FdArena::highest_number(), kNeverOpen);
}

TEST(FdArenaTest, AUseThatOutlastsItsGenerationDoesNotCountAgainstTheNext) {
  const FdRef bare = FdState::borrow(eventfd(0, EFD_CLOEXEC));
  std::optional<FdUse> old_use(bare);
  const FdRef owned = FdState::adopt(detail::UniqueFd(bare.fd));
  EXPECT_FALSE(bare.is_open());
  {
    const FdUse use(owned);
    owned.close();
    old_use.reset();
    EXPECT_TRUE(is_open(owned.fd));
  }
  EXPECT_FALSE(is_open(owned.fd));
}

TEST(FdArenaTest, ANumberMayBeAdoptedBeforeItsLastCloseHasReturned) {
  static FdRef successor;
  static decltype(detail::libc.close) plain_close;
  const FdRef ref = adopt_new();
  plain_close = std::exchange(detail::libc.close, [](int fd) {
    const int result = plain_close(fd);
    successor = adopt_new();
    return result;
  });
  ref.close();
  detail::libc.close = plain_close;
  ASSERT_EQ(successor.fd, ref.fd);
  EXPECT_TRUE(successor.is_open());
  successor.close();
  EXPECT_FALSE(is_open(ref.fd));
}

// If it did, the successor's close would not wait for its peer to end.
TEST(FdArenaTest, AReadThatOutlastsItsStreamDoesNotHideThatTheSuccessorWroteLast) {
  static FdRef reading;
  static FdRef successor;
  static detail::Libc plain;
  auto [reader, writer] = UnixStream::pair().value();
  ASSERT_TRUE(writer.write_all("x").ok());
  reading = FdState::borrow(reader.fd());
  plain = detail::libc;
  detail::libc.recv = [](int fd, void* data, std::size_t size, int flags) {
    reading.close();
    return plain.recv(fd, data, size, flags);
  };
  detail::libc.close = [](int fd) {
    const int result = plain.close(fd);
    successor = adopt_new();
    FdState::of(successor).wrote_last = true;
    return result;
  };
  std::array<char, 1> buffer = {};
  EXPECT_EQ(reader.try_read(buffer).value_or(0), 1U);
  detail::libc = plain;
  ASSERT_EQ(successor.fd, reading.fd);
  EXPECT_TRUE(FdState::of(successor).wrote_last.get());
  successor.close();
}

TEST(FdArenaTest, ThreadsThatShareNumbersNeverLoseEachOthersDescriptors) {
  std::vector<std::jthread> threads;
  threads.reserve(4);
  for (int i = 0; i < 4; ++i) {
    threads.emplace_back([] {
      for (int round = 0; round < 5000; ++round) {
        const FdRef ref = adopt_new();
        ASSERT_TRUE(call_on(ref, [&] { return fcntl(ref.fd, F_GETFD); }).ok());
        ASSERT_EQ(FdState::borrow(ref.fd).generation, ref.generation);
        ref.close();
      }
    });
  }
}

TEST(FdWaitTest, ItSeesAnEventACancellationOrACloseThatCameBeforeItJoinedTheList) {
  const FdRef ref = adopt_new();
  detail::FdWait wait(ref, Direction::read);
  wait.note_edges();
  EXPECT_TRUE(wait.check().would_block());
  ref.context->notify(ref.generation, EPOLLOUT);
  EXPECT_TRUE(wait.check().would_block());
  ref.context->notify(ref.generation, EPOLLIN);
  EXPECT_TRUE(wait.check().ok());

  EXPECT_FALSE(cancel_event(ref.fd, Interest::read));
  EXPECT_EQ(wait.check().outcome, detail::Outcome::cancelled);
  ref.close();
  EXPECT_EQ(wait.check().error, EBADF);
}

TEST(WriteLockTest, AHolderThatOutlastsItsDescriptorLeavesTheNextOnesLockAlone) {
  using detail::WriteLock;
  detail::Waiter& waiter = detail::Waiter::current();
  const FdRef stale = adopt_new();
  WriteLock& lock = FdState::of(stale).write_lock;
  std::optional<WriteLock::Guard> old_holder(std::in_place, &lock, waiter, stale);
  old_holder->record(WriteLock::LastWrite::torn);
  stale.close();
  const FdRef fresh = adopt_new();
  ASSERT_EQ(fresh.fd, stale.fd);

  const WriteLock::Guard holder(&lock, waiter, fresh);
  EXPECT_TRUE(holder.result().ok());
  old_holder.reset();
  EXPECT_FALSE(lock.is_torn());
  EXPECT_TRUE(WriteLock::Guard(lock).result().would_block());
  EXPECT_EQ(WriteLock::Guard(&lock, waiter, stale).result().error, EBADF);
  fresh.close();
}

}  // namespace
}  // namespace fiberio::test
