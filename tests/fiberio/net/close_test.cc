// An orderly close delivers what was written, or says that it did not.

#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <string>
#include <string_view>

#include "support/behaviour.h"
#include "support/both.h"
#include "support/descriptors.h"
#include "support/gate.h"

namespace fiberio::test {
namespace {

// Writes until the kernel takes no more, so that most of it is still on this side.
std::string write_what_fits(TcpStream& stream) {
  static const std::string kBytes = noise(StreamPair::kMoreThanFits);
  std::size_t sent = stream.write(kBytes).value();
  // A simulated write returns before its bytes leave, which then makes room for more.
  if (is_simulated()) sent += stream.write(std::string_view(kBytes).substr(sent)).value();
  return kBytes.substr(0, sent);
}

// The peer's side: it answers each piece, and gives up if it cannot, as servers do.
absl::StatusOr<std::string> read_and_answer(TcpStream& stream) {
  for (std::string all;;) {
    const absl::StatusOr<std::string> piece = read_some(stream);
    if (!piece.ok()) return piece.status();
    if (piece->empty()) return all;
    all += *piece;
    if (absl::Status answered = stream.write_all("+OK"); !answered.ok()) return answered;
  }
}

class CloseTest : public OnEachBackend {
 protected:
  CloseTest() { pair_.shrink_buffers(); }

  void leave_input_unread() {
    EXPECT_OK(peer_.write_all("unread"));
    EXPECT_OK(wait_readable(stream_.fd()));
  }

  TestRuntime test_runtime_{1};
  Runtime& runtime_ = test_runtime_.get();
  StreamPair pair_ = StreamPair::connect();
  TcpStream& stream_ = pair_.client;
  TcpStream& peer_ = pair_.server;
};
FIBERIO_ON_EACH_BACKEND(CloseTest);

TEST_ON_BOTH(CloseTest, UnreadInputCostsNothingAndAFiberDoesNotWait) {
  leave_input_unread();
  runtime_.run([&] {
    const std::string sent = write_what_fits(stream_);
    bool has_switched = false;
    const Fiber<> other = spawn([&] { has_switched = true; });
    stream_.close();
    EXPECT_FALSE(has_switched && !is_simulated());  // A simulation may switch at any call.
    EXPECT_TRUE(read_to_end(peer_) == sent);
  });
}

TEST_ON_BOTH(CloseTest, DestructionAssignmentAndAHalfCloseFirstDeliverToo) {
  for (const auto end : {+[](TcpStream& stream) { TcpStream(std::move(stream)); },
                         +[](TcpStream& stream) { stream = StreamPair::connect().client; },
                         +[](TcpStream& stream) {
                           EXPECT_OK(stream.shutdown_write());
                           stream.close();
                         }}) {
    pair_ = StreamPair::connect();
    pair_.shrink_buffers();
    const std::string sent = write_what_fits(stream_);
    runtime_.run([&] { end(stream_); });
    EXPECT_TRUE(read_and_answer(peer_).value_or("") == sent);
  }
}

TEST_ON_BOTH(CloseTest, APeerThatHasHalfClosedGetsEverythingThoughItsInputLiesUnread) {
  leave_input_unread();
  EXPECT_OK(peer_.shutdown_write());
  const std::string sent = write_what_fits(stream_);
  stream_.close();
  EXPECT_TRUE(read_to_end(peer_) == sent);
}

TEST_ON_BOTH(CloseTest, APeerThatIsStillSendingGetsTheReply) {
  runtime_.run([&] {
    EXPECT_OK(stream_.write_all("too large"));
    stream_.close();
  });
  EXPECT_OK(peer_.write_all(std::string(16 * StreamPair::kMoreThanFits, 'x')));
  EXPECT_EQ(read_to_end(peer_), "too large");
}

TEST_ON_BOTH(CloseTest, AnInterruptedFibersCloseDeliversToo) {
  leave_input_unread();
  const std::string sent = write_what_fits(stream_);
  runtime_.run([&] {
    const Timeout timeout(0s);
    stream_.close();
  });
  EXPECT_TRUE(read_to_end(peer_) == sent);
}

TEST_ON_BOTH(CloseTest, APlainThreadsCloseDeliversToo) {
  leave_input_unread();
  const std::string sent = write_what_fits(stream_);
  stream_.close();
  EXPECT_TRUE(read_and_answer(peer_).value_or("") == sent);
  peer_.close();
}

TEST_ON_BOTH(CloseTest, AServersHandlerMayReturnWithoutReadingTheRequest) {
  TcpListener listener = loopback_listener();
  static const std::string reply = noise(4 * StreamPair::kMoreThanFits);
  TcpStream client = TcpStream::connect(listener.local_address()).value();
  EXPECT_OK(client.write_all("request"));
  const auto server = runtime_.spawn(
      [&] { return serve(listener, [&](TcpStream& stream) { return stream.write_all(reply); }); });
  EXPECT_TRUE(read_to_end(client) == reply);
}

TEST_ON_BOTH_WITHOUT_FAULTS(CloseTest, ADownloadThatIsGivenUpIsResetAtOnce) {
  EXPECT_OK(stream_.write_all("request"));
  EXPECT_OK(read_some(peer_));
  leave_input_unread();
  EXPECT_OK(read_some(stream_, 1));
  runtime_.run([&] { stream_.close(); });
  EXPECT_ERRNO(read_some(peer_), ECONNRESET);
}

TEST_P(CloseTest, ACloseLeavesTheConnectionToAForkedChild) {
  if (kSanitized) GTEST_SKIP() << "it forks beside threads";
  EXPECT_OK(stream_.write_all("banner "));
  const Pipe closed;
  const pid_t child = start_child([&] {
    EXPECT_OK(wait_readable(closed.reader.get()));
    EXPECT_OK(stream_.write_all(read_some(stream_).value()));
  });
  EXPECT_OK(peer_.write_all("echo"));
  stream_.close();
  closed.put();
  EXPECT_EQ(read_to_end(peer_), "banner echo");
  EXPECT_EQ(status_at_end_of(child), 0);
}

TEST_P(CloseTest, ClosingAnAdoptedDuplicateLeavesTheConnectionToTheOriginal) {
  runtime_.run([&] { EXPECT_OK(TcpStream::adopt(dup(stream_.fd()))->write_all("request")); });
  EXPECT_EQ(read_some(peer_).value(), "request");
  EXPECT_OK(peer_.write_all("reply"));
  EXPECT_OK(runtime_.drain());
  EXPECT_EQ(read_some(stream_).value(), "reply");
  EXPECT_OK(stream_.write_all("more"));
}

TEST_P(CloseTest, AThreadsCloseDoesNotWaitForAStuckWorkersRead) {
  EXPECT_OK(stream_.write_all("x"));
  auto reader = runtime_.spawn([&] { return read_some(stream_); });
  settle();
  {
    const StuckWorker stuck(runtime_, 0);
    stream_.close();
  }
  EXPECT_ERRNO(reader.join(), EBADF);
  EXPECT_EQ(read_to_end(peer_), "x");
}

TEST_ON_BOTH(CloseTest, FinishSucceedsOnceThePeerHasEverything) {
  leave_input_unread();
  const std::string sent = write_what_fits(stream_);
  EXPECT_GT(stream_.in_transit(), 0U);
  auto finisher = runtime_.spawn([&] { return stream_.finish(); });
  EXPECT_TRUE(read_and_answer(peer_).value_or("") == sent);
  peer_.close();
  EXPECT_OK(finisher.join());
  EXPECT_ERRNO(stream_.finish(), EBADF);
}

TEST_ON_BOTH(CloseTest, FinishReportsAPeerThatClosesWithoutReading) {
  write_what_fits(stream_);
  auto finisher = runtime_.spawn([&] { return stream_.finish(); });
  settle();
  peer_.close();
  EXPECT_ERRNO(finisher.join(), ECONNRESET);
}

TEST_ON_BOTH(CloseTest, FinishReportsAPeerThatHadGoneBeforeTheWrite) {
  peer_.close();
  EXPECT_EQ(read_some(stream_).value(), "");
  EXPECT_OK(stream_.write_all("too late"));
  const absl::Status finished = runtime_.run([&] { return stream_.finish(); });
  EXPECT_ERRNO(finished, EPIPE);
  EXPECT_MENTIONS(finished, "8 bytes");
}

TEST_ON_BOTH(CloseTest, AnInterruptedFinishClosesAndStillDelivers) {
  leave_input_unread();
  const std::string sent = write_what_fits(stream_);
  auto finisher = runtime_.spawn([&] { return stream_.finish(); });
  settle();
  finisher.cancel();
  EXPECT_CANCELLED(finisher.join());
  EXPECT_EQ(stream_.fd(), -1);
  EXPECT_TRUE(read_to_end(peer_) == sent);
}

class CloseLimitTest : public OnEachBackend {};
INSTANTIATE_TEST_SUITE_P(, CloseLimitTest, ::testing::Values(Backend::epoll), name_of_backend);

// Side by side, since each takes its limit in real time.
TEST_ON_BOTH(CloseLimitTest, APeerThatNeverReadsOrNeverEndsIsGivenUp) {
  StreamPair finished = StreamPair::connect();
  StreamPair closed = StreamPair::connect();
  StreamPair flooded = StreamPair::connect();
  ::testing::internal::CaptureStderr();
  TestRuntime(1).get().run([&] {
    for (StreamPair* pair : {&finished, &closed}) {
      pair->shrink_buffers();
      write_what_fits(pair->client);
    }
    closed.client.close();
    auto finisher = spawn([&] { return finished.client.finish(); });

    EXPECT_OK(flooded.client.write_all("go away"));
    flooded.client.close();
    while (flooded.server.write_all("more").ok()) EXPECT_OK(this_fiber::sleep_for(1ms));
    EXPECT_EQ(read_some(flooded.server).value(), "go away");
    EXPECT_ERRNO(finisher.join(), ETIMEDOUT);
  });
  if (is_simulated()) settle();  // No runtime's destructor has waited for the close.
  EXPECT_MENTIONS(::testing::internal::GetCapturedStderr(), "had not taken its last");
}

class CloseDeathTest : public ::testing::Test {
 protected:
  // The child writes, closes, and calls `leave`. The peer starts to read, and to talk, only then.
  static void expect_delivery_despite(void (*leave)()) {
    TcpListener listener = loopback_listener();
    const Pipe sent;
    const pid_t child = start_child([&] {
      Runtime({.workers = 1}).run([&] {
        TcpStream stream = TcpStream::connect(listener.local_address()).value();
        const std::size_t size = write_what_fits(stream).size();
        stream.close();
        EXPECT_EQ(::write(sent.writer.get(), &size, sizeof size), sizeof size);
        leave();
      });
    });
    TcpStream peer = listener.accept().value();
    std::size_t size = 0;
    EXPECT_OK(wait_readable(sent.reader.get()));
    EXPECT_EQ(::read(sent.reader.get(), &size, sizeof size), sizeof size);
    EXPECT_EQ(read_and_answer(peer).value_or("").size(), size);
    peer.close();
    EXPECT_EQ(status_at_end_of(child), 0);
  }
};

TEST_F(CloseDeathTest, TheRuntimesDestructorWaitsForTheDelivery) {
  EXPECT_PASSES_IN_CHILD(expect_delivery_despite([] {}));
}

TEST_F(CloseDeathTest, SoDoesExitFromAFiber) {
  if (kSanitized) GTEST_SKIP() << "the leak check would object";
  EXPECT_PASSES_IN_CHILD(expect_delivery_despite([] { std::exit(0); }));
}

void expect_exit_to_deliver_several_connections() {
  std::array<std::size_t, 3> sizes = {};
  TcpListener listener = loopback_listener();
  const Pipe sent;
  const pid_t child = start_child([&] {
    Runtime({.workers = 1}).run([&] {
      for (std::size_t& size : sizes) {
        TcpStream stream = TcpStream::connect(listener.local_address()).value();
        size = write_what_fits(stream).size();
      }
      EXPECT_EQ(::write(sent.writer.get(), &sizes, sizeof sizes), sizeof sizes);
      std::exit(0);
    });
  });
  std::array peers = {listener.accept().value(), listener.accept().value(),
                      listener.accept().value()};
  EXPECT_OK(wait_readable(sent.reader.get()));
  EXPECT_EQ(::read(sent.reader.get(), &sizes, sizeof sizes), sizeof sizes);
  for (const std::size_t index : {1, 0, 2}) {
    EXPECT_EQ(read_and_answer(peers[index]).value_or("").size(), sizes[index]);
    peers[index].close();
  }
  EXPECT_EQ(status_at_end_of(child), 0);
}

TEST_F(CloseDeathTest, ExitWaitsForEveryConnectionInWhateverOrderTheyEnd) {
  if (kSanitized) GTEST_SKIP() << "the leak check would object";
  EXPECT_PASSES_IN_CHILD(expect_exit_to_deliver_several_connections());
}

}  // namespace
}  // namespace fiberio::test
