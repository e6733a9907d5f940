#include <fcntl.h>
#include <net/if.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <fstream>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include <absl/cleanup/cleanup.h>

#include "net/socket.h"
#include "support/behaviour.h"
#include "support/both.h"
#include "support/descriptors.h"

namespace fiberio::test {
namespace {

FIBERIO_BEHAVIOUR_SUITE(TcpListenerTest);

class BindTest : public OnEachBackend {};
FIBERIO_ON_EACH_BACKEND(BindTest);

TEST_ON_BOTH(BindTest, AnAddressInUseIsNamedWithItsErrno) {
  const TcpListener first = loopback_listener();
  EXPECT_NE(first.local_address().port(), 0);
  const absl::Status status = TcpListener::bind(first.local_address()).status();
  EXPECT_ERRNO(status, EADDRINUSE);
  EXPECT_MENTIONS(status, "listen");
  EXPECT_MENTIONS(status, first.local_address().to_string());
}

TEST_ON_BOTH(BindTest, AWildcardClashesWithEveryAddressAndTwoOthersDoNot) {
  const TcpListener first = loopback_listener();
  const std::string port = ":" + std::to_string(first.local_address().port());
  EXPECT_ERRNO(TcpListener::bind(port), EADDRINUSE);
  EXPECT_ERRNO(TcpListener::bind("0.0.0.0" + port), EADDRINUSE);
  EXPECT_OK(TcpListener::bind("127.0.0.2" + port));
  EXPECT_ERRNO(TcpStream::connect("127.0.0.2" + port), ECONNREFUSED);
}

TEST_ON_BOTH(BindTest, AServerCanRestartWhileItsOldConnectionsLinger) {
  TcpListener listener = loopback_listener();
  const Address address = listener.local_address();
  const TcpStream client = TcpStream::connect(address).value();
  listener.accept().value().close();
  listener.close();
  EXPECT_OK(TcpListener::bind(address));
}

void restart_after_crashes(Backend backend) {
  for (int round = 0; round < 5; ++round) {
    fiberio::Pipe pipe = make_pipe().value();
    const pid_t server = start_child([&] {
      Runtime runtime({.workers = 1, .backend = backend});
      TcpListener listener = loopback_listener();
      auto acceptor = runtime.spawn([&] { return listener.accept(); });
      settle();
      EXPECT_OK(pipe.writer.write_all(listener.local_address().to_string()));
      raise(SIGKILL);
    });
    const std::string address = read_some(pipe.reader).value();
    EXPECT_TRUE(WIFSIGNALED(status_at_end_of(server)));
    EXPECT_OK(TcpListener::bind(address));
  }
}

TEST(BindDeathTest, AServerCanRestartAtOnceAfterACrash) {
  for (const Backend backend : backends()) EXPECT_PASSES_IN_CHILD(restart_after_crashes(backend));
}

// In a network of its own, where a client can get only the port that it connects to.
void connect_with_one_local_port() {
  const Fd any(socket(AF_INET, SOCK_DGRAM, 0));
  ifreq loopback = {};
  std::ranges::copy("lo", loopback.ifr_name);
  loopback.ifr_flags = IFF_UP | IFF_LOOPBACK;
  ASSERT_EQ(ioctl(any.get(), SIOCSIFFLAGS, &loopback), 0);
  ASSERT_TRUE(std::ofstream("/proc/sys/net/ipv4/ip_local_port_range")
              << "50000 50000" << std::flush);
  for (const char* address : {"127.0.0.1:50000", "0.0.0.0:50000"}) {
    EXPECT_ERRNO(TcpStream::connect(address), ECONNREFUSED) << address;
  }
  EXPECT_OK(TcpListener::bind("127.0.0.1:50000"));
}

TEST(ConnectTest, AClientNeverConnectsToItself) {
  bool has_own_network = false;
  std::jthread([&] {
    has_own_network = unshare(CLONE_NEWNET) == 0;
    if (has_own_network) connect_with_one_local_port();
  }).join();
  if (!has_own_network) GTEST_SKIP() << "a network namespace needs root";
}

TEST_ON_BOTH(BindTest, SocketsAreCloseOnExecAndStreamsDoNotDelay) {
  const TcpListener listener = loopback_listener();
  const StreamPair pair = StreamPair::connect();
  EXPECT_EQ(kernel->fcntl(listener.fd(), F_GETFD), FD_CLOEXEC);
  for (const int fd : {pair.client.fd(), pair.server.fd()}) {
    EXPECT_EQ(kernel->fcntl(fd, F_GETFD), FD_CLOEXEC);
    EXPECT_NE(get_option(fd, IPPROTO_TCP, TCP_NODELAY), 0);
  }
}

TEST_ON_BOTH(TcpListenerTest, ARefusedConnectionIsNamedWithItsErrno) {
  // A socket that is bound but not listening refuses, and keeps the port from anyone else.
  const Fd deaf(detail::open_socket(AF_INET, SOCK_STREAM).release());
  const Address any_port = Address::parse("127.0.0.1:0").value();
  ASSERT_EQ(kernel->bind(deaf.get(), any_port.data(), any_port.size()), 0);
  sockaddr bound = {};
  socklen_t size = sizeof bound;
  ASSERT_EQ(kernel->getsockname(deaf.get(), &bound, &size), 0);
  const std::string target = Address(&bound, size).to_string();

  const auto connect = [&] { return TcpStream::connect(target).status(); };
  for (const absl::Status& status : {connect(), runtime().run(connect)}) {
    EXPECT_ERRNO(status, ECONNREFUSED);
    EXPECT_MENTIONS(status, "connect");
    EXPECT_MENTIONS(status, target);
  }
}

TEST_ON_BOTH(TcpListenerTest, Ipv6Works) {
  absl::StatusOr<TcpListener> listener = TcpListener::bind("[::1]:0");
  const int error = errno_of(listener.status());
  if (error == EADDRNOTAVAIL || error == EAFNOSUPPORT) GTEST_SKIP() << "no IPv6 loopback here";
  ASSERT_OK(listener);
  const auto server = runtime().spawn([&] { return listener->accept().value().write_all("six"); });
  TcpStream client = TcpStream::connect(listener->local_address().to_string()).value();
  EXPECT_EQ(read_to_end(client), "six");
}

TEST_ON_BOTH(TcpListenerTest, SeveralAcceptorsServeEveryClientOfAnEchoServer) {
  TcpListener listener = loopback_listener();
  const auto accept = [&] {
    for (auto stream = listener.accept(); stream.ok(); stream = listener.accept()) {
      const int fd = stream->fd();
      auto echo = [own = *std::move(stream)]() mutable {
        for (std::string data; !(data = read_some(own).value()).empty();) {
          EXPECT_OK(own.write_all(data));
        }
      };
      spawn({.fd = fd}, std::move(echo)).detach();
    }
  };
  std::vector<Fiber<>> acceptors(3);
  for (Fiber<>& acceptor : acceptors) acceptor = runtime().spawn(accept);

  std::vector<Fiber<>> clients(scaled(200));
  for (std::size_t i = 0; i < clients.size(); ++i) {
    clients[i] = runtime().spawn([&, i] {
      const std::string message = "client " + std::to_string(i);
      TcpStream stream = TcpStream::connect(listener.local_address()).value();
      for (int round = 0; round < 10; ++round) {
        EXPECT_OK(stream.write_all(message));
        EXPECT_EQ(read_exactly(stream, message.size()).value(), message);
      }
      EXPECT_OK(stream.shutdown_write());
      EXPECT_EQ(read_to_end(stream), "");
    });
  }
  join_all(clients);
}

TEST_ON_BOTH(TcpListenerTest, AnInterruptedAcceptLeavesTheConnectionQueued) {
  TcpListener listener = loopback_listener();
  const TcpStream client = TcpStream::connect(listener.local_address()).value();
  runtime().run([&] {
    EXPECT_OK(wait_readable(listener.fd()));
    {
      const Timeout timeout(0s);
      EXPECT_TIMED_OUT(listener.accept());
    }
    EXPECT_OK(listener.accept());
  });
}

TEST_ON_BOTH(TcpListenerTest, AnAcceptThatIsCancelledAsAClientComesLeavesNoOtherAsleep) {
  TcpListener listener = loopback_listener();
  const Address address = listener.local_address();
  runtime().run([&] {
    for (const int victim : {0, 1, 0, 1}) {
      Event accepted;
      const auto accept = [&] {
        if (listener.accept().ok()) accepted.set();
      };
      const SpawnOptions here = {.worker = this_fiber::worker()};
      const Pin pin;
      std::array acceptors = {spawn(here, accept), spawn(here, accept)};
      EXPECT_OK(this_fiber::sleep_for(1ms));  // The worker submits them before it sleeps.
      const Fd client(detail::open_socket(AF_INET, SOCK_STREAM).release());
      ASSERT_TRUE(kernel->connect(client.get(), address.data(), address.size()) == 0 ||
                  errno == EINPROGRESS);
      acceptors[victim].cancel();
      EXPECT_OK(accepted.wait());
    }
  });
}

TEST_P(TcpListenerTest, AnAcceptThatRunsOutOfDescriptorsLeavesTheConnectionQueued) {
  if (kSanitized) GTEST_SKIP() << "UBSan needs spare descriptors to check a pointer";
  TcpListener listener = loopback_listener();
  const TcpStream client = TcpStream::connect(listener.local_address()).value();
  runtime().run([&] {
    {
      rlimit original = {};
      ASSERT_EQ(getrlimit(RLIMIT_NOFILE, &original), 0);
      const absl::Cleanup restore = [&] { setrlimit(RLIMIT_NOFILE, &original); };
      const rlimit none = {.rlim_cur = 3, .rlim_max = original.rlim_max};
      ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &none), 0);
      EXPECT_ERRNO(listener.accept(), EMFILE);
    }
    EXPECT_OK(listener.accept());
  });
}

TEST_ON_BOTH(TcpListenerTest, ClosingFailsWaitingAndLaterAccepts) {
  TcpListener listener = loopback_listener();
  const auto accept = [&] { EXPECT_ERRNO(listener.accept(), EBADF); };
  Fiber<> fiber = runtime().spawn(accept);
  const ThreadOrFiber thread(accept);
  settle();
  listener.close();
  listener.close();
  fiber.join();
  accept();
  EXPECT_EQ(listener.fd(), -1);
}

TEST_ON_BOTH(BindTest, AThreadThatWaitsOnAListenerDoesNotKeepItsPortAfterTheClose) {
  for (int round = 0; round < 20; ++round) {
    TcpListener listener = loopback_listener();
    const ThreadOrFiber waiter([&, fd = listener.fd()] {
      if (round % 2 == 0) {
        EXPECT_ERRNO(listener.accept(), EBADF);
      } else {
        EXPECT_ERRNO(select(on_readable(fd)), EBADF);
      }
    });
    settle();
    listener.close();
    EXPECT_OK(TcpListener::bind(listener.local_address()));
  }
}

TEST_ON_BOTH(TcpListenerTest, DestructionFailsAWaitingAccept) {
  auto listener = std::make_unique<TcpListener>(loopback_listener());
  auto acceptor = runtime().spawn({.worker = 0}, [raw = listener.get()] { return raw->accept(); });
  settle();
  runtime().spawn({.worker = 0}, [&] { listener.reset(); }).join();
  EXPECT_ERRNO(acceptor.join(), EBADF);
}

TEST_ON_BOTH(BindTest, AMovedFromListenerIsClosed) {
  TcpListener from = loopback_listener();
  const int fd = from.fd();
  TcpListener to = loopback_listener();
  to = std::move(from);
  EXPECT_EQ(to.fd(), fd);
  EXPECT_EQ(from.fd(), -1);
  EXPECT_ERRNO(from.accept(), EBADF);
}

}  // namespace
}  // namespace fiberio::test
