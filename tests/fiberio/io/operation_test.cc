// Operations in flight against whatever can end them. These are what io_uring could get wrong, and
// epoll has to give the same answers.

#include <poll.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <atomic>
#include <random>
#include <string>
#include <system_error>
#include <vector>

#include "support/behaviour.h"
#include "support/descriptors.h"
#include "support/gate.h"
#include "support/refuse_syscall.h"
#include "support/temporary_folder.h"

namespace fiberio::test {
namespace {

FIBERIO_SUITE_WITH_WORKERS(OperationTest, 1, 3);

// Long enough for a completion to come sometimes, and short enough that it often does not.
Duration moment(std::minstd_rand& random) { return std::chrono::nanoseconds(random() % 30'000); }

TEST_P(OperationTest, TimeoutsThatRaceReadsAndWritesLoseNoByte) {
  StreamPair pair = StreamPair::connect();
  const std::string message = noise(scaled(60'000));
  auto writer = runtime().spawn([&] {
    std::minstd_rand random(1);
    for (std::string_view rest = message; !rest.empty();) {
      const Timeout timeout(moment(random));
      rest.remove_prefix(pair.client.write(rest.substr(0, 1 + (random() % 200))).value_or(0));
    }
    return pair.client.shutdown_write();
  });
  const std::string received = runtime().run([&] {
    std::minstd_rand random(2);
    for (std::string all;;) {
      const Timeout timeout(moment(random));
      const absl::StatusOr<std::string> part = read_some(pair.server, 150);
      if (part.ok() && part->empty()) return all;
      if (!part.ok()) {
        EXPECT_TIMED_OUT(part);
      }
      all += part.value_or("");
    }
  });
  EXPECT_OK(writer.join());
  EXPECT_TRUE(received == message);
}

TEST_P(OperationTest, AByteThatRacesACancelIsDeliveredOrLeft) {
  StreamPair pair = StreamPair::connect();
  for (int round = 0; round < scaled(300); ++round) {
    auto reader = runtime().spawn([&] { return read_some(pair.server); });
    if (round % 16 == 0) settle();
    ASSERT_OK(pair.client.write_all("x"));
    reader.cancel();
    absl::StatusOr<std::string> got = reader.join();
    if (absl::IsCancelled(got.status())) got = read_some(pair.server);
    ASSERT_EQ(got.value(), "x");
  }
}

TEST_P(OperationTest, TimeoutsThatRaceAcceptsLeakNoConnection) {
  const int count = scaled(200);
  TcpListener listener = loopback_listener();
  auto acceptor = runtime().spawn([&] {
    std::minstd_rand random(3);
    for (int accepted = 0; accepted < count;) {
      absl::StatusOr<TcpStream> stream = [&] {
        const Timeout timeout(moment(random));
        return listener.accept();
      }();
      if (stream.ok()) ++accepted;
    }
  });
  for (int i = 0; i < count; ++i) {
    TcpStream client = TcpStream::connect(listener.local_address()).value();
    ASSERT_EQ(read_some(client).value(), "");  // A leaked one would never end.
  }
  acceptor.join();
}

TEST_P(OperationTest, AByteThatRacesACloseIsDeliveredOrResetsThePeer) {
  for (int round = 0; round < scaled(100); ++round) {
    StreamPair pair = StreamPair::connect();
    auto reader = runtime().spawn([&] { return read_some(pair.server); });
    settle();
    ASSERT_OK(pair.client.write_all("x"));
    pair.server.close();
    const absl::StatusOr<std::string> got = reader.join();
    const absl::StatusOr<std::string> end = read_some(pair.client);
    // The kernel answers a close with unread data by a reset, so a clean end means it was read.
    if (end.ok()) {
      ASSERT_EQ(got.value(), "x");
    }
    if (!end.ok()) {
      EXPECT_ERRNO(got, EBADF);
    }
  }
}

TEST_P(OperationTest, ThePeerSeesACloseBeforeTheWorkerPollsAgain) {
  StreamPair pair = StreamPair::connect();
  auto reader = runtime().spawn({.worker = 0}, [&] { return read_some(pair.server); });
  settle();
  runtime()
      .spawn({.worker = 0},
             [&] {
               pair.server.close();
               pollfd peer = {.fd = pair.client.fd(), .events = POLLRDHUP, .revents = 0};
               EXPECT_EQ(::poll(&peer, 1, 30'000), 1);
             })
      .join();
  EXPECT_ERRNO(reader.join(), EBADF);
}

TEST_P(OperationTest, AListenersPortIsFreeOnceCloseReturns) {
  TcpListener listener = loopback_listener();
  auto acceptor = runtime().spawn([&] { return listener.accept(); });
  settle();
  listener.close();
  EXPECT_OK(TcpListener::bind(listener.local_address()));
  EXPECT_ERRNO(acceptor.join(), EBADF);
}

// io_uring cannot find a read that is about to try, and one of these then goes back to waiting.
TEST_P(OperationTest, ACloseEndsBothOfTwoReadsThatCompeteForOneByte) {
  StreamPair pair = StreamPair::connect();
  runtime()
      .spawn({.worker = 0},
             [&] {
               EXPECT_OK(pair.client.write_all("x"));
               EXPECT_OK(read_some(pair.server));
               EXPECT_EQ(send(pair.client.fd(), "y", 1, 0), 1);
               auto first = spawn({.worker = 0}, [&] { return read_some(pair.server); });
               auto second = spawn({.worker = 0}, [&] { return read_some(pair.server); });
               this_fiber::yield();
               pair.server.close();
               EXPECT_LE(first.join().value_or("").size() + second.join().value_or("").size(), 1U);
             })
      .join();
}

TEST_P(OperationTest, ReleaseTakesTheDescriptorFromUnderARead) {
  StreamPair pair = StreamPair::connect();
  auto reader = runtime().spawn([&] { return read_some(pair.server); });
  settle();
  const int fd = runtime().run([&] { return pair.server.release(); }).value();
  EXPECT_OK(pair.client.write_all("after"));
  EXPECT_ERRNO(reader.join(), EBADF);
  TcpStream again = TcpStream::adopt(fd).value();
  EXPECT_EQ(read_some(again).value(), "after");
}

TEST_P(OperationTest, AWaitOnANumberWhoseOperationIsStillEndingFails) {
  if (workers() == 1) GTEST_SKIP() << "it needs a worker to hold the operation back";
  StreamPair pair = StreamPair::connect();
  const int fd = pair.server.fd();
  auto reader = runtime().spawn({.worker = 0}, [&] { return read_some(pair.server); });
  settle();
  {
    const StuckWorker stuck(runtime(), 0);
    pair.server.close();
    EXPECT_ERRNO(wait_readable(fd), EBADF);
  }
  EXPECT_ERRNO(reader.join(), EBADF);
}

TEST_P(OperationTest, AForkedChildThatClosesAStreamLeavesTheParentsReadAlone) {
  if (kSanitized) GTEST_SKIP() << "a sanitizer's own locks may be held at the fork";
  StreamPair pair = StreamPair::connect();
  auto reader = runtime().spawn({.worker = 0}, [&] { return read_some(pair.server); });
  settle();
  const pid_t child = runtime()
                          .spawn({.worker = 0},
                                 [&] {
                                   const pid_t pid = fork();
                                   if (pid != 0) return pid;
                                   pair.server.close();
                                   _exit(0);
                                 })
                          .join();
  int status = -1;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
  EXPECT_OK(pair.client.write_all("still here"));
  EXPECT_EQ(reader.join().value(), "still here");
}

class CrowdTest : public OnEachBackend {};
FIBERIO_ON_EACH_BACKEND(CrowdTest);

// Far more than a ring's queues hold. Readers share sockets, to stay within a low RLIMIT_NOFILE.
TEST_P(CrowdTest, FifteenThousandReadsCompleteOrAreCancelledAllAtOnce) {
  constexpr int kSockets = 250;
  const int each = scaled(60);
  std::vector<std::pair<UnixStream, UnixStream>> pairs;
  for (int i = 0; i < kSockets; ++i) pairs.push_back(UnixStream::pair().value());
  std::atomic<int> read = 0;
  std::atomic<int> cancelled = 0;
  const auto start_readers = [&](Runtime& runtime) {
    for (int i = 0; i < kSockets * each; ++i) {
      runtime
          .spawn([&, i] {
            const absl::StatusOr<std::string> got = read_some(pairs[i % kSockets].first, 1);
            read += got.value_or("") == "x" ? 1 : 0;
            cancelled += absl::IsCancelled(got.status()) ? 1 : 0;
          })
          .detach();
    }
    settle();
  };
  {
    Runtime runtime({.workers = 1, .backend = GetParam()});
    start_readers(runtime);
    {
      const StuckWorker stuck(runtime, 0);
      for (auto& pair : pairs) ASSERT_OK(pair.second.write_all(std::string(each, 'x')));
    }
    ASSERT_OK(runtime.drain());
    EXPECT_EQ(read, kSockets * each);
    start_readers(runtime);
  }
  EXPECT_EQ(cancelled, kSockets * each);
}

// These complete as they are submitted, with no reaping in between.
TEST_P(CrowdTest, MoreWritesInOneTurnThanTheCompletionQueueHoldsAllArrive) {
  constexpr int kWriters = 6000;
  if (kSanitized) GTEST_SKIP() << "that many fibers are slow under a sanitizer";
  const TemporaryFolder folder;
  const File file = File::open(folder.file("f"), File::Mode::create).value();
  Runtime runtime({.workers = 1, .backend = GetParam(), .use_caller = true});
  for (int i = 0; i < kWriters; ++i) {
    runtime.spawn([&, i] { EXPECT_OK(file.write_at(i, "x")); }).detach();
  }
  runtime.poll_once();
  ASSERT_OK(runtime.drain());
  EXPECT_TRUE(file.read_all().value() == std::string(kWriters, 'x'));
}

TEST(BackendTest, NamesWorkAsPeopleTypeThem) {
  EXPECT_EQ(parse_backend(" EPOLL\r\n").value(), Backend::epoll);
  EXPECT_EQ(parse_backend("IO-uring").value(), Backend::io_uring);
  EXPECT_MENTIONS(parse_backend("kqueue").status(),
                  "'kqueue'; the back ends are epoll and io_uring");
}

void expect_refusal(int error, std::string_view cause) {
  refuse_syscall(SYS_io_uring_setup, error);
  EXPECT_ERRNO(check_backend(Backend::io_uring), error);
  EXPECT_MENTIONS(check_backend(Backend::io_uring), cause);
  EXPECT_MENTIONS(
      what_is_thrown<std::system_error>([] { Runtime({.backend = Backend::io_uring}); }), cause);
  EXPECT_OK(check_backend(Backend::epoll));
}

TEST(BackendTest, WhereIoUringIsRefusedTheErrorSaysWhy) {
  if (backends().size() == 1) GTEST_SKIP() << "it is refused already";
  EXPECT_PASSES_IN_CHILD(expect_refusal(EPERM, "forbidden"));
  EXPECT_PASSES_IN_CHILD(expect_refusal(ENOSYS, "the kernel lacks it"));
  EXPECT_PASSES_IN_CHILD(expect_refusal(EINVAL, "Linux 6.1"));
}

// Were the ring bypassed, the forbidden syscalls would fail.
void talk_without_socket_syscalls(bool sqpoll) {
  TcpListener listener = loopback_listener();
  for (const int call : {SYS_connect, SYS_recvfrom, SYS_sendto, SYS_sendmsg}) {
    refuse_syscall(call, ENOSYS);
  }
  Runtime runtime({.workers = 2, .backend = Backend::io_uring, .sqpoll = sqpoll});
  auto server = runtime.spawn([&] {
    TcpStream stream = listener.accept().value();
    const std::string all = read_to_end(stream);
    const Timeout timeout(1ms);
    EXPECT_TIMED_OUT(listener.accept());
    return all;
  });
  runtime.run([&] {
    TcpStream stream = TcpStream::connect(listener.local_address()).value();
    EXPECT_OK(stream.write_all("one "));
    EXPECT_OK(stream.write_vectored(std::to_array<std::string_view>({"two ", "three"})));
  });
  EXPECT_EQ(server.join(), "one two three");
}

TEST(BackendTest, IoUringDoesTheOperationsItselfWithAndWithoutSqpoll) {
  if (backends().size() == 1) GTEST_SKIP() << "there is no io_uring here";
  EXPECT_PASSES_IN_CHILD(talk_without_socket_syscalls(false));
  EXPECT_PASSES_IN_CHILD(talk_without_socket_syscalls(true));
}

}  // namespace
}  // namespace fiberio::test
