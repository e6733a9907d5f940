#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <numeric>
#include <set>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#include <absl/functional/function_ref.h>
#include <absl/strings/str_cat.h>

#include "hosts.h"
#include "support/heap.h"

namespace fiberio::test {
namespace {

TEST(Hosts, AreFoundByNameAsPeopleTypeIt) {
  for_seeds(10, [] {
    EXPECT_EQ(add_echo_server(" Db-1 ").name(), "Db-1");
    for (const char* address : {"db-1:7000", "DB-1.:7000", "10.0.0.2:7000"}) {
      TcpStream stream = TcpStream::connect(address).value();
      EXPECT_EQ(stream.peer_address().to_string(), "10.0.0.2:7000");
      EXPECT_OK(echo_through(stream, "hello"));
    }
    EXPECT_ERRNO(TcpStream::connect("db-1:7001"), ECONNREFUSED);
    EXPECT_ERRNO(TcpStream::connect("10.0.0.3:7000"), ENETUNREACH);
    EXPECT_CODE(TcpStream::connect("db-2:7000"), kNotFound);
  });
}

TEST(Hosts, HavePortsAndALoopbackOfTheirOwn) {
  for_seeds(10, [] {
    add_echo_server("db");
    EXPECT_ERRNO(TcpStream::connect("localhost:7000"), ECONNREFUSED);
    EXPECT_ERRNO(TcpListener::bind("db:7001"), EADDRNOTAVAIL);
    TcpListener own = TcpListener::bind("127.0.0.1:7000").value();
    EXPECT_ERRNO(TcpListener::bind(":7000"), EADDRINUSE);
    EXPECT_ERRNO(TcpListener::bind("[::]:7000"), EADDRINUSE);
    EXPECT_OK(UdpSocket::bind(":7000"));
    const TcpStream client = TcpStream::connect("localhost:7000").value();
    EXPECT_ERRNO(TcpListener::bind(client.local_address().value()), EADDRINUSE);
    add_host("other", [] {
      EXPECT_ERRNO(TcpStream::connect("test-body:7000"), ECONNREFUSED);
      return absl::OkStatus();
    });
    let_time_pass();
    own.close();
    EXPECT_OK(TcpListener::bind(":7000"));
  });
}

TEST(Hosts, KeepWhatTheirFibersStart) {
  for_seeds(20, [] {
    const auto seen = std::make_shared<std::multiset<std::string>>();
    const auto note = [seen] { seen->insert(testing::this_host().name()); };
    for (const char* name : {"a", "b"}) {
      add_host(name, [note] {
        spawn(note).detach();
        EXPECT_OK(with_scope([&](Scope& scope) { scope.spawn(note); }));
        offload(note);
        call_after(Runtime::current(), 1ms, note).detach();
        return post(Runtime::current(), 0, note);
      });
    }
    call_after(Runtime::current(), 1ms, note).detach();
    let_time_pass();
    EXPECT_EQ(seen->count("a"), 5U);
    EXPECT_EQ(seen->count("b"), 5U);
    EXPECT_EQ(seen->count("test-body"), 1U);
  });
}

TEST(Hosts, MisuseIsRefusedWithTheCause) {
  for_seeds(1, [] {
    Host& db = add_host("db", sleep_for_ever);
    const auto refusal = [](auto call) { return what_is_thrown<std::invalid_argument>(call); };
    EXPECT_MENTIONS(refusal([] { add_host("DB", sleep_for_ever); }),
                    "\"DB\": there is a host of that name");
    EXPECT_MENTIONS(refusal([] { add_host("localhost", sleep_for_ever); }), "each host itself");
    for (const char* name : {"", "db:1", "10.0.0.9", "two words"}) {
      EXPECT_MENTIONS(refusal([&] { add_host(name, sleep_for_ever); }), "no host name");
    }
    EXPECT_MENTIONS(refusal([] { add_host("idle", nullptr); }), "main is empty");
    EXPECT_MENTIONS(refusal([] { testing::this_host().crash(); }), "the body's own host");
    EXPECT_MENTIONS(refusal([&] { testing::partition(db, db); }), "from itself");
  });
  EXPECT_DEATH(add_host("db", sleep_for_ever), "add_host is called outside a simulation");
  EXPECT_DEATH(testing::this_host(), "this_host is called outside a simulation");
  EXPECT_MENTIONS(testing::simulate(1, {.network = {.loss_chance = 2}}, sleep_for_ever),
                  "network.loss_chance is 2");
}

TEST(Hosts, AMainThatFailsFailsTheRun) {
  const absl::Status status = testing::simulate(1, [] {
    add_host("db", [] { return TcpStream::connect("localhost:1").status(); });
    return sleep_for_ever();
  });
  EXPECT_ERRNO(status, ECONNREFUSED);
  EXPECT_MENTIONS(status, "host \"db\": connect to 127.0.0.1:1");
}

TEST(Hosts, TouchNoRealDescriptor) {
  for_seeds(1, [] {
    const std::set<int> before = open_descriptors();
    add_echo_server("db");
    TcpStream stream = TcpStream::connect("db:7000").value();
    const File file = File::open("/proc/cannot/be/made", File::Mode::create).value();
    EXPECT_OK(file.write_at(0, noise(100'000)));
    EXPECT_EQ(send_file(file, stream).value(), 100'000U);
    EXPECT_TRUE(read_exactly(stream, 100'000).value() == noise(100'000));
    EXPECT_EQ(open_descriptors(), before);
    EXPECT_EQ(::shutdown(stream.fd(), SHUT_RDWR), -1);
  });
}

TEST(Hosts, ASocketThatOutlivesItsRunIsClosed) {
  std::optional<TcpListener> kept;
  for_seeds(3, [&] {
    TcpListener listener = TcpListener::bind(":7000").value();
    if (kept) {
      EXPECT_ERRNO(kept->accept(), EBADF);
    }
    kept = std::move(listener);
  });
  EXPECT_EQ(kept->fd(), -1);
}

TEST(SimulatedTcp, SplitsAndDelaysAsTheSeedSaysAndKeepsOrder) {
  std::set<std::size_t> first_sizes;
  std::set<TimePoint> end_times;
  for_seeds(scaled(300), [&] {
    add_server("db", [](TcpStream& client) { return client.write_all("0123456789"); });
    TcpStream stream = TcpStream::connect("db:7000").value();
    const std::string first = read_some(stream).value();
    EXPECT_EQ(first + read_to_end(stream), "0123456789");
    first_sizes.insert(first.size());
    end_times.insert(now());
  });
  EXPECT_GT(first_sizes.size(), 3U);
  EXPECT_GT(end_times.size(), 10U);
}

TEST(SimulatedTcp, AnEndThatComesBeforeTheAcceptIsSeen) {
  for_seeds(5, [] {
    TcpListener listener = TcpListener::bind(":7000").value();
    EXPECT_OK(TcpStream::connect("localhost:7000")->write_all("early"));
    let_time_pass(1min);
    TcpStream stream = listener.accept().value();
    EXPECT_EQ(read_to_end(stream), "early");
  });
}

TEST(SimulatedTcp, CallbacksRunOnTheirHostUntilItCrashes) {
  for_seeds(20, [] {
    std::string heard;
    Host& db = add_server("db", [&](TcpStream& client) {
      const auto note = [&](const std::string& text) {
        heard += testing::this_host().name() == "db" ? text : "?";
      };
      const auto on_read = [&] {
        std::array<char, 2> bytes = {};
        note({bytes.data(), client.try_read(bytes).value()});
      };
      EXPECT_OK(add_event(Runtime::current(), client.fd(), Interest::write,
                          [&](const absl::Status&) { note("<"); }));
      let_time_pass(1ms);
      Watcher watcher =
          Watcher::create(Runtime::current(), client.fd(), {.on_read = on_read}).value();
      EXPECT_OK(watcher.enable(Interest::read));
      return sleep_for_ever();
    });
    TcpStream stream = TcpStream::connect("db:7000").value();
    EXPECT_OK(stream.write_all("several bytes"));
    let_time_pass();
    db.crash();
    let_time_pass();
    EXPECT_EQ(heard, "<several bytes");
  });
}

TEST(SimulatedTcp, AWriterWaitsForAReaderThatDoesNotRead) {
  const std::string message = noise(1'000'000);
  for_seeds(5, [&] {
    const auto go = std::make_shared<Event>();
    add_server("db", [go, &message](TcpStream& client) {
      EXPECT_OK(go->wait());
      EXPECT_TRUE(read_to_end(client) == message);
      return client.write_all("done");
    });
    TcpStream stream = TcpStream::connect("db:7000").value();
    std::size_t written = 0;
    for (const Timeout timeout(1h); written < message.size();) {
      const absl::StatusOr<std::size_t> size =
          stream.write(std::string_view(message).substr(written));
      if (!size.ok()) break;
      written += *size;
    }
    EXPECT_LE(written, 256U * 1024);
    go->set();
    EXPECT_OK(stream.write_all(std::string_view(message).substr(written)));
    EXPECT_OK(stream.shutdown_write());
    EXPECT_EQ(read_to_end(stream), "done");
  });
}

// The numbers from 0 to 99, as they arrive after being sent one after another.
std::vector<int> pass_datagrams(const std::string& from_host) {
  UdpSocket socket = UdpSocket::bind(":53").value();
  const auto send = [] {
    UdpSocket sender = UdpSocket::bind(":0").value();
    for (char i = 0; i < 100; ++i)
      EXPECT_OK(sender.send_to({&i, 1}, resolve("test-body:53")->front()));
    return absl::OkStatus();
  };
  from_host.empty() ? send().IgnoreError() : static_cast<void>(add_host(from_host, send));
  std::vector<int> numbers;
  const Timeout timeout(1s);
  for (std::array<char, 1> byte = {}; socket.receive(byte).ok();) numbers.push_back(byte[0]);
  return numbers;
}

TEST(SimulatedUdp, LosesDuplicatesAndReordersBetweenHostsAlone) {
  std::vector<int> all(100);
  std::iota(all.begin(), all.end(), 0);
  int losses = 0;
  int duplicates = 0;
  for_seeds(10, [&] {
    EXPECT_EQ(pass_datagrams(""), all);
    const std::vector<int> numbers = pass_datagrams("far");
    EXPECT_FALSE(std::ranges::is_sorted(numbers));
    const std::set distinct(numbers.begin(), numbers.end());
    losses += 100 - static_cast<int>(distinct.size());
    duplicates += static_cast<int>(numbers.size() - distinct.size());
  });
  EXPECT_NEAR(losses, 50, 30);
  EXPECT_NEAR(duplicates, 50, 30);
  for_seeds(3, {.network = {.longest_delay = 0s, .loss_chance = 0, .duplicate_chance = 0}},
            [&] { EXPECT_EQ(pass_datagrams("far"), all); });
}

TEST(Partition, IsSilenceUntilItHealsAndLosesNoTcpByte) {
  for_seeds(20, [] {
    Host& db = add_echo_server("db");
    add_echo_server("other");
    TcpStream stream = TcpStream::connect("db:7000").value();
    testing::partition(testing::this_host(), db);
    EXPECT_OK(stream.write_all("held"));
    Fiber<absl::StatusOr<TcpStream>> connecting =
        spawn([] { return TcpStream::connect("db:7000"); });
    {
      const Timeout timeout(24h);
      EXPECT_TIMED_OUT(read_some(stream));
    }
    {
      const Timeout timeout(24h);
      EXPECT_TIMED_OUT(TcpStream::connect("db:7001"));
    }
    EXPECT_OK(TcpStream::connect("other:7000"));
    testing::heal(db, testing::this_host());
    EXPECT_EQ(read_exactly(stream, 4).value(), "held");
    EXPECT_OK(connecting.join());
  });
}

TEST(Partition, LosesDatagrams) {
  for_seeds(10, {.network = {.loss_chance = 0, .duplicate_chance = 0}}, [] {
    UdpSocket socket = UdpSocket::bind(":53").value();
    Host& far = add_host("far", [] {
      UdpSocket sender = UdpSocket::bind(":0").value();
      for (const char* text : {"a", "b"}) {
        let_time_pass(2s);
        EXPECT_OK(sender.send_to(text, resolve("test-body:53")->front()));
      }
      return absl::OkStatus();
    });
    testing::partition(far, testing::this_host());
    let_time_pass(3s);
    testing::heal(far, testing::this_host());
    std::array<char, 1> byte = {};
    EXPECT_OK(socket.receive(byte));
    EXPECT_EQ(byte[0], 'b');
  });
}

TEST(Partition, IsNoticedByAKeepalive) {
  for_seeds(5, [] {
    Host& db = add_echo_server("db");
    TcpStream stream = TcpStream::connect("db:7000").value();
    EXPECT_OK(stream.set_keepalive(Keepalive{.idle = 10s, .interval = 2s, .probes = 3}));
    let_time_pass(1h);
    testing::partition(db, testing::this_host());
    let_time_pass(3s);
    testing::heal(db, testing::this_host());
    let_time_pass(1h);
    EXPECT_OK(echo_through(stream, "still here"));
    const TimePoint last_heard = now();
    testing::partition(db, testing::this_host());
    EXPECT_ERRNO(read_some(stream), ETIMEDOUT);
    EXPECT_EQ(now() - last_heard, 16s);
  });
}

TEST(Partition, AWriterThatWaitsForRoomIsResetIfTheReaderGaveUpMeanwhile) {
  for_seeds(5, [] {
    Host& db = add_server("db", [](TcpStream& client) {
      EXPECT_OK(client.set_keepalive(Keepalive{.idle = 10s, .interval = 2s, .probes = 3}));
      return sleep_for_ever();
    });
    TcpStream stream = TcpStream::connect("db:7000").value();
    Fiber<absl::Status> writer =
        spawn([&] { return stream.write_all(std::string(1'000'000, 'x')); });
    let_time_pass();
    testing::partition(db, testing::this_host());
    let_time_pass(1h);
    testing::heal(db, testing::this_host());
    const TimePoint healed = now();
    EXPECT_ERRNO(writer.join(), ECONNRESET);
    EXPECT_LT(now() - healed, 1s);
  });
}

// Returns how much of the heap each call keeps.
std::int64_t bytes_kept_by(absl::FunctionRef<void()> call) {
  constexpr int kCalls = 300;
  for (int warm_up = 0; warm_up < kCalls; ++warm_up) call();
  const std::int64_t before = live_heap_bytes();
  for (int i = 0; i < kCalls; ++i) call();
  return (live_heap_bytes() - before) / kCalls;
}

TEST(Hosts, AKeepaliveDoesNotKeepAClosedConnection) {
  for_seeds(1, [] {
    add_echo_server("db");
    const auto use_for = [message = std::string(20'000, 'x')](Duration time) {
      TcpStream stream = TcpStream::connect("db:7000").value();
      EXPECT_OK(stream.set_keepalive(Keepalive{.idle = 1h}));
      EXPECT_OK(echo_through(stream, message));
      let_time_pass(time);
    };
    EXPECT_LT(bytes_kept_by([&] { use_for(0s); }), 2'000);  // Its probe is yet to come.
    EXPECT_LT(bytes_kept_by([&] { use_for(2h); }), 200);
  });
}

TEST(Partition, DoesNotKeepConnectsThatHaveGivenUp) {
  for_seeds(1, [] {
    testing::partition(add_echo_server("db"), testing::this_host());
    const auto try_to_connect = [] {
      const Timeout timeout(1s);
      EXPECT_CODE(TcpStream::connect("db:7000"), kDeadlineExceeded);
    };
    EXPECT_LT(bytes_kept_by(try_to_connect), 200);
  });
}

TEST(Hosts, ADeadlockAcrossThemIsReportedEvenWithAKeepalive) {
  const absl::Status status = testing::simulate(1, [] {
    add_echo_server("db");
    TcpStream stream = TcpStream::connect("db:7000").value();
    EXPECT_OK(stream.set_keepalive(Keepalive{}));
    return read_some(stream).status();
  });
  EXPECT_CODE(status, kAborted);
  EXPECT_MENTIONS(status, "\"main\" on test-body: wait to read");
  EXPECT_MENTIONS(status, "\"connection\" on db: wait to read");
}

}  // namespace
}  // namespace fiberio::test
