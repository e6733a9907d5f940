#include <dlfcn.h>
#include <fcntl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <set>
#include <stdexcept>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "support/behaviour.h"
#include "support/both.h"
#include "support/descriptors.h"
#include "support/streams.h"
#include "support/temporary_folder.h"

namespace {

// The kernel cannot be made to give this error on demand, so accept4 below does.
std::atomic<int> accept_error = 0;

}  // namespace

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): libc's names are reserved.
extern "C" int accept4(int fd, sockaddr* address, socklen_t* size, int flags) {
  if (const int error = accept_error.exchange(0)) {
    errno = error;
    return -1;
  }
  static const auto kReal = reinterpret_cast<decltype(&accept4)>(dlsym(RTLD_NEXT, "accept4"));
  return kReal(fd, address, size, flags);
}

namespace fiberio::test {
namespace {

absl::Status echo(Stream& stream) { return copy(stream, stream).status(); }

void expect_echo(Stream& stream) {
  EXPECT_OK(stream.write_all("ping"));
  EXPECT_EQ(read_exactly(stream, 4).value_or("(failed)"), "ping");
}

class Serving {
 protected:
  using Server = Fiber<absl::StatusOr<ServeResult>>;

  // Options that stop at stop_, never run out of grace, and collect errors.
  ServeOptions usual() {
    return {.stop = &stop_, .grace = 1h, .on_error = [this](absl::Status error) {
              errors_.push_back(std::move(error));
            }};
  }

  template <class Handler = decltype(&echo)>
  Server start(Runtime& runtime, ServeOptions options, Handler handler = echo) {
    return runtime.spawn([this, handler, own = std::move(options)]() mutable {
      return serve(listener_, handler, std::move(own));
    });
  }

  TcpStream connect() { return TcpStream::connect(listener_.local_address()).value(); }

  // A connection whose handler is running.
  TcpStream served() {
    TcpStream client = connect();
    expect_echo(client);
    return client;
  }

  ServeResult stop(Server& server) {
    stop_.set();
    return server.join().value();
  }

  TcpListener listener_ = loopback_listener();
  Event stop_;
  std::vector<absl::Status> errors_;
};

class ServeTest : public OnEachBackend, protected Serving {
 protected:
  TestRuntime test_runtime_{2};
  Runtime& runtime_ = test_runtime_.get();
};
FIBERIO_ON_EACH_BACKEND(ServeTest);

TEST_P(ServeTest, ConnectionsThatArriveOneAtATimeSpreadOverTheWorkers) {
  Server server = start(runtime_, usual(), [](TcpStream stream) {
    EXPECT_OK(stream.write_all(std::to_string(this_fiber::worker())));
    EXPECT_EQ(read_to_end(stream), "");
  });
  std::vector<TcpStream> clients;
  std::set<std::string> workers;
  for (int i = 0; i < 32; ++i) workers.insert(read_some(clients.emplace_back(connect())).value());
  EXPECT_EQ(workers.size(), 2U);
  clients.clear();
  EXPECT_EQ(stop(server).accepted, 32U);
}

TEST_ON_BOTH(ServeTest, AtTheLimitAClientWaitsUntilAnotherLeaves) {
  ServeOptions options = usual();
  options.max_connections = 2;
  Server server = start(runtime_, std::move(options));
  TcpStream first = served();
  const TcpStream second = served();
  TcpStream third = connect();
  EXPECT_OK(third.write_all("x"));
  settle();
  std::string buffer(1, '\0');
  EXPECT_ERRNO(third.try_read(buffer), EAGAIN);
  first.close();
  EXPECT_EQ(read_some(third).value(), "x");
}

TEST_ON_BOTH(ServeTest, AHandlersErrorOrExceptionIsReportedAndEndsOnlyItsConnection) {
  Server server = start(runtime_, usual(), [](TcpStream& stream) {
    const std::string order = read_some(stream, 1).value();
    if (order == "e") return absl::NotFoundError("returned");
    if (order == "t") throw std::runtime_error("thrown");
    if (order == "i") throw 7;
    stream.unread(order);
    return echo(stream);
  });
  TcpStream bystander = served();
  for (const char* order : {"e", "t", "i"}) {
    TcpStream client = connect();
    EXPECT_OK(client.write_all(order));
    EXPECT_EQ(read_to_end(client), "");
    settle();
    expect_echo(bystander);
  }
  served();
  bystander.close();
  EXPECT_EQ(stop(server).accepted, 5U);
  ASSERT_EQ(errors_.size(), 3U);
  EXPECT_CODE(errors_[0], kNotFound);
  EXPECT_MENTIONS(errors_[1], "thrown");
}

TEST_ON_BOTH(ServeTest, AHandlersOwnTimeoutIsReportedToStandardErrorByDefault) {
  ::testing::internal::CaptureStderr();
  Server server = start(runtime_, {.stop = &stop_}, [](TcpStream& stream) {
    const Timeout timeout(1ms);
    return read_some(stream).status();
  });
  TcpStream client = connect();
  EXPECT_EQ(read_to_end(client), "");
  stop(server);
  EXPECT_MENTIONS(::testing::internal::GetCapturedStderr(), client.local_address()->to_string());
}

// Has no descriptors to spare during each of two spells of three accepts.
struct StarvedListener {
  absl::StatusOr<TcpStream> accept() {
    attempts.push_back(now());
    if (attempts.size() % 4 == 0 || attempts.size() > 8) return inner.accept();
    rlimit original = {};
    EXPECT_EQ(getrlimit(RLIMIT_NOFILE, &original), 0);
    const rlimit none = {.rlim_cur = 3, .rlim_max = original.rlim_max};
    EXPECT_EQ(setrlimit(RLIMIT_NOFILE, &none), 0);
    absl::StatusOr<TcpStream> result = inner.accept();
    EXPECT_EQ(setrlimit(RLIMIT_NOFILE, &original), 0);
    return result;
  }
  [[nodiscard]] int fd() const { return inner.fd(); }
  void close() { inner.close(); }

  TcpListener& inner;
  std::vector<TimePoint> attempts;
};

TEST_P(ServeTest, OutOfDescriptorsItPausesReportsEachSpellOnceAndLosesNoClient) {
  TcpStream first = connect();
  TcpStream second = connect();
  StarvedListener starved = {listener_, {}};
  Server server = runtime_.spawn([&] { return serve(starved, echo, usual()); });
  // On a fiber, because a thread needs a descriptor to wait for a socket.
  runtime_.run([&] {
    for (TcpStream* client : {&first, &second}) {
      expect_echo(*client);
      client->close();
    }
  });
  EXPECT_EQ(stop(server).accepted, 2U);
  ASSERT_EQ(errors_.size(), 2U);
  for (const absl::Status& error : errors_) EXPECT_ERRNO(error, EMFILE);
  for (const int failed : {0, 1, 2, 4, 5, 6}) {
    EXPECT_GE(starved.attempts.at(failed + 1) - starved.attempts.at(failed), 1ms);
  }
}

TEST_P(ServeTest, AConnectionThatDiedInTheQueueIsPassedOverInSilence) {
  accept_error = ECONNABORTED;
  Server server = start(runtime_, usual());
  served();
  EXPECT_EQ(accept_error, 0);
  EXPECT_EQ(stop(server).accepted, 1U);
  EXPECT_TRUE(errors_.empty());
}

TEST_P(ServeTest, WhenAcceptingFailsForGoodItCutsEveryConnectionAndSaysWhy) {
  Server server = start(runtime_, usual());
  TcpStream client = served();
  settle();
  ASSERT_EQ(shutdown(listener_.fd(), SHUT_RD), 0);
  EXPECT_ERRNO(server.join(), EINVAL);
  EXPECT_EQ(listener_.fd(), -1);
  EXPECT_EQ(read_to_end(client), "");
}

TEST_P(ServeTest, ItServesAUnixListenerAndGivesHandlersTheStackThatWasAskedFor) {
  const TemporaryFolder folder;
  UnixListener listener = UnixListener::bind(folder.file("socket")).value();
  const auto handler = [](UnixStream& stream) {
    volatile char large[512 * 1024];
    large[0] = 1;
    return large[0] == 1 ? echo(stream) : absl::InternalError("the stack forgot");
  };
  Server server = runtime_.spawn(
      [&] { return serve(listener, handler, {.stack_size = std::size_t{2} * 1024 * 1024}); });
  UnixStream client = UnixStream::connect(folder.file("socket")).value();
  expect_echo(client);
  client.close();
  listener.close();
  EXPECT_EQ(server.join().value().accepted, 1U);
}

TEST_P(ServeTest, ShuttingDownAUnixListenerEndsItAndAThreadsAccept) {
  const TemporaryFolder folder;
  UnixListener listener = UnixListener::bind(folder.file("socket")).value();
  UnixListener other = UnixListener::bind(folder.file("other")).value();
  Server server = runtime_.spawn([&] { return serve(listener, [](UnixStream& /*stream*/) {}); });
  const std::jthread thread([&] { EXPECT_ERRNO(other.accept(), EINVAL); });
  settle();
  for (const int fd : {listener.fd(), other.fd()}) ASSERT_EQ(shutdown(fd, SHUT_RD), 0);
  EXPECT_ERRNO(server.join(), EINVAL);
}

TEST_P(ServeTest, AListenerWhoseNumberIsReusedAsItStartsCountsAsClosed) {
  struct Vanishing {
    int fd() {
      const int number = real.fd();
      real.close();
      if (number >= 0) successor = Fd(fcntl(writable, F_DUPFD_CLOEXEC, number));
      return number;
    }
    absl::StatusOr<TcpStream> accept() { return real.accept(); }
    void close() { real.close(); }

    TcpListener& real;
    int writable;
    Fd successor = Fd();
  };
  const StreamPair pair = StreamPair::connect();
  Vanishing listener = {.real = listener_, .writable = pair.client.fd()};
  EXPECT_CODE(runtime_.run([&] { return serve(listener, [](TcpStream& /*stream*/) {}); }),
              kFailedPrecondition);
}

TEST_ON_BOTH(ServeTest, ALimitOfZeroAndAClosedListenerAreRefused) {
  EXPECT_CODE(start(runtime_, {.max_connections = 0}).join(), kInvalidArgument);
  listener_.close();
  EXPECT_CODE(start(runtime_, usual()).join(), kFailedPrecondition);
}

TEST_ON_BOTH(ServeTest, AStopThatCameFirstEndsItAtOnce) {
  stop_.set();
  EXPECT_EQ(start(runtime_, usual()).join().value().accepted, 0U);
  EXPECT_EQ(listener_.fd(), -1);
}

TEST_ON_BOTH(ServeTest, AnEnclosingTimeoutEndsIt) {
  runtime_.run([&] {
    const Timeout timeout(1ms);
    EXPECT_TIMED_OUT(serve(listener_, echo, usual()));
  });
  EXPECT_EQ(listener_.fd(), -1);
}

class ServeStopTest : public Behaviour, protected Serving {
 protected:
  // At the limit, nothing is waiting in accept.
  void expect_graceful_stop(int limit, bool by_closing) {
    ServeOptions limited = usual();
    limited.max_connections = limit;
    Server server = start(runtime(), std::move(limited));
    TcpStream client = served();
    settle();
    by_closing ? listener_.close() : stop_.set();
    settle();
    EXPECT_EQ(listener_.fd(), -1);
    expect_echo(client);
    client.close();
    const ServeResult result = server.join().value();
    EXPECT_EQ(result.accepted, 1U);
    EXPECT_EQ(result.cut, 0U);
    EXPECT_TRUE(errors_.empty());
  }
};
INSTANTIATE_TEST_SUITE_P(, ServeStopTest, ::testing::ValuesIn(configs({1, 4})),
                         ::testing::PrintToStringParamName());

TEST_ON_BOTH(ServeStopTest, TheEventClosesTheListenerAndLetsConnectionsFinish) {
  expect_graceful_stop(2, false);
}
TEST_ON_BOTH(ServeStopTest, ClosingTheListenerLetsConnectionsFinish) {
  expect_graceful_stop(2, true);
}
TEST_ON_BOTH(ServeStopTest, TheEventIsNoticedAtTheLimit) { expect_graceful_stop(1, false); }

TEST_ON_BOTH(ServeStopTest, ClosingTheListenerIsNoticedAtTheLimit) {
  Server server = start(runtime(), {.max_connections = 1, .grace = 0s});
  const TcpStream client = served();
  listener_.close();
  EXPECT_EQ(server.join().value().cut, 1U);
}

TEST_ON_BOTH(ServeStopTest, AfterTheGraceItCancelsCountsAndWaitsForTheRest) {
  std::atomic<int> cancelled = 0;
  ServeOptions brief = usual();
  brief.grace = 10ms;
  Server server = start(runtime(), std::move(brief), [&](TcpStream& stream) {
    absl::Status status = echo(stream);
    this_fiber::yield();
    if (absl::IsCancelled(status)) ++cancelled;
    return status;
  });
  served();
  TcpStream first = served();
  const TcpStream second = served();
  settle();
  const TimePoint stopped = now();
  const ServeResult result = stop(server);
  EXPECT_GE(now() - stopped, 10ms);
  EXPECT_EQ(result.accepted, 3U);
  EXPECT_EQ(result.cut, 2U);
  EXPECT_EQ(cancelled, 2);
  EXPECT_EQ(read_to_end(first), "");
  EXPECT_TRUE(errors_.empty());
}

TEST_ON_BOTH(ServeStopTest, AnInterruptionCutsConnectionsWithoutGrace) {
  Server server = start(runtime(), usual());
  TcpStream client = served();
  server.cancel();
  EXPECT_CANCELLED(server.join());
  EXPECT_EQ(listener_.fd(), -1);
  EXPECT_EQ(read_to_end(client), "");
}

TEST_ON_BOTH(ServeStopTest, AnInterruptionEndsTheGrace) {
  Server server = start(runtime(), usual());
  TcpStream client = served();
  stop_.set();
  settle();
  server.cancel();
  EXPECT_CANCELLED(server.join());
  EXPECT_EQ(read_to_end(client), "");
}

TEST_ON_BOTH(ServeStopTest, ACrowdStaysWithinTheLimitAndEveryErrorIsReportedBeforeItReturns) {
  std::atomic<int> live = 0;
  ServeOptions limited = usual();
  limited.max_connections = 4;
  Server server = start(runtime(), std::move(limited), [&](TcpStream& stream) {
    EXPECT_LE(++live, 4);
    EXPECT_OK(echo(stream));
    --live;
    return absl::AbortedError("done");
  });
  std::vector<Fiber<>> clients(scaled(200));
  for (Fiber<>& client : clients) client = runtime().spawn([&] { served(); });
  join_all(clients);
  EXPECT_EQ(stop(server).accepted, clients.size());
  EXPECT_EQ(errors_.size(), clients.size());
}

}  // namespace
}  // namespace fiberio::test
