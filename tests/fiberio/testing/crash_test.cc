#include <array>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <stdexcept>
#include <string>

#include <absl/cleanup/cleanup.h>

#include "hosts.h"

namespace fiberio::test {
namespace {

TEST(Crash, PeersSeeAResetOrSilenceAndNeverAnEnd) {
  std::set<std::string> seen;
  for_seeds(30, [&] {
    Host& db = add_echo_server("db");
    TcpStream stream = TcpStream::connect("db:7000").value();
    EXPECT_OK(echo_through(stream, "up"));
    const TimePoint before = now();
    db.crash();
    EXPECT_EQ(now(), before);
    EXPECT_FALSE(db.is_up());
    const Timeout timeout(1h);
    const absl::Status read = read_some(stream).status();
    if (absl::IsDeadlineExceeded(read)) return static_cast<void>(seen.insert("silence"));
    seen.insert("reset");
    EXPECT_ERRNO(read, ECONNRESET);
    EXPECT_ERRNO(TcpStream::connect("db:7000"), ECONNREFUSED);
  });
  EXPECT_EQ(seen.size(), 2U);
}

TEST(Crash, AfterARestartTheOldConnectionsAreResetAndThePortServesAgain) {
  for_seeds(30, [] {
    Host& db = add_echo_server("db");
    TcpStream writing = TcpStream::connect("db:7000").value();
    TcpStream probing = TcpStream::connect("db:7000").value();
    EXPECT_OK(probing.set_keepalive(Keepalive{}));
    db.restart();
    EXPECT_TRUE(db.is_up());
    EXPECT_ERRNO(echo_through(writing, "anybody?"), ECONNRESET);
    EXPECT_ERRNO(read_some(probing), ECONNRESET);
    TcpStream fresh = TcpStream::connect("db:7000").value();
    EXPECT_OK(echo_through(fresh, "again"));
  });
}

TEST(Crash, BytesThatWereWrittenArriveInPartOrWholeAndInOrder) {
  std::set<std::size_t> sizes;
  for_seeds(60, [&] {
    add_server("db", [](TcpStream& client) {
      EXPECT_OK(client.write_all("0123456789"));
      testing::this_host().crash();
      ADD_FAILURE() << "it went on after its own crash";
      return absl::OkStatus();
    });
    TcpStream stream = TcpStream::connect("db:7000").value();
    const Timeout timeout(1h);
    std::string all;
    for (absl::StatusOr<std::string> part; (part = read_some(stream)).ok(); all += *part)
      ASSERT_NE(*part, "");
    EXPECT_TRUE(std::string_view("0123456789").starts_with(all));
    sizes.insert(all.size());
  });
  EXPECT_TRUE(sizes.contains(0) && sizes.contains(10) && sizes.size() > 2);
}

TEST(Crash, NothingThatItsFibersDoWhileTheyUnwindShowsOutside) {
  for_seeds(30, [] {
    TcpListener listener = TcpListener::bind(":7000").value();
    UdpSocket datagrams = UdpSocket::bind(":53").value();
    int lives = 0;
    int unwound = 0;
    Host& db = add_host("db", [&] {
      if (++lives == 2) {
        EXPECT_EQ(read_file("log").value(), "before");
        EXPECT_ERRNO(read_file("late"), ENOENT);
        return absl::OkStatus();
      }
      const File log = File::open("log", File::Mode::create).value();
      EXPECT_OK(log.write_at(0, "before"));
      EXPECT_OK(log.sync());
      TcpStream stream = TcpStream::connect("test-body:7000").value();
      UdpSocket socket = UdpSocket::bind(":0").value();
      const Address far = resolve("test-body:53")->front();
      EXPECT_CANCELLED(sleep_for_ever());
      const Shield shield;
      EXPECT_FALSE(stream.write_all("after").ok());
      EXPECT_FALSE(stream.shutdown_write().ok());
      EXPECT_FALSE(socket.send_to("after", far).ok());
      EXPECT_FALSE(TcpStream::connect("test-body:7000").ok());
      EXPECT_FALSE(log.write_at(0, "after").ok());
      EXPECT_FALSE(log.sync().ok());
      EXPECT_FALSE(File::open("late", File::Mode::create).ok());
      ++unwound;
      return absl::InternalError("this does not count");
    });
    TcpStream stream = listener.accept().value();
    let_time_pass();
    db.restart();
    EXPECT_EQ(unwound, 1);
    let_time_pass();
    EXPECT_EQ(lives, 2);
    std::array<char, 8> buffer = {};
    EXPECT_FALSE(stream.try_read(buffer).ok());
    const Timeout timeout(1h);
    EXPECT_EQ(select(on_readable(listener.fd()), on_readable(datagrams.fd())).status().code(),
              absl::StatusCode::kDeadlineExceeded);
  });
}

TEST(Crash, ASocketOrFileThatItsHostHasPassedOnIsDeadToo) {
  for_seeds(3, [] {
    std::optional<File> file;
    std::optional<TcpListener> listener;
    Host& db = add_host("db", [&] {
      file = File::open("log", File::Mode::create).value();
      listener = TcpListener::bind(":7000").value();
      return absl::OkStatus();
    });
    let_time_pass();
    auto accepting = spawn([&] { return listener->accept(); });
    let_time_pass();
    db.crash();
    EXPECT_CANCELLED(accepting.join());
    EXPECT_ERRNO(file->write_at(0, "late"), EIO);
  });
}

TEST(Crash, EndsFibersThatIgnoreCancellationInNoTime) {
  for_seeds(3, [] {
    int alive = 0;
    Mutex held_by_the_body;
    const std::lock_guard hold(held_by_the_body);
    const auto start = [&](auto loop) {
      spawn([&alive, loop] {
        ++alive;
        const absl::Cleanup leave = [&] { --alive; };
        loop();
      }).detach();
    };
    Host& db = add_host("db", [&] {
      start([] {
        for (;;) this_fiber::sleep_for(1s).IgnoreError();
      });
      start([] {
        for (const Shield shield;;) this_fiber::sleep_for(1s).IgnoreError();
      });
      start([] {
        const Shield shield;
        with_scope([](Scope& scope) { scope.spawn(sleep_for_ever); }).IgnoreError();
      });
      start([] {
        sleep_for_ever().IgnoreError();
        for (;;) spawn([] {}).join();
      });
      start([] {
        sleep_for_ever().IgnoreError();
        for (;;) offload([] {});
      });
      start([] {
        for (;;)
          what_is_thrown<std::exception>(
              [] { throw std::runtime_error(sleep_for_ever().ToString()); });
      });
      start([&] { const std::lock_guard lock(held_by_the_body); });
      start([&] {
        sleep_for_ever().IgnoreError();
        start([] { sleep_for_ever().IgnoreError(); });
        throw std::runtime_error("nobody hears this");
      });
      return absl::OkStatus();
    });
    let_time_pass(10s);
    EXPECT_EQ(alive, 8);
    const TimePoint before = now();
    db.crash();
    EXPECT_EQ(alive, 0);
    EXPECT_EQ(now(), before);
  });
}

TEST(Crash, DestroysWhatItsTimersAndFibersHoldOnThatHost) {
  for_seeds(10, [] {
    std::multiset<std::string> hosts;
    const auto witness = [&] {
      return std::shared_ptr<void>(nullptr, [&](void* /*null*/) {
        hosts.insert(testing::this_host().name());
        EXPECT_FALSE(File::open("goodbye", File::Mode::create).ok());
      });
    };
    InheritedLocal<std::shared_ptr<void>> local;
    Host& db = add_host("db", [&] {
      call_every(Runtime::current(), 1h, [held = witness()] {}).detach();
      call_after(Runtime::current(), 1h, [held = witness()] {}).detach();
      spawn([&] {
        sleep_for_ever().IgnoreError();
        return witness();
      }).detach();
      local.set(witness());
      return sleep_for_ever();
    });
    let_time_pass();
    db.crash();
    EXPECT_EQ(hosts, (std::multiset<std::string>{"db", "db", "db", "db"}));
  });
}

TEST(Crash, SparesAShieldedWaitThatAnotherOfItsFibersWillEnd) {
  for (const bool has_spinner : {false, true}) {
    for_seeds(has_spinner ? 3 : 30, [&] {
      Host& db = add_host("db", [] {
        const File log = File::open("log", File::Mode::create).value();
        Event synced;
        const Fiber<> writer = spawn([&] {
          while (log.sync().ok()) continue;
          for (int i = 0; i < 3; ++i) this_fiber::yield();
          synced.set();
        });
        spawn([&] {
          const Shield shield;
          EXPECT_OK(synced.wait());
        }).join();
        return absl::OkStatus();
      });
      const Fiber<> spinner = spawn([&] {
        while (has_spinner && this_fiber::check().ok()) this_fiber::yield();
      });
      let_time_pass(30ms);
      const TimePoint before = now();
      db.crash();
      EXPECT_EQ(now(), before);
    });
  }
}

TEST(Crash, StopsItsTimersAndNobodyElses) {
  for_seeds(10, [] {
    std::array<int, 2> ticks = {};
    const auto ticking = [](int& count) {
      return [&count] {
        static const auto kOwner = std::make_shared<int>();
        call_every(Runtime::current(), 1s, kOwner, [&count] { ++count; }).detach();
        return absl::OkStatus();
      };
    };
    Host& one = add_host("one", ticking(ticks[0]));
    Host& other = add_host("other", ticking(ticks[1]));
    let_time_pass(2500ms);
    one.crash();
    let_time_pass(3s);
    other.crash();
    let_time_pass(1000h);  // Timers that went on firing would use up the steps.
    EXPECT_EQ(ticks, (std::array{2, 5}));
  });
}

TEST(Crash, TwoLivesOfAHostNeverOverlap) {
  for_seeds(50, [] {
    int lives = 0;
    int running = 0;
    Host& db = add_host("db", [&] {
      EXPECT_EQ(++running, 1);
      const absl::Cleanup leave = [&] {
        for (int i = 0; i < 5; ++i) this_fiber::yield();
        --running;
      };
      if (++lives < 4) testing::this_host().restart();
      return sleep_for_ever();
    });
    Fiber<> rival = spawn([&] { db.restart(); });
    db.restart();
    rival.join();
    let_time_pass();
    EXPECT_GE(lives, 4);
    EXPECT_EQ(running, 1);
    db.crash();
  });
}

TEST(Crash, AWriterThatWaitsForRoomIsResetByTheRestart) {
  for_seeds(10, [] {
    Host& db = add_server("db", [](TcpStream& /*client*/) { return sleep_for_ever(); });
    TcpStream stream = TcpStream::connect("db:7000").value();
    auto writer = spawn([&] { return stream.write_all(std::string(1'000'000, 'x')); });
    let_time_pass();
    db.restart();
    EXPECT_ERRNO(writer.join(), ECONNRESET);
  });
}

TEST(Crash, AWriterIsResetByTheRestartThoughTheCrashSwallowedAnEarlierReset) {
  for_seeds(100, [] {
    Host& db = add_server("db", [](TcpStream&) { return absl::OkStatus(); });
    TcpStream stream = TcpStream::connect("db:7000").value();
    let_time_pass();
    EXPECT_OK(stream.write_all("to a closed socket"));
    let_time_pass(testing::random_below(2'000) * 1us);
    db.restart();
    EXPECT_ERRNO(stream.write_all(std::string(1'000'000, 'x')), EPIPE);
  });
}

TEST(Crash, AmidOffloadedCallsWaitsForNoneOfThem) {
  for_seeds(100, [] {
    Host& db = add_host("db", [] {
      BlockingPool pool(1);
      const File file = File::open("log", File::Mode::create).value();
      return with_scope([&](Scope& scope) {
        for (int i = 0; i < 4; ++i) {
          scope.spawn([&] {
            while (file.write_at(0, "x").ok() && pool.run([] {}).ok()) offload([] {});
          });
        }
      });
    });
    let_time_pass(testing::random_below(20'000) * 1us);
    const TimePoint before = now();
    db.crash();
    EXPECT_EQ(now(), before);
  });
}

TEST(Crash, ACallbackMayThrowBecauseOfIt) {
  for_seeds(10, [] {
    Host& db = add_host("db", [] {
      const Timer timer = call_after(Runtime::current(), 0s,
                                     [] { throw std::runtime_error(sleep_for_ever().ToString()); });
      return sleep_for_ever();
    });
    let_time_pass();
    db.crash();
    EXPECT_FALSE(db.is_up());
  });
}

TEST(Crash, ItsFibersNoLongerControlAnyHost) {
  for_seeds(20, [] {
    Host& other = add_echo_server("other");
    Host& db = add_host("db", [&other, &body = testing::this_host()] {
      const absl::Cleanup last_acts = [&] {
        testing::this_host().crash();
        other.crash();
        testing::partition(other, body);
      };
      return sleep_for_ever();
    });
    let_time_pass();
    db.restart();
    EXPECT_OK(TcpStream::connect("other:7000"));
    EXPECT_TRUE(db.is_up());
  });
}

TEST(Crash, AFiberThatStartsAfterItIsCancelled) {
  for_seeds(5, [] {
    absl::Status seen;
    Host& db = add_host("db", [&] {
      UdpSocket socket = UdpSocket::bind(":53").value();
      sleep_for_ever().IgnoreError();
      std::array<char, 1> byte = {};
      spawn([&] { seen = socket.receive(byte).status(); }).join();
      for (const Shield shield;;) socket.receive(byte).IgnoreError();
      return absl::OkStatus();
    });
    let_time_pass();
    db.crash();
    EXPECT_CANCELLED(seen);
  });
}

TEST(Crash, OfBothEndsWithBytesUnderWayLetsTheRunEnd) {
  for_seeds(30, [] {
    const auto go = std::make_shared<Event>();
    const auto written = std::make_shared<Barrier>(3);
    const auto chatter = [go, written](TcpStream& stream) {
      EXPECT_OK(stream.set_keepalive(Keepalive{.idle = 1s}));
      EXPECT_OK(go->wait());
      EXPECT_OK(stream.write_all("last words"));
      written->arrive_and_wait().IgnoreError();
      return sleep_for_ever();
    };
    add_server("db", chatter);
    add_host("client", [chatter] {
      TcpStream stream = TcpStream::connect("db:7000").value();
      return chatter(stream);
    });
    let_time_pass(10s);
    go->set();
    EXPECT_OK(written->arrive_and_wait());
    spawn([] {
      const Shield shield;
      let_time_pass();
    }).detach();
  });
}

TEST(Crash, AtAnyMomentLeavesARunThatEndsCleanly) {
  for_seeds(scaled(300), [] {
    Host& db = add_server("db", [](TcpStream& client) {
      const File log = File::open("log", File::Mode::create).value();
      WriteQueue queue(client);
      for (;;) {
        const std::string part = read_some(client).value();
        log.write_at(0, part).IgnoreError();
        if (absl::Status status = queue.write(part); !status.ok() || part.empty()) return status;
      }
    });
    Host& client = add_host("client", [] {
      for (;;) {
        const Timeout timeout(20ms);
        if (auto stream = TcpStream::connect("db:7000"); stream.ok())
          echo_through(*stream, "some words").IgnoreError();
      }
      return absl::OkStatus();
    });
    for (int i = 0; i < 4; ++i) {
      let_time_pass(testing::random_below(5000) * 1us);
      (testing::random_below(2) == 0 ? db : client).restart();
    }
  });
}

}  // namespace
}  // namespace fiberio::test
