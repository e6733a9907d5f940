// Each scenario is run again and again, with each call that it makes failing in its turn. The
// scenario repeats whatever operation reports that failure, and must then get every byte.

#include <fcntl.h>
#include <sys/select.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstring>
#include <memory>
#include <set>
#include <string>
#include <system_error>

#include "fiberio/runtime/faulty_calls.h"
#include "net/lookup.h"
#include "support/behaviour.h"
#include "support/descriptors.h"
#include "support/refuse_syscall.h"
#include "support/temporary_folder.h"

namespace fiberio::test {
namespace {

// What the scenario may be told of, once. An EINTR or a short transfer must never reach it.
std::atomic<int> reportable_error = 0;

void excuse(int error, std::string_view message) {
  if (error != 0 && reportable_error.exchange(0) == error) return;
  throw std::logic_error("an unexplained failure: " + std::string(message));
}
void excuse(const absl::Status& status) { excuse(errno_of(status), status.ToString()); }

// Makes the call until it neither returns nor throws the injected error.
template <class F>
auto insist(F call) {
  for (;;) {
    try {
      auto result = call();
      if constexpr (std::is_same_v<decltype(result), absl::Status>) {
        if (result.ok()) return;
        excuse(result);
      } else if constexpr (detail::kHoldsStatus<decltype(result)>) {
        if (result.ok()) return *std::move(result);
        excuse(result.status());
      } else {
        return result;
      }
    } catch (const std::system_error& error) {
      excuse(error.code().value(), error.what());
    }
  }
}
#define INSIST(...) insist([&] { return __VA_ARGS__; })

// Stands for ever: a wait that lasts this long has lost its wakeup.
constexpr auto kHang = 20s;

template <class F>
Fiber<> start(Runtime& runtime, F body) {
  return INSIST(runtime.spawn([body] {
    const Timeout hang(kHang);
    body();
  }));
}

void send_all(Stream& stream, std::string_view rest) {
  while (!rest.empty()) rest.remove_prefix(INSIST(stream.write(rest)));
  INSIST(stream.shutdown_write());
}

std::string receive_all(Stream& stream) {
  for (std::string all;;) {
    const std::string part = INSIST(read_some(stream, std::size_t{1} << 16));
    if (part.empty()) return all;
    all += part;
  }
}

// More than a pipe or a shrunken socket holds, so that both sides wait.
const std::string& payload() {
  static const std::string kBytes = noise(std::size_t{100} << 10);
  return kBytes;
}

class SyscallFaults : public OnEachBackend {
 protected:
  static std::unique_ptr<Runtime> make_runtime(int workers = 1, bool use_caller = false) {
    return INSIST(std::make_unique<Runtime>(RuntimeOptions{.workers = workers,
                                                           .policy = work_stealing(),
                                                           .backend = GetParam(),
                                                           .use_caller = use_caller}));
  }

  // `expected` names calls that the scenario is there to reach.
  static void sweep(std::initializer_list<std::string_view> expected, void (*scenario)()) {
    // Beyond this, a call is only being repeated by some loop.
    constexpr int kMostTurns = kSanitized ? 6 : 24;
    ASSERT_NO_FATAL_FAILURE(run(scenario, nullptr, 0, 0));
    std::vector<std::pair<FaultyCall*, int>> census;
    for (FaultyCall* call : FaultyCall::all()) census.emplace_back(call, call->count());
    for (const auto& [call, count] : census) {
      EXPECT_TRUE(count > 0 || std::ranges::count(expected, call->name()) == 0) << call->name();
      for (const int fault : call->faults()) {
        for (int nth = 1; nth <= std::min(count, kMostTurns); ++nth) {
          SCOPED_TRACE(std::string(call->name()) + " number " + std::to_string(nth) + ": " +
                       (fault == kShort ? "short" : strerrorname_np(fault)));
          ASSERT_NO_FATAL_FAILURE(run(scenario, call, nth, fault));
        }
      }
    }
  }

  static void start_and_stop();

 private:
  static void run(void (*scenario)(), FaultyCall* victim, int nth, int fault) {
    const std::set<int> descriptors = open_descriptors();
    reportable_error = fault == EINTR ? 0 : fault;
    for (FaultyCall* call : FaultyCall::all()) call->arm(call == victim ? nth : 0, fault);
    {
      const Timeout hang(kHang);
      EXPECT_NO_THROW(scenario());
    }
    if (victim != nullptr) victim->disarm();
    EXPECT_EQ(faulty_munmap().passed_on(), faulty_mmap().passed_on());
    EXPECT_EQ(open_descriptors(), descriptors);
    ASSERT_FALSE(HasFailure());
  }
};
FIBERIO_ON_EACH_BACKEND(SyscallFaults);

void SyscallFaults::start_and_stop() {
  const auto runtime = make_runtime(2);
  Semaphore done(0);
  const Timer timer = call_after(*runtime, 1us, [&] { done.release(); });
  INSIST(post(*runtime, 1, [&] { done.release(); }));
  INSIST(done.acquire());
  INSIST(done.acquire());
  start(*runtime, [] {
    EXPECT_EQ(INSIST(spawn({.stack_size = 1 << 20}, [] { return 1; })).join(), 1);
    EXPECT_EQ(INSIST(offload([] { return 2; })), 2);
    EXPECT_EQ(INSIST(BlockingPool(1).run([] { return 3; })), 3);
    INSIST(detail::run_lookup("look up", [] {}));
    INSIST(this_fiber::sleep_for(1us));
  }).join();
}

TEST_P(SyscallFaults, RuntimesFibersAndThreadsStartAndStop) {
  sweep({"epoll_create1", "epoll_ctl", "eventfd", "signalfd", "timerfd_create", "pthread_create",
         "mmap"},
        start_and_stop);
}

TEST_P(SyscallFaults, SoTheyDoOnAKernelWithoutGuardMarkers) {
  EXPECT_PASSES_IN_CHILD((imitate_an_old_kernel(), sweep({"mprotect"}, start_and_stop)));
}

TEST_P(SyscallFaults, AFiberAndAThreadTalkOverTcp) {
  sweep({"socket", "setsockopt", "bind", "listen", "connect", "recv", "send", "ppoll"}, [] {
    const auto runtime = make_runtime();
    TcpListener listener = INSIST(TcpListener::bind("127.0.0.1:0"));
    TcpStream client = INSIST(TcpStream::connect(listener.local_address()));
    INSIST(client.set_buffer_sizes({.send = 32 << 10}));
    const Address address = INSIST(client.local_address());
    Fiber<> echo = start(*runtime, [&] {
      // A connect that failed while it waited may have left a connection behind.
      TcpStream server = INSIST(listener.accept());
      while (server.peer_address() != address) server = INSIST(listener.accept());
      send_all(server, receive_all(server));
    });
    send_all(client, payload());
    EXPECT_TRUE(receive_all(client) == payload());
    echo.join();
  });
}

TEST_P(SyscallFaults, FibersConnectAndUsePipesAndOtherSockets) {
  sweep({"pipe2", "preadv2", "pwritev2", "socketpair", "sendmsg", "recvmsg", "poll"}, [] {
    const auto runtime = make_runtime();
    fiberio::Pipe pipe = INSIST(make_pipe());
    const Fiber<> writer = start(*runtime, [&] { send_all(pipe.writer, payload()); });
    start(*runtime, [&] {
      EXPECT_TRUE(receive_all(pipe.reader) == payload());

      auto pair = INSIST(UnixStream::pair());
      const std::array<std::string_view, 2> pieces = {"ab", "c"};
      const Fiber<> sender =
          start(Runtime::current(), [&] { INSIST(pair.first.write_vectored(pieces)); });
      INSIST(select(on_readable(pair.second.fd())));
      EXPECT_EQ(INSIST(read_some(pair.second)), "abc");

      UdpSocket udp = INSIST(UdpSocket::bind("127.0.0.1:0"));
      UdpSocket wildcard = INSIST(UdpSocket::bind(":0"));  // This one uses recvmsg and sendmsg.
      const std::string port = std::to_string(INSIST(wildcard.local_address()).port());
      INSIST(udp.send_to("d", Address::parse("127.0.0.1:" + port).value()));
      std::array<char, 2> buffer = {};
      const Address asker = INSIST(wildcard.receive(buffer)).sender;
      INSIST(wildcard.send_to("e", asker));
      EXPECT_EQ(INSIST(udp.receive(buffer)).size, 1);

      const TcpListener listener = INSIST(TcpListener::bind("127.0.0.1:0"));
      const std::array addresses = {listener.local_address(), listener.local_address()};
      INSIST(TcpStream::connect(addresses[0]));
      INSIST(TcpStream::connect(addresses));
    }).join();
  });
}

TEST_P(SyscallFaults, FilesAreWrittenAndReadBack) {
  static const TemporaryFolder kFolder;
  sweep({"open", "statx", "preadv2", "pthread_create"}, [] {
    start(*make_runtime(), [] {
      File file = INSIST(File::open(kFolder.file("f"), File::Mode::create));
      INSIST(file.write_at(0, payload()));
      INSIST(file.sync());
      EXPECT_TRUE(INSIST(file.read_all()) == payload());
      EXPECT_TRUE(INSIST(read_file(kFolder.file("f"))) == payload());
    }).join();
  });
}

TEST_P(SyscallFaults, AFileIsSentAndCopiedOn) {
  static const TemporaryFolder kFolder;
  ASSERT_OK(File::open(kFolder.file("f"), File::Mode::create)->write_at(0, payload()));
  sweep({"pipe2", "splice"}, [] {
    start(*make_runtime(), [] {
      const File file = INSIST(File::open(kFolder.file("f")));
      auto in = INSIST(UnixStream::pair());
      auto out = INSIST(UnixStream::pair());
      for (const int fd : {in.first.fd(), in.second.fd(), out.first.fd()}) {
        fcntl(fd, F_SETFL, O_NONBLOCK);  // Or they could not be spliced.
      }
      std::uint64_t sent = 0;
      INSIST(send_file(file, in.first, {.offset = sent}, [&](std::size_t size) { sent += size; }));
      INSIST(in.first.shutdown_write());
      INSIST(copy(in.second, out.first));
      INSIST(out.first.shutdown_write());
      EXPECT_TRUE(receive_all(out.second) == payload());
    }).join();
  });
}

// Sends bytes one at a time, each once the last has been heard of.
void expect_watcher_to_hear_each_byte(Runtime& runtime, bool edge_triggered) {
  auto pair = INSIST(UnixStream::pair());
  Semaphore heard(0);
  Watcher watcher;
  const auto on_read = [&] {
    INSIST(read_some(pair.second));
    heard.release();
  };
  const auto on_error = [&](const absl::Status& error) {
    excuse(error);
    INSIST(watcher.enable(Interest::read));
  };
  watcher = INSIST(Watcher::create(
      runtime, pair.second.fd(),
      {.on_read = on_read, .on_error = on_error, .edge_triggered = edge_triggered}));
  INSIST(watcher.enable(Interest::read));
  for (int round = 0; round < 2; ++round) {
    INSIST(pair.first.write("x"));
    INSIST(heard.acquire());
  }
}

TEST_P(SyscallFaults, CallbacksAndSignalsArrive) {
  sweep({"poll", "epoll_ctl"}, [] {
    const auto runtime = make_runtime();
    expect_watcher_to_hear_each_byte(*runtime, false);
    expect_watcher_to_hear_each_byte(*runtime, true);

    auto pair = INSIST(UnixStream::pair());
    insist([&] {
      absl::Status status = absl::UnknownError("the callback was not called");
      const auto tell = [&](absl::Status told) { status = std::move(told); };
      INSIST(add_event(*runtime, pair.second.fd(), Interest::read, tell));
      INSIST(pair.first.write("x"));
      INSIST(runtime->drain());
      return status;
    });

    Signals signals = INSIST(Signals::catch_these({SIGUSR1}));
    Fiber<> waiter = start(*runtime, [&] { EXPECT_EQ(INSIST(signals.wait()), SIGUSR1); });
    start(*runtime, [] { std::raise(SIGUSR1); }).join();
    waiter.join();
  });
}

TEST_P(SyscallFaults, AForeignLoopIsAlwaysToldOfWork) {
  sweep({"socketpair"}, [] {
    const auto runtime = make_runtime(1, true);
    auto pair = INSIST(UnixStream::pair());
    const Fiber<> writer = start(*runtime, [&] {
      INSIST(this_fiber::sleep_for(100us));
      send_all(pair.first, "abc");
    });
    bool done = false;
    const Fiber<> reader = start(*runtime, [&] {
      EXPECT_EQ(receive_all(pair.second), "abc");
      done = true;
    });
    for (; !done; runtime->poll_once()) {
      fd_set readable = {};
      FD_SET(runtime->poll_fd(), &readable);
      timeval hang = {.tv_sec = kHang.count(), .tv_usec = 0};
      ASSERT_NE(::select(FD_SETSIZE, &readable, nullptr, nullptr, &hang), 0);
    }
  });
}

TEST_P(SyscallFaults, AnOperationInFlightIsCancelledAndClosed) {
  sweep({"socketpair"}, [] {
    start(*make_runtime(), [] {
      auto pair = INSIST(UnixStream::pair());
      const auto read_until = [&](auto has_ended) {
        return start(Runtime::current(), [&pair, has_ended] {
          insist([&] {
            const absl::Status status = read_some(pair.second).status();
            return has_ended(status) ? absl::OkStatus() : status;
          });
        });
      };
      Fiber<> cancelled = read_until(absl::IsCancelled);
      Fiber<> closed =
          read_until([](const absl::Status& status) { return errno_of(status) == EBADF; });
      INSIST(this_fiber::sleep_for(100us));
      cancelled.cancel();
      cancelled.join();
      pair.second.close();
      closed.join();
      EXPECT_EQ(receive_all(pair.first), "");
    }).join();
  });
}

}  // namespace
}  // namespace fiberio::test
