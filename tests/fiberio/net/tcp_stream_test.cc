#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "support/behaviour.h"
#include "support/both.h"
#include "support/descriptors.h"
#include "support/gate.h"

namespace fiberio::test {
namespace {

class TcpStreamTest : public Behaviour {
 protected:
  // A write_all from the client that has sent some of its bytes and is waiting for room.
  Fiber<absl::Status> start_stalled_write() {
    pair_.shrink_buffers();
    auto writer = runtime().spawn(
        [this] { return client_.write_all(std::string(StreamPair::kMoreThanFits, 'w')); });
    settle();
    return writer;
  }

  // What the server reads, up to `size` bytes or the end, if all that `send` does is one edge.
  template <class Send>
  absl::StatusOr<std::string> read_after_one_edge(std::size_t size, Send send) {
    auto reader = runtime().spawn({.worker = 0}, [&]() -> absl::StatusOr<std::string> {
      std::string all;
      while (all.size() < size) {
        const absl::StatusOr<std::string> part = read_some(server_);
        if (!part.ok()) return part.status();
        if (part->empty()) break;
        all += *part;
      }
      return all;
    });
    settle();
    {
      // In a simulation the seed decides whether the reader runs meanwhile.
      std::vector<std::unique_ptr<StuckWorker>> stuck(is_simulated() ? 0 : workers());
      for (int i = 0; auto& each : stuck) each = std::make_unique<StuckWorker>(runtime(), i++);
      send();
    }
    return reader.join();
  }

  StreamPair pair_ = StreamPair::connect();
  TcpStream& client_ = pair_.client;
  TcpStream& server_ = pair_.server;
};
INSTANTIATE_TEST_SUITE_P(, TcpStreamTest, ::testing::ValuesIn(configs({1, 2, 8})),
                         ::testing::PrintToStringParamName());

std::string_view big_message() {
  static const std::string message = noise(scaled(8'000'000));
  // A simulation sends it again for each seed.
  return std::string_view(message).substr(0, is_simulated() ? StreamPair::kMoreThanFits : SIZE_MAX);
}

void write_until_it_fails(TcpStream& stream) {
  while (stream.write("x").ok()) {
    if (is_simulated()) settle();  // Virtual time stands still while a fiber spins.
  }
}

void send_big_message(TcpStream& stream) {
  EXPECT_OK(stream.write_all(big_message()));
  EXPECT_OK(stream.shutdown_write());
}

TEST_ON_BOTH(TcpStreamTest, BigTransfersCrossInBothDirectionsAtOnceBetweenFibersAndThreads) {
  pair_.shrink_buffers();
  Fiber<> writer = runtime().spawn([&] { send_big_message(client_); });
  Fiber<std::string> reader = runtime().spawn([&] { return read_to_end(client_); });
  const ThreadOrFiber thread([&] { send_big_message(server_); });
  EXPECT_TRUE(read_to_end(server_) == big_message());
  EXPECT_TRUE(reader.join() == big_message());
  writer.join();
}

TEST_ON_BOTH(TcpStreamTest, WriteSendsWhatFitsAndSaysHowMuch) {
  pair_.shrink_buffers();
  const std::string data(StreamPair::kMoreThanFits, 'x');
  const std::size_t sent = runtime().run([&] { return client_.write(data); }).value();
  EXPECT_GT(sent, 0U);
  EXPECT_LT(sent, data.size());
  client_.close();
  EXPECT_EQ(read_to_end(server_).size(), sent);
}

TEST_ON_BOTH_WITHOUT_FAULTS(TcpStreamTest, SpansOfBytesWorkAndOnlyAnEmptyReadIsRefused) {
  runtime().run([&] {
    EXPECT_CODE(server_.read({}), kInvalidArgument);
    EXPECT_OK(client_.write_all(""));
    EXPECT_EQ(client_.write("").value(), 0U);

    const std::array sent = {std::byte{0}, std::byte{255}};
    std::array<std::byte, 2> received = {};
    EXPECT_OK(client_.write_all(sent));
    EXPECT_EQ(server_.read(received).value(), 2U);
    EXPECT_EQ(received, sent);
  });
}

TEST_ON_BOTH(TcpStreamTest, AfterShutdownWriteThePeerSeesTheEndAndReadingGoesOn) {
  runtime().run([&] {
    EXPECT_OK(client_.shutdown_write());
    EXPECT_EQ(read_some(server_).value(), "");
    EXPECT_EQ(read_some(server_).value(), "");
    EXPECT_OK(server_.write_all("reply"));
    EXPECT_EQ(read_exactly(client_, 5).value(), "reply");
  });
}

TEST_ON_BOTH(TcpStreamTest, TheEndIsSeenWhenItSharesAnEdgeWithData) {
  const auto send = [&] {
    EXPECT_OK(client_.write_all("last words"));
    client_.close();
  };
  EXPECT_EQ(read_after_one_edge(SIZE_MAX, send).value(), "last words");
}

TEST_ON_BOTH(TcpStreamTest, AResetIsSeenWhenItSharesAnEdgeWithData) {
  const auto send = [&] {
    EXPECT_OK(client_.write_all("last words"));
    abort_connection(client_);
  };
  EXPECT_ERRNO(read_after_one_edge(SIZE_MAX, send), ECONNRESET);
}

TEST_P(TcpStreamTest, DataBehindAnUrgentByteIsNotStranded) {
  const auto send = [&] {
    EXPECT_OK(client_.write_all("before"));
    EXPECT_EQ(::send(client_.fd(), "!", 1, MSG_OOB), 1);
    EXPECT_OK(client_.write_all("after"));
  };
  EXPECT_EQ(read_after_one_edge(11, send).value(), "beforeafter");
}

TEST_ON_BOTH(TcpStreamTest, AResetWakesTheReaderAndTheWriter) {
  auto reader = runtime().spawn([&] { return read_some(client_); });
  auto writer = start_stalled_write();
  abort_connection(server_);
  EXPECT_ERRNO(reader.join(), ECONNRESET);
  const absl::Status written = writer.join();
  EXPECT_ERRNO(written, errno_of(written) == EPIPE ? EPIPE : ECONNRESET);
  EXPECT_MENTIONS(written, "write");
}

TEST_ON_BOTH(TcpStreamTest, AResetThatAWriteHasTakenFailsEveryReadAfterTheData) {
  EXPECT_OK(client_.write_all("half a li"));
  abort_connection(client_);
  runtime().run([&] {
    write_until_it_fails(server_);
    BufferedReader reader(server_);
    EXPECT_ERRNO(reader.read_line(), ECONNRESET);
    EXPECT_EQ(reader.read_exact(9).value(), "half a li");
    EXPECT_ERRNO(read_some(server_), ECONNRESET);
    std::array<char, 1> byte = {};
    EXPECT_ERRNO(server_.try_read(byte), ECONNRESET);
  });
}

TEST_ON_BOTH_WITHOUT_FAULTS(TcpStreamTest, NoReaderTakesAResetForTheEndWhoeverRacesWithIt) {
  for (int round = 0; round < scaled(100); ++round) {
    StreamPair pair = StreamPair::connect();
    std::vector<Fiber<>> fibers;
    for (int i = 0; i < 3; ++i) {
      fibers.push_back(runtime().spawn({.worker = i % workers()}, [&, i] {
        while (i == 1 && pair.server.write("x").ok()) continue;
        EXPECT_ERRNO(read_some(pair.server), ECONNRESET);
      }));
    }
    EXPECT_OK(read_some(pair.client));
    abort_connection(pair.client);
    join_all(fibers);
  }
}

TEST_ON_BOTH(TcpStreamTest, AnEndThatCameBeforeTheResetIsStillAnEnd) {
  EXPECT_OK(client_.write_all("all"));
  client_.close();
  runtime().run([&] {
    write_until_it_fails(server_);
    EXPECT_EQ(read_to_end(server_), "all");
  });
}

TEST_ON_BOTH(TcpStreamTest, WritingToAPeerThatHasGoneRaisesNoSigpipe) {
  const auto former = std::signal(SIGPIPE, SIG_DFL);
  server_.close();
  runtime().run([&] {
    write_until_it_fails(client_);
    EXPECT_ERRNO(client_.write("x"), EPIPE);
  });
  EXPECT_ERRNO(client_.write_all("x"), EPIPE);
  EXPECT_EQ(std::signal(SIGPIPE, former), SIG_DFL);
}

TEST_ON_BOTH(TcpStreamTest, InterruptedReadsAndWritesTransferNothing) {
  runtime().run([&] {
    EXPECT_OK(client_.write_all("one"));
    EXPECT_OK(wait_readable(server_.fd()));
    {
      const Timeout timeout(0s);
      EXPECT_TIMED_OUT(read_some(server_));
      EXPECT_TIMED_OUT(client_.write("lost"));
      EXPECT_TIMED_OUT(client_.write_all("lost"));
    }
    EXPECT_OK(client_.write_all("two"));
    client_.close();
    EXPECT_EQ(read_to_end(server_), "onetwo");
  });
}

TEST_ON_BOTH(TcpStreamTest, NoByteIsLostWhenReadsRaceWithTimeouts) {
  const std::string_view sent = big_message().substr(0, scaled(1000));
  Fiber<> writer = runtime().spawn([&] {
    for (std::size_t i = 0; i < sent.size(); ++i) {
      EXPECT_OK(this_fiber::sleep_for(i % 5 * 15us));
      EXPECT_OK(client_.write_all(sent.substr(i, 1)));
    }
  });
  std::string received;
  runtime().run([&] {
    for (int attempt = 0; received.size() < sent.size(); ++attempt) {
      const Timeout timeout(attempt % 16 * 15us);
      received += read_some(server_).value_or("");
    }
  });
  writer.join();
  EXPECT_EQ(received, sent);
}

TEST_ON_BOTH(TcpStreamTest, SeveralReadersShareTheBytesAndAllSeeTheEnd) {
  std::vector<Fiber<std::string>> readers(4);
  for (auto& reader : readers) reader = runtime().spawn([&] { return read_to_end(server_); });
  send_big_message(client_);
  std::size_t total = 0;
  for (auto& reader : readers) total += reader.join().size();
  EXPECT_EQ(total, big_message().size());
}

TEST_ON_BOTH(TcpStreamTest, ConcurrentWriteAllCallsDoNotInterleave) {
  constexpr std::size_t kSize = StreamPair::kMoreThanFits;
  pair_.shrink_buffers();
  const auto write = [&](char mark) { EXPECT_OK(client_.write_all(std::string(kSize, mark))); };
  const Fiber<> writers = runtime().spawn([&] {
    std::vector<Fiber<>> fibers;
    for (const char mark : {'a', 'b', 'c'}) fibers.push_back(spawn([&, mark] { write(mark); }));
    join_all(fibers);
  });
  const ThreadOrFiber thread([&] { write('d'); });

  std::string all;
  while (all.size() < 4 * kSize) all += read_some(server_, std::size_t{64} * 1024).value();
  std::set<char> marks;
  for (std::size_t start = 0; start < all.size(); start += kSize) {
    EXPECT_EQ(all.compare(start, kSize, std::string(kSize, all[start])), 0);
    marks.insert(all[start]);
  }
  EXPECT_EQ(marks.size(), 4U);
}

TEST_ON_BOTH(TcpStreamTest, AWriteAndAShutdownWaitForAWriteAllUnderWay) {
  auto writer = start_stalled_write();
  auto latecomer = runtime().spawn([&] { return client_.write("!"); });
  settle();
  auto closer = runtime().spawn([&] { return client_.shutdown_write(); });
  EXPECT_EQ(read_to_end(server_).find('!'), StreamPair::kMoreThanFits);
  EXPECT_OK(writer.join());
  EXPECT_OK(latecomer.join());
  EXPECT_OK(closer.join());
}

TEST_ON_BOTH(TcpStreamTest, AfterATornWriteQueuedAndLaterWritesFailButReadsGoOn) {
  auto writer = start_stalled_write();
  auto queued = runtime().spawn([&] { return client_.write_all("queued"); });
  settle();
  writer.cancel();
  EXPECT_CANCELLED(writer.join());
  EXPECT_CODE(queued.join(), kFailedPrecondition);
  EXPECT_CODE(client_.write("x"), kFailedPrecondition);
  EXPECT_CODE(client_.write_all("x"), kFailedPrecondition);
  EXPECT_OK(server_.write_all("reply"));
  EXPECT_EQ(read_exactly(client_, 5).value(), "reply");
}

TEST_ON_BOTH(TcpStreamTest, AWriterInterruptedBeforeItsTurnTearsNothing) {
  auto writer = start_stalled_write();
  auto queued = runtime().spawn([&] { return client_.write_all("queued"); });
  settle();
  queued.cancel();
  EXPECT_CANCELLED(queued.join());

  auto reader = runtime().spawn([&] { return read_to_end(server_); });
  EXPECT_OK(writer.join());
  EXPECT_OK(client_.write_all("!"));
  client_.close();
  EXPECT_EQ(reader.join().substr(StreamPair::kMoreThanFits), "!");
}

TEST_ON_BOTH(TcpStreamTest, ClosingFailsEveryWaitingAndLaterCall) {
  const auto read = [&] { EXPECT_ERRNO(read_some(client_), EBADF); };
  Fiber<> reader = runtime().spawn(read);
  const ThreadOrFiber thread(read);
  auto writer = start_stalled_write();
  auto queued = runtime().spawn([&] { return client_.write_all("queued"); });
  settle();
  client_.close();
  client_.close();
  reader.join();
  EXPECT_ERRNO(writer.join(), EBADF);
  EXPECT_ERRNO(queued.join(), EBADF);

  read();
  EXPECT_ERRNO(client_.write("x"), EBADF);
  EXPECT_ERRNO(client_.shutdown_write(), EBADF);
  EXPECT_EQ(client_.fd(), -1);
}

TEST_ON_BOTH(TcpStreamTest, DestructionFailsWaitingCalls) {
  pair_.shrink_buffers();
  auto stream = std::make_unique<TcpStream>(std::move(client_));
  TcpStream& doomed = *stream;
  // Sharing a worker orders the start of each call before the destruction.
  auto reader = runtime().spawn({.worker = 0}, [&] { return read_some(doomed); });
  auto writer = runtime().spawn(
      {.worker = 0}, [&] { return doomed.write_all(std::string(StreamPair::kMoreThanFits, 'w')); });
  settle();
  runtime().spawn({.worker = 0}, [&] { stream.reset(); }).join();
  EXPECT_ERRNO(reader.join(), EBADF);
  EXPECT_ERRNO(writer.join(), EBADF);
}

TEST_ON_BOTH(TcpStreamTest, AssignmentClosesTheFormerConnectionAndEmptiesTheSource) {
  StreamPair other = StreamPair::connect();
  client_ = std::move(other.client);
  EXPECT_EQ(runtime().run([&] { return read_to_end(server_); }), "");
  EXPECT_EQ(other.client.fd(), -1);
  EXPECT_ERRNO(other.client.write_all("x"), EBADF);
  EXPECT_ERRNO(read_some(other.client), EBADF);
  EXPECT_OK(client_.write_all("moved"));
  EXPECT_EQ(read_exactly(other.server, 5).value(), "moved");
}

TEST_ON_BOTH(TcpStreamTest, CallsRacingWithCloseNeverReachWhatReusesTheNumber) {
  runtime().run([] {
    for (int round = 0; round < scaled(150); ++round) {
      StreamPair old = StreamPair::connect();
      auto reader = spawn([&] { return read_some(old.client); });
      auto writer = spawn([&] {
        absl::Status status;
        while (status.ok()) status = old.client.write_all("stale");
        return status;
      });
      for (int i = 0; i < round % 4; ++i) this_fiber::yield();
      old.client.close();

      StreamPair fresh = StreamPair::connect();
      for (TcpStream* end : {&fresh.client, &fresh.server}) EXPECT_OK(end->write_all("fresh"));
      EXPECT_ERRNO(reader.join(), EBADF);
      EXPECT_ERRNO(writer.join(), EBADF);
      for (TcpStream* end : {&fresh.client, &fresh.server}) EXPECT_OK(end->shutdown_write());
      for (TcpStream* end : {&fresh.client, &fresh.server}) ASSERT_EQ(read_to_end(*end), "fresh");
    }
  });
}

TEST_P(TcpStreamTest, AStreamPassesFromRuntimeToRuntimeAndOutlivesThem) {
  for (const char* message : {"first", "second"}) {
    auto reader = runtime().spawn([&] { return read_some(server_); });
    settle();
    EXPECT_OK(client_.write_all(message));
    EXPECT_EQ(reader.join().value(), message);
    destroy_runtime();
  }
  EXPECT_OK(client_.write_all("third"));
  EXPECT_EQ(read_some(server_).value(), "third");
}

TEST_P(TcpStreamTest, AReaderDoesNotDependOnAStuckRuntimeThatUsedTheStreamBefore) {
  Runtime other({.workers = 1});
  other.run([&] {
    const Timeout timeout(1ms);
    EXPECT_TIMED_OUT(read_some(server_));
  });
  const StuckWorker stuck(other, 0);
  auto reader = runtime().spawn([&] { return read_some(server_); });
  settle();
  EXPECT_OK(client_.write_all("x"));
  EXPECT_EQ(reader.join().value(), "x");
}

}  // namespace
}  // namespace fiberio::test
