// What each end of a TCP connection finds after the other has ended, closed or reset it.

#include <poll.h>

#include <cerrno>
#include <string>
#include <string_view>

#include "support/behaviour.h"
#include "support/both.h"
#include "support/descriptors.h"

namespace fiberio::test {
namespace {

class HalfCloseTest : public OnEachBackend {
 protected:
  // These wait for a packet from the peer, and take neither data nor an error.
  static void await_data(const TcpStream& stream) { await(stream, POLLIN); }
  static void await_end(const TcpStream& stream) { await(stream, POLLRDHUP); }
  static void await_reset(const TcpStream& stream) { await(stream, POLLERR); }
  static void await(const TcpStream& stream, int event) {
    EXPECT_TRUE(eventually([&] { return (poll_events(stream.fd()) & event) != 0; }));
  }

  // Closes with no lingering, as most programs do.
  static void close_plainly(TcpStream& stream) { Fd(stream.release().value()).close(); }

  // Starts a write that fills the peer's window and the stream's own buffer, and then waits.
  Fiber<absl::Status> fill_window() {
    pair_.shrink_buffers();
    auto writer = runtime_.spawn(
        [this] { return stream_.write_all(std::string(StreamPair::kMoreThanFits, 'w')); });
    await_data(peer_);
    settle();
    return writer;
  }

  absl::StatusOr<std::string> read() {
    return runtime_.run([&] { return read_some(stream_); });
  }
  absl::Status write(std::string_view data) {
    return runtime_.run([&] { return stream_.write_all(data); });
  }
  absl::Status finish() {
    return runtime_.run([&] { return stream_.finish(); });
  }

  TestRuntime test_runtime_{1};
  Runtime& runtime_ = test_runtime_.get();
  StreamPair pair_ = StreamPair::connect();
  TcpStream& stream_ = pair_.client;
  TcpStream& peer_ = pair_.server;
};
FIBERIO_ON_EACH_BACKEND(HalfCloseTest);

TEST_ON_BOTH(HalfCloseTest, AWriteAfterThePeersEndIsDelivered) {
  EXPECT_OK(peer_.write_all("request"));
  EXPECT_OK(peer_.shutdown_write());
  await_end(stream_);
  EXPECT_EQ(poll_events(stream_.fd()), POLLIN | POLLOUT | POLLRDHUP);
  EXPECT_EQ(read_to_end(stream_), "request");
  for (const char* part : {"one", "two"}) {
    EXPECT_OK(write(part));
    EXPECT_EQ(read_exactly(peer_, 3).value(), part);
  }
  EXPECT_OK(finish());
  EXPECT_EQ(read_to_end(peer_), "");
}

TEST_ON_BOTH(HalfCloseTest, AWriteAfterOnesOwnShutdownFailsAndHarmsNothing) {
  EXPECT_OK(write("sent"));
  EXPECT_OK(stream_.shutdown_write());
  EXPECT_OK(stream_.shutdown_write());
  EXPECT_EQ(poll_events(stream_.fd()), POLLOUT);
  EXPECT_ERRNO(write("late"), EPIPE);
  EXPECT_EQ(read_to_end(peer_), "sent");
  EXPECT_OK(peer_.write_all("reply"));
  EXPECT_EQ(read_exactly(stream_, 5).value(), "reply");
}

TEST_ON_BOTH(HalfCloseTest, OnceBothHaveShutDownEachHangsUpAndKeepsItsInput) {
  for (TcpStream* end : {&stream_, &peer_}) {
    EXPECT_OK(end->write_all("bye"));
    EXPECT_OK(end->shutdown_write());
  }
  for (TcpStream* end : {&stream_, &peer_}) {
    await_end(*end);
    EXPECT_EQ(poll_events(end->fd()), POLLIN | POLLOUT | POLLRDHUP | POLLHUP);
    EXPECT_TRUE(eventually([&] { return end->in_transit() == 0; }));
    EXPECT_ERRNO(end->shutdown_write(), ENOTCONN);
    EXPECT_EQ(read_to_end(*end), "bye");
  }
  EXPECT_OK(finish());
}

TEST_ON_BOTH(HalfCloseTest, ACloseWithInputUnreadIsAReset) {
  EXPECT_OK(write("unread"));
  await_data(peer_);
  peer_.close();
  EXPECT_ERRNO(read(), ECONNRESET);
  EXPECT_ERRNO(write("more"), EPIPE);
  EXPECT_ERRNO(finish(), ECONNRESET);
}

TEST_ON_BOTH(HalfCloseTest, ACloseWithAllInputReadIsAnEnd) {
  EXPECT_OK(write("read"));
  EXPECT_OK(read_exactly(peer_, 4));
  peer_.close();
  EXPECT_EQ(read().value(), "");
  EXPECT_EQ(poll_events(stream_.fd()), POLLIN | POLLOUT | POLLRDHUP);
  EXPECT_OK(finish());
}

TEST_ON_BOTH(HalfCloseTest, TheFirstWriteToAPeerThatHasClosedSucceedsAndDrawsAReset) {
  peer_.close();
  await_end(stream_);
  EXPECT_OK(write("lost"));
  await_reset(stream_);
  EXPECT_EQ(poll_events(stream_.fd()), POLLIN | POLLOUT | POLLRDHUP | POLLHUP | POLLERR);
  EXPECT_EQ(stream_.in_transit(), 4U);
  EXPECT_EQ(read().value(), "");
  EXPECT_ERRNO(write("more"), EPIPE);
  EXPECT_EQ(poll_events(stream_.fd()), POLLIN | POLLOUT | POLLRDHUP | POLLHUP);
  EXPECT_ERRNO(finish(), EPIPE);
}

TEST_ON_BOTH(HalfCloseTest, WhatCameBeforeAResetIsReadFirst) {
  EXPECT_OK(peer_.write_all("x"));
  await_data(stream_);
  abort_connection(peer_);
  await_reset(stream_);
  EXPECT_EQ(read().value(), "x");
  EXPECT_ERRNO(read(), ECONNRESET);
}

TEST_ON_BOTH(HalfCloseTest, OnlyTheFirstWriteAfterAResetNamesIt) {
  abort_connection(peer_);
  await_reset(stream_);
  EXPECT_ERRNO(write("x"), ECONNRESET);
  EXPECT_ERRNO(write("x"), EPIPE);
  EXPECT_ERRNO(finish(), ECONNRESET);
}

TEST_ON_BOTH(HalfCloseTest, AShutdownAfterAResetFailsAndLeavesTheError) {
  abort_connection(peer_);
  await_reset(stream_);
  EXPECT_ERRNO(stream_.shutdown_write(), ENOTCONN);
  EXPECT_ERRNO(read(), ECONNRESET);
}

TEST_ON_BOTH(HalfCloseTest, FinishFindsAResetThatNothingElseHas) {
  abort_connection(peer_);
  await_reset(stream_);
  EXPECT_ERRNO(finish(), ECONNRESET);
}

TEST_ON_BOTH(HalfCloseTest, AResetAfterOnesOwnShutdownIsStillAReset) {
  EXPECT_OK(stream_.shutdown_write());
  await_end(peer_);
  abort_connection(peer_);
  EXPECT_ERRNO(read(), ECONNRESET);
}

TEST_ON_BOTH(HalfCloseTest, AResetAfterThePeersEndIsABrokenPipe) {
  EXPECT_OK(peer_.shutdown_write());
  await_end(stream_);
  abort_connection(peer_);
  await_reset(stream_);
  EXPECT_EQ(read().value(), "");
  EXPECT_ERRNO(write("x"), EPIPE);
}

TEST_ON_BOTH(HalfCloseTest, AnAbortAfterBothEndsSendsNoReset) {
  EXPECT_OK(peer_.shutdown_write());
  await_end(stream_);
  EXPECT_OK(write("unread"));
  EXPECT_OK(stream_.shutdown_write());
  await_end(peer_);
  abort_connection(peer_);
  EXPECT_OK(finish());
}

TEST_ON_BOTH(HalfCloseTest, FinishSucceedsAfterOnesOwnShutdown) {
  EXPECT_OK(write("all"));
  EXPECT_OK(stream_.shutdown_write());
  auto finisher = runtime_.spawn([&] { return stream_.finish(); });
  EXPECT_EQ(read_to_end(peer_), "all");
  peer_.close();
  EXPECT_OK(finisher.join());
}

TEST_ON_BOTH(HalfCloseTest, AWriterAtAFullWindowIsResetByThePeersClose) {
  auto writer = fill_window();
  peer_.close();
  EXPECT_ERRNO(writer.join(), ECONNRESET);
}

TEST_ON_BOTH(HalfCloseTest, AWriterAtAFullWindowOutlastsThePeersEnd) {
  auto writer = fill_window();
  EXPECT_OK(peer_.shutdown_write());
  EXPECT_EQ(read().value(), "");
  EXPECT_OK(read_exactly(peer_, StreamPair::kMoreThanFits));
  EXPECT_OK(writer.join());
}

TEST_ON_BOTH(HalfCloseTest, AnEndWaitsBehindAFullWindow) {
  auto writer = fill_window();
  close_plainly(stream_);
  EXPECT_ERRNO(writer.join(), EBADF);
  settle();
  EXPECT_EQ(poll_events(peer_.fd()), POLLIN | POLLOUT);
  EXPECT_FALSE(read_to_end(peer_).empty());
}

// This is the loss that a lingering close prevents.
TEST_ON_BOTH(HalfCloseTest, AnAnswerToAPlainCloseCostsWhatWasBehindAFullWindow) {
  auto writer = fill_window();
  close_plainly(stream_);
  EXPECT_OK(peer_.write_all("answer"));
  await_reset(peer_);
  absl::StatusOr<std::string> piece = "w";
  while (!piece.value_or("").empty()) piece = read_some(peer_, StreamPair::kMoreThanFits);
  EXPECT_ERRNO(piece, ECONNRESET);
}

TEST_ON_BOTH(HalfCloseTest, AResetOvertakesAFullWindow) {
  auto writer = fill_window();
  abort_connection(stream_);
  await_reset(peer_);
  EXPECT_ERRNO(peer_.write("x"), ECONNRESET);
}

TEST_ON_BOTH(HalfCloseTest, AnEndThatCameBeforeAnAdoptionIsSeenAfterTheData) {
  EXPECT_OK(peer_.write_all("all"));
  EXPECT_OK(peer_.shutdown_write());
  await_end(stream_);
  stream_ = TcpStream::adopt(stream_.release().value()).value();
  EXPECT_EQ(runtime_.run([&] { return read_to_end(stream_); }), "all");
}

// A crash that tells the peer nothing can only be simulated.
TEST(WindowProbeTest, AWriterAtAFullWindowIsResetOnceItsPeerHasRestarted) {
  EXPECT_OK(testing::explore(20, [] {
    testing::Host& host = testing::add_host("db", [] {
      TcpListener listener = TcpListener::bind(":7000").value();
      return serve(listener, [](TcpStream& /*stream*/) { return sleep_for_ever(); }).status();
    });
    settle();
    TcpStream stream = TcpStream::connect("db:7000").value();
    auto writer =
        spawn([&] { return stream.write_all(std::string(StreamPair::kMoreThanFits, 'w')); });
    settle();
    host.restart();
    EXPECT_ERRNO(writer.join(), ECONNRESET);
    return absl::OkStatus();
  }));
}

class BacklogTest : public HalfCloseTest {
 protected:
  BacklogTest() {
    stream_ = TcpStream::connect(address_).value();
    EXPECT_OK(wait_readable(listener_.fd()));
  }

  TcpListener listener_ = loopback_listener();
  const Address address_ = listener_.local_address();
};
FIBERIO_ON_EACH_BACKEND(BacklogTest);

TEST_ON_BOTH(BacklogTest, AListenerThatClosesResetsWhatItHasQueued) {
  listener_.close();
  EXPECT_ERRNO(read(), ECONNRESET);
  EXPECT_ERRNO(finish(), ECONNRESET);
}

TEST_ON_BOTH(BacklogTest, AListenerThatClosesRefusesNewcomersAndSparesWhatItHasAccepted) {
  peer_ = listener_.accept().value();  // It also keeps the port from other programs.
  listener_.close();
  EXPECT_ERRNO(runtime_.run([&] { return TcpStream::connect(address_); }), ECONNREFUSED);
  EXPECT_OK(write("x"));
  EXPECT_EQ(read_some(peer_).value(), "x");

  TcpListener successor = TcpListener::bind(address_).value();
  const TcpStream newcomer = TcpStream::connect(address_).value();
  EXPECT_EQ(successor.accept().value().peer_address(), newcomer.local_address().value());
}

TEST_ON_BOTH(BacklogTest, AConnectionThatEndsInTheQueueIsAcceptedWithItsData) {
  EXPECT_OK(write("early"));
  close_plainly(stream_);
  settle();
  peer_ = listener_.accept().value();
  EXPECT_EQ(runtime_.run([&] { return read_to_end(peer_); }), "early");
}

TEST_ON_BOTH(BacklogTest, AConnectionThatIsResetInTheQueueIsAcceptedWithItsError) {
  const Address origin = stream_.local_address().value();
  EXPECT_OK(write("x"));
  settle();
  abort_connection(stream_);
  settle();
  peer_ = listener_.accept().value();
  EXPECT_EQ(peer_.peer_address(), origin);
  runtime_.run([&] {
    EXPECT_EQ(read_some(peer_).value(), "x");
    EXPECT_ERRNO(read_some(peer_), ECONNRESET);
  });
}

}  // namespace
}  // namespace fiberio::test
