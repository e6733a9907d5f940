// What descriptors offer beyond Stream: options, adoption, pipes, datagrams and Unix paths.

#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <cstddef>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "io/blocking_file.h"
#include "support/behaviour.h"
#include "support/both.h"
#include "support/descriptors.h"
#include "support/streams.h"
#include "support/temporary_folder.h"

namespace fiberio::test {
namespace {

using detail::is_blocking;

UdpSocket loopback_udp() { return UdpSocket::bind("127.0.0.1:0").value(); }

std::string receive_text(UdpSocket& socket) {
  std::string text(65'527, '\0');
  text.resize(socket.receive(text).value().size);
  return text;
}

class SocketTest : public OnEachBackend {
 protected:
  TestRuntime test_runtime_{1};
  Runtime& runtime_ = test_runtime_.get();
  StreamPair pair_ = StreamPair::connect();
  TcpStream& client_ = pair_.client;
  TcpStream& server_ = pair_.server;
};
FIBERIO_ON_EACH_BACKEND(SocketTest);

TEST_ON_BOTH(SocketTest, EachEndKnowsBothAddresses) {
  EXPECT_EQ(client_.peer_address(), server_.local_address().value());
  EXPECT_EQ(server_.peer_address(), client_.local_address().value());
  EXPECT_NE(client_.peer_address(), server_.peer_address());
}

TEST_ON_BOTH(SocketTest, KeepaliveAndNoDelayReachTheKernel) {
  const int fd = client_.fd();
  EXPECT_EQ(get_option(fd, SOL_SOCKET, SO_KEEPALIVE), 0);
  EXPECT_OK(client_.set_keepalive(Keepalive{.idle = 7s, .interval = 5s, .probes = 3}));
  EXPECT_EQ(get_option(fd, SOL_SOCKET, SO_KEEPALIVE), 1);
  EXPECT_EQ(get_option(fd, IPPROTO_TCP, TCP_KEEPIDLE), 7);
  EXPECT_EQ(get_option(fd, IPPROTO_TCP, TCP_KEEPINTVL), 5);
  EXPECT_EQ(get_option(fd, IPPROTO_TCP, TCP_KEEPCNT), 3);
  EXPECT_OK(client_.set_keepalive(std::nullopt));
  EXPECT_EQ(get_option(fd, SOL_SOCKET, SO_KEEPALIVE), 0);
  EXPECT_CODE(client_.set_keepalive(Keepalive{.idle = 0s}), kInvalidArgument);
  EXPECT_OK(client_.set_no_delay(false));
  EXPECT_EQ(get_option(fd, IPPROTO_TCP, TCP_NODELAY), 0);
}

TEST_ON_BOTH(SocketTest, BufferSizesAreDoubledAndZeroLeavesOneAlone) {
  const auto check = [](auto socket) {
    EXPECT_OK(socket.set_buffer_sizes({.send = 10'000, .receive = 20'000}));
    EXPECT_OK(socket.set_buffer_sizes({.receive = 30'000}));
    EXPECT_CODE(socket.set_buffer_sizes({.send = -1}), kInvalidArgument);
    EXPECT_EQ(socket.buffer_sizes().value().send, 20'000);
    EXPECT_EQ(socket.buffer_sizes().value().receive, 60'000);
    socket.close();
    EXPECT_ERRNO(socket.buffer_sizes(), EBADF);
    EXPECT_ERRNO(socket.set_buffer_sizes({.send = 1}), EBADF);
  };
  check(std::move(client_));
  if (!is_simulated()) check(UnixStream::pair().value().first);
  check(loopback_udp());
}

TEST_ON_BOTH(SocketTest, OnlySocketsThatAskToReuseAPortShareIt) {
  const TcpListener tcp = TcpListener::bind("127.0.0.1:0", {.reuse_port = true}).value();
  EXPECT_OK(TcpListener::bind(tcp.local_address(), {.reuse_port = true}));
  EXPECT_ERRNO(TcpListener::bind(tcp.local_address()), EADDRINUSE);

  const UdpSocket udp = UdpSocket::bind("127.0.0.1:0", {.reuse_port = true}).value();
  EXPECT_OK(UdpSocket::bind(udp.local_address().value(), {.reuse_port = true}));
  EXPECT_ERRNO(UdpSocket::bind(udp.local_address().value()), EADDRINUSE);
}

TEST_ON_BOTH(SocketTest, AnIpv6ListenerTakesIpv4ClientsToo) {
  absl::StatusOr<TcpListener> listener = TcpListener::bind("[::ffff:127.0.0.1]:0");
  if (errno_of(listener.status()) == EAFNOSUPPORT) GTEST_SKIP() << "no IPv6 here";
  ASSERT_OK(listener);
  const auto client =
      TcpStream::connect("127.0.0.1:" + std::to_string(listener->local_address().port()));
  ASSERT_OK(client);
  EXPECT_EQ(listener->accept().value().peer_address().port(), client->local_address()->port());
}

TEST_ON_BOTH(SocketTest, AVectoredWriteSendsThousandsOfPiecesInOrderAcrossPartialWrites) {
  static const std::string data = noise(StreamPair::kMoreThanFits);
  std::vector<std::string_view> pieces(100);
  for (std::string_view rest = data; !rest.empty(); rest.remove_prefix(pieces.back().size())) {
    pieces.push_back(rest.substr(0, pieces.size() % 7 * 101));
  }
  pieces.emplace_back();
  const auto check = [&](DescriptorStream& from, Stream& to) {
    const Fiber<> writer = runtime_.spawn([&] {
      EXPECT_OK(from.write_vectored({}));
      EXPECT_OK(from.write_vectored(pieces));
      from.close();
    });
    settle();
    EXPECT_TRUE(read_to_end(to) == data);
  };
  pair_.shrink_buffers();
  check(client_, server_);
  if (is_simulated()) return;
  auto pipe = make_pipe().value();
  check(pipe.writer, pipe.reader);
}

TEST_ON_BOTH_WITHOUT_FAULTS(SocketTest, TryReadNeverWaitsAndIgnoresInterruption) {
  std::array<char, 8> buffer = {};
  EXPECT_ERRNO(server_.try_read(buffer), EAGAIN);
  EXPECT_CODE(server_.try_read({}), kInvalidArgument);
  EXPECT_OK(client_.write_all("abc"));
  EXPECT_OK(wait_readable(server_.fd()));
  server_.unread("z");
  {
    const Timeout timeout(0s);
    EXPECT_EQ(server_.try_read(buffer).value(), 1U);
    EXPECT_EQ(buffer[0], 'z');
    EXPECT_EQ(server_.try_read(buffer).value(), 3U);
    EXPECT_STREQ(buffer.data(), "abc");
  }
  client_.close();
  EXPECT_OK(wait_readable(server_.fd()));
  EXPECT_EQ(server_.try_read(buffer).value(), 0U);
}

TEST_ON_BOTH(SocketTest, ReleaseFailsWaitersAndTheConnectionCanBeAdoptedAgain) {
  auto reader = runtime_.spawn([&] { return read_some(server_); });
  settle();
  const Address peer = server_.peer_address();
  const int fd = server_.release().value();
  EXPECT_ERRNO(reader.join(), EBADF);
  EXPECT_ERRNO(server_.release(), EBADF);
  EXPECT_EQ(server_.fd(), -1);
  EXPECT_FALSE(is_blocking(fd));

  TcpStream adopted = TcpStream::adopt(fd).value();
  EXPECT_EQ(adopted.peer_address(), peer);
  std::array<std::byte, 2> bytes = {};
  auto second = runtime_.spawn([&] { return adopted.read_exact(bytes); });
  settle();
  EXPECT_OK(client_.write_all("ab"));
  EXPECT_OK(second.join());
  EXPECT_EQ(bytes[1], std::byte{'b'});
}

TEST_ON_BOTH(SocketTest, ReleaseRefusesToLoseBytesThatWerePutBack) {
  server_.unread("x");
  EXPECT_CODE(server_.release(), kFailedPrecondition);
  EXPECT_EQ(read_some(server_).value(), "x");
  EXPECT_GE(Fd(server_.release().value()).get(), 0);
}

TEST_ON_BOTH(SocketTest, ListenersAndDatagramSocketsWorkAfterReleaseAndAdoption) {
  TcpListener listener = TcpListener::adopt(loopback_listener().release().value()).value();
  const TcpStream client = TcpStream::connect(listener.local_address()).value();
  EXPECT_EQ(listener.accept().value().peer_address(), client.local_address().value());

  UdpSocket udp = UdpSocket::adopt(loopback_udp().release().value()).value();
  EXPECT_OK(udp.send_to("self", udp.local_address().value()));
  EXPECT_EQ(receive_text(udp), "self");
}

TEST_P(SocketTest, ADescriptorOfTheWrongKindIsRefusedAndStaysTheCallers) {
  const Fd unconnected(socket(AF_INET, SOCK_STREAM, 0));
  const int fd = unconnected.get();
  EXPECT_CODE(TcpListener::adopt(fd), kInvalidArgument);
  EXPECT_CODE(UdpSocket::adopt(fd), kInvalidArgument);
  EXPECT_CODE(UnixStream::adopt(fd), kInvalidArgument);
  EXPECT_CODE(UnixListener::adopt(fd), kInvalidArgument);
  EXPECT_ERRNO(TcpStream::adopt(fd), ENOTCONN);
  EXPECT_EQ(fcntl(fd, F_GETFD), 0);
  EXPECT_TRUE(is_blocking(fd));
  EXPECT_ERRNO(TcpStream::adopt(Pipe().reader.get()), ENOTSOCK);
  EXPECT_ERRNO(FdStream::adopt(-1), EBADF);
  EXPECT_CODE(TcpStream::adopt(client_.fd()), kAlreadyExists);
}

TEST(PipeTest, ShutdownClosesTheWritingEndAndIsRefusedOnTheOther) {
  auto [reader, writer] = make_pipe().value();
  EXPECT_ERRNO(reader.shutdown_write(), ENOTSOCK);
  EXPECT_OK(writer.write_all("all"));
  EXPECT_OK(writer.shutdown_write());
  EXPECT_EQ(read_to_end(reader), "all");
}

TEST(PipeTest, LosingTheReaderRaisesNoSigpipeAndLeavesNoneBlocked) {
  const auto former = std::signal(SIGPIPE, SIG_DFL);
  Runtime runtime({.workers = 1});
  auto pipe = make_pipe().value();
  auto stalled = runtime.spawn(
      [&] { return pipe.writer.write_all(std::string(2 * StreamPair::kMoreThanFits, 'x')); });
  settle();
  pipe.reader.close();
  EXPECT_ERRNO(stalled.join(), EPIPE);

  FdStream orphan = make_pipe().value().writer;
  EXPECT_ERRNO(orphan.write("x"), EPIPE);
  sigset_t blocked;
  pthread_sigmask(SIG_BLOCK, nullptr, &blocked);
  EXPECT_EQ(sigismember(&blocked, SIGPIPE), 0);
  EXPECT_EQ(std::signal(SIGPIPE, former), SIG_DFL);
}

TEST(PipeTest, ARegularFileIsAStreamToo) {
  const TemporaryFolder folder;
  const auto open_file = [&](int flags) {
    return FdStream::adopt(open(folder.file("text").c_str(), flags, 0600)).value();
  };
  EXPECT_OK(open_file(O_WRONLY | O_CREAT).write_all("saved"));
  FdStream file = open_file(O_RDONLY);
  EXPECT_EQ(read_to_end(file), "saved");
}

class UdpTest : public OnEachBackend {
 protected:
  UdpSocket sender_ = loopback_udp();
  UdpSocket receiver_ = loopback_udp();
  const Address target_ = receiver_.local_address().value();
  std::array<char, 4> buffer_ = {};
};
FIBERIO_ON_EACH_BACKEND(UdpTest);

TEST_ON_BOTH(UdpTest, DatagramsKeepTheirBoundariesFromEmptyToLargest) {
  for (const std::string& text : {std::string("one"), std::string(), noise(65'507)}) {
    EXPECT_OK(sender_.send_to(text, target_));
    EXPECT_TRUE(receive_text(receiver_) == text);
  }
  EXPECT_ERRNO(sender_.send_to(std::string(65'508, 'x'), target_), EMSGSIZE);
}

TEST_ON_BOTH(UdpTest, ADatagramNamesItsSenderAndSaysWhetherItWasCut) {
  for (const std::string_view text : {"too long", "fits"}) {
    EXPECT_OK(sender_.send_to(text, target_));
    EXPECT_CODE(receiver_.receive({}), kInvalidArgument);
    const UdpSocket::Datagram datagram = receiver_.receive(buffer_).value();
    EXPECT_EQ(std::string_view(buffer_.data(), datagram.size), text.substr(0, 4));
    EXPECT_EQ(datagram.truncated, text.size() > 4);
    EXPECT_EQ(datagram.sender, sender_.local_address().value());
  }
}

TEST_ON_BOTH(UdpTest, AConnectedSocketHearsOnlyItsPeerAndLearnsOfRefusals) {
  EXPECT_ERRNO(sender_.send("nowhere"), EDESTADDRREQ);
  EXPECT_OK(sender_.connect(target_));
  EXPECT_OK(receiver_.connect(sender_.local_address().value()));
  UdpSocket stranger = loopback_udp();
  EXPECT_OK(stranger.connect(target_));
  EXPECT_OK(stranger.send("stranger"));
  EXPECT_ERRNO(stranger.receive(buffer_), ECONNREFUSED);
  EXPECT_OK(sender_.send("peer"));
  EXPECT_EQ(receive_text(receiver_), "peer");
}

TEST_ON_BOTH(UdpTest, OnlyAConnectedSocketIsToldOfARefusalAndOnlyOnce) {
  // A port that is connected elsewhere refuses, and no other program can take it meanwhile.
  EXPECT_OK(receiver_.connect(target_));
  UdpSocket unconnected = loopback_udp();
  EXPECT_OK(unconnected.send_to("?", target_));
  EXPECT_OK(sender_.connect(target_));
  EXPECT_OK(sender_.send("?"));
  EXPECT_TRUE(eventually([&] { return poll_events(sender_.fd()) == (POLLOUT | POLLERR); }));
  EXPECT_EQ(poll_events(unconnected.fd()), POLLOUT);

  EXPECT_OK(receiver_.connect(sender_.local_address().value()));
  EXPECT_ERRNO(sender_.send("not sent"), ECONNREFUSED);
  EXPECT_OK(sender_.send("sent"));
  EXPECT_EQ(receive_text(receiver_), "sent");
}

TEST_ON_BOTH(UdpTest, ARefusalIsReportedAheadOfDatagramsThatCameBeforeIt) {
  EXPECT_OK(sender_.connect(target_));
  EXPECT_OK(receiver_.send_to("old", sender_.local_address().value()));
  EXPECT_OK(wait_readable(sender_.fd()));
  EXPECT_OK(receiver_.connect(target_));
  EXPECT_OK(sender_.send("?"));
  EXPECT_TRUE(eventually([&] { return (poll_events(sender_.fd()) & POLLERR) != 0; }));
  EXPECT_ERRNO(sender_.receive(buffer_), ECONNREFUSED);
  EXPECT_EQ(receive_text(sender_), "old");
}

TEST_ON_BOTH(UdpTest, ABroadcastIsRefused) {
  const Address everybody =
      Address::parse("127.255.255.255:" + std::to_string(target_.port())).value();
  EXPECT_ERRNO(sender_.send_to("all", everybody), EACCES);
  EXPECT_ERRNO(sender_.connect(everybody), EACCES);
}

TEST_ON_BOTH(UdpTest, Ipv6AllowsTwentyBytesMore) {
  absl::StatusOr<UdpSocket> socket = UdpSocket::bind("[::1]:0");
  const int error = errno_of(socket.status());
  if (error == EADDRNOTAVAIL || error == EAFNOSUPPORT) GTEST_SKIP() << "no IPv6 loopback here";
  EXPECT_OK(socket->connect(socket->local_address().value()));
  EXPECT_ERRNO(socket->send(std::string(65'528, 'x')), EMSGSIZE);
  EXPECT_OK(socket->send(std::string(65'527, 'x')));
  EXPECT_EQ(receive_text(*socket).size(), 65'527U);
}

TEST_ON_BOTH(UdpTest, APortIsTakenUntilItsSocketClosesAndItsDatagramsGoWithIt) {
  EXPECT_ERRNO(UdpSocket::bind(target_), EADDRINUSE);
  EXPECT_ERRNO(UdpSocket::bind(":" + std::to_string(target_.port())), EADDRINUSE);
  EXPECT_OK(sender_.send_to("old", target_));
  EXPECT_OK(wait_readable(receiver_.fd()));
  receiver_.close();
  UdpSocket successor = UdpSocket::bind(target_).value();
  EXPECT_OK(sender_.send_to("new", target_));
  EXPECT_EQ(receive_text(successor), "new");
}

TEST_ON_BOTH(UdpTest, ConnectDropsWhatOthersHadSentAndKeepsWhatThePeerHad) {
  UdpSocket stranger = loopback_udp();
  for (const char* text : {"first", "second"}) {
    EXPECT_OK(stranger.send_to("stranger", target_));
    EXPECT_OK(sender_.send_to(text, target_));
  }
  EXPECT_OK(receiver_.connect(sender_.local_address().value()));
  EXPECT_EQ(receive_text(receiver_), "first");
  UdpSocket adopted = UdpSocket::adopt(receiver_.release().value()).value();
  EXPECT_EQ(receive_text(adopted), "second");
}

TEST_P(UdpTest, AWildcardServerAnswersFromTheAddressThatWasAsked) {
  for (const char* wildcard : {":0", "[::]:0"}) {
    absl::StatusOr<UdpSocket> server = UdpSocket::bind(wildcard);
    if (errno_of(server.status()) == EAFNOSUPPORT) continue;
    const std::string port = std::to_string(server->local_address()->port());
    const std::array asked = {Address::parse("127.0.0.2:" + port).value(),
                              Address::parse("127.0.0.3:" + port).value()};
    std::vector<Address> senders;
    for (const Address& address : asked) {
      EXPECT_OK(sender_.send_to("?", address));
      senders.push_back(server->receive(buffer_).value().sender);
      EXPECT_EQ(senders.back(), sender_.local_address().value());
    }
    for (const std::size_t index : {0, 1}) {
      EXPECT_OK(server->send_to("!", senders[index]));
      EXPECT_EQ(sender_.receive(buffer_).value().sender, asked[index]) << wildcard;
    }
    // A socket with an address of its own keeps to that.
    EXPECT_OK(receiver_.send_to("!", senders[0]));
    EXPECT_EQ(sender_.receive(buffer_).value().sender, target_);
  }
}

TEST_ON_BOTH(UdpTest, AReceiveEndsOnADatagramAnInterruptionOrAClose) {
  TestRuntime runtime(1);
  const auto start = [&] {
    auto fiber = runtime.get().spawn([&] { return receiver_.receive(buffer_); });
    settle();
    return fiber;
  };
  auto served = start();
  EXPECT_OK(sender_.send_to("x", target_));
  EXPECT_OK(served.join());

  EXPECT_OK(sender_.send_to("kept", target_));
  {
    const Timeout timeout(0s);
    EXPECT_TIMED_OUT(receiver_.receive(buffer_));
    EXPECT_TIMED_OUT(sender_.send_to("lost", target_));
  }
  EXPECT_EQ(receive_text(receiver_), "kept");

  auto closed = start();
  receiver_.close();
  EXPECT_ERRNO(closed.join(), EBADF);
}

class UnixTest : public ::testing::Test {
 protected:
  static void expect_connects(UnixListener& listener, const std::string& path) {
    EXPECT_OK(UnixStream::connect(path).value().write_all("hello"));
    UnixStream accepted = UnixStream::adopt(listener.accept().value().release().value()).value();
    EXPECT_EQ(read_to_end(accepted), "hello");
  }

  const TemporaryFolder folder_;
  const std::string path_ = folder_.file("socket");
};

TEST_F(UnixTest, APathIsTakenUntilItsListenerCloses) {
  UnixListener listener = UnixListener::bind(path_).value();
  EXPECT_ERRNO(UnixListener::bind(path_), EADDRINUSE);
  expect_connects(listener, path_);
  listener.close();
  EXPECT_ERRNO(listener.accept(), EBADF);
  const absl::Status status = UnixStream::connect(path_).status();
  EXPECT_ERRNO(status, ENOENT);
  EXPECT_MENTIONS(status, path_);
  EXPECT_OK(UnixListener::bind(path_));
  EXPECT_FALSE(std::filesystem::exists(path_));
}

TEST_F(UnixTest, AFileThatWasReplacedOrReleasedIsNotRemoved) {
  UnixListener first = UnixListener::bind(path_).value();
  std::filesystem::remove(path_);
  UnixListener second = UnixListener::bind(path_).value();
  first.close();
  UnixListener adopted = UnixListener::adopt(second.release().value()).value();
  second.close();
  expect_connects(adopted, path_);
}

TEST_F(UnixTest, AStaleSocketIsReplacedAndNothingElseIs) {
  Fd(UnixListener::bind(path_).value().release().value()).close();
  ASSERT_TRUE(std::filesystem::is_socket(path_));
  const std::string link = folder_.file("link");
  std::filesystem::create_symlink(path_, link);
  EXPECT_ERRNO(UnixListener::bind(link), EADDRINUSE);

  UnixListener listener = UnixListener::bind(path_).value();
  EXPECT_ERRNO(UnixListener::bind(path_), EADDRINUSE);
  expect_connects(listener, path_);  // The refusal has left no connection of its own.

  const std::string data = folder_.file("data");
  EXPECT_OK(File::open(data, File::Mode::create)->write_at(0, "kept"));
  EXPECT_ERRNO(UnixListener::bind(data), EADDRINUSE);
  EXPECT_EQ(read_file(data).value(), "kept");
}

TEST_F(UnixTest, OfServersThatRaceForAStaleSocketExactlyOneWins) {
  for (int round = 0; round < scaled(300); ++round) {
    Fd(UnixListener::bind(path_).value().release().value()).close();
    std::array<absl::StatusOr<UnixListener>, 3> rivals;
    {
      Barrier start(rivals.size());
      std::vector<std::jthread> threads;
      threads.reserve(rivals.size());
      for (auto& rival : rivals) {
        threads.emplace_back([&] {
          EXPECT_OK(start.arrive_and_wait());
          rival = UnixListener::bind(path_);
        });
      }
    }
    ASSERT_EQ(std::ranges::count_if(rivals, [](const auto& each) { return each.ok(); }), 1);
    ASSERT_OK(UnixStream::connect(path_));
  }
}

TEST_F(UnixTest, TheFileGoesThoughServeAndAnotherThreadBothClose) {
  Runtime runtime({.workers = 1});
  for (int round = 0; round < scaled(300); ++round) {
    UnixListener listener = UnixListener::bind(path_).value();
    auto server = runtime.spawn([&] { return serve(listener, [](UnixStream& /*stream*/) {}); });
    settle();
    listener.close();
    EXPECT_OK(server.join());
    ASSERT_FALSE(std::filesystem::exists(path_));
  }
}

TEST_F(UnixTest, TheFileStaysUntilTheLastProcessHasClosedItsListener) {
  if (kSanitized) GTEST_SKIP() << "it forks beside a sanitizer's thread";
  UnixListener listener = UnixListener::bind(path_).value();
  EXPECT_EQ(status_at_end_of(start_child([&] { listener.close(); })), 0);
  expect_connects(listener, path_);

  const pid_t daemon = start_child([&] {
    EXPECT_OK(listener.accept());
    listener.close();
  });
  listener.close();
  EXPECT_OK(UnixStream::connect(path_));
  EXPECT_EQ(status_at_end_of(daemon), 0);
  EXPECT_FALSE(std::filesystem::exists(path_));
}

TEST_F(UnixTest, APathOrAnAbstractNameHasUpTo107Bytes) {
  for (std::string path : {path_, "@" + path_}) {
    path.resize(107, 'x');
    UnixListener listener = UnixListener::bind(path).value();
    expect_connects(listener, path);
    EXPECT_EQ(std::filesystem::exists(path), path[0] != '@');
  }
  for (const std::string& path :
       {(path_ + std::string(108, 'x')).substr(0, 108), std::string(), path_ + '\0'}) {
    EXPECT_CODE(UnixListener::bind(path), kInvalidArgument);
    EXPECT_CODE(UnixStream::connect(path), kInvalidArgument);
  }
}

TEST_F(UnixTest, ConnectWaitsWhileTheListenersQueueIsFull) {
  UnixListener listener = UnixListener::bind(path_).value();
  ASSERT_EQ(listen(listener.fd(), 0), 0);
  const UnixStream filler = UnixStream::connect(path_).value();
  Runtime runtime({.workers = 1});
  auto patient = runtime.spawn([&] { return UnixStream::connect(path_); });
  {
    const Timeout timeout(5ms);
    EXPECT_TIMED_OUT(UnixStream::connect(path_));
  }
  EXPECT_OK(listener.accept());
  EXPECT_OK(patient.join());
}

}  // namespace
}  // namespace fiberio::test
