#include <fcntl.h>
#include <sys/socket.h>

#include <cerrno>
#include <fstream>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include <openssl/err.h>
#include <openssl/ssl.h>

#include "fiberio/tls/authority.h"
#include "fiberio/tls/plain_openssl.h"
#include "support/behaviour.h"
#include "support/descriptors.h"
#include "support/streams.h"

namespace fiberio::test {
namespace {

using tls::Client;
using tls::Server;

void expect_talk(TlsEnds& ends) {
  ASSERT_OK(ends.client);
  ASSERT_OK(ends.server);
  EXPECT_OK(ends.client->write_all("ping"));
  EXPECT_EQ(read_some(*ends.server).value(), "ping");
  EXPECT_OK(ends.server->write_all("pong"));
  EXPECT_EQ(read_some(*ends.client).value(), "pong");
}

class Certified {
 protected:
  const Authority authority_;
  const tls::Identity identity_ = authority_.issue("a", "DNS:a.test,IP:127.0.0.1,IP:::1");
  tls::ClientOptions client_ = {.ca_file = authority_.file()};
  tls::ServerOptions server_ = {.identities = {identity_}};
};

class TlsTest : public OnEachBackend, protected Certified {
 protected:
  TlsEnds connect(std::string_view host = "a.test") {
    auto transports = UnixStream::pair().value();
    client_fd_ = transports.first.fd();
    return shake_hands(runtime_, Client::create(client_).value(), Server::create(server_).value(),
                       std::move(transports), host);
  }

  void expect_distrust(std::string_view host, std::string_view cause) {
    const TlsEnds ends = connect(host);
    EXPECT_CODE(ends.client, kUnauthenticated) << host;
    EXPECT_MENTIONS(ends.client.status(), cause);
    EXPECT_CODE(ends.server, kAborted);
  }

  // Sends bytes to the server behind the client's back.
  void inject(std::string_view bytes) const {
    EXPECT_EQ(send(client_fd_, bytes.data(), bytes.size(), 0), std::ssize(bytes));
  }

  // Our side of a handshake with plain OpenSSL that speaks only the given version.
  absl::StatusOr<std::string> version_with(int version, bool we_serve) {
    const std::shared_ptr<SSL_CTX> context(SSL_CTX_new(TLS_method()), SSL_CTX_free);
    SSL_CTX_set_security_level(context.get(), 0);
    SSL_CTX_set_min_proto_version(context.get(), version);
    SSL_CTX_set_max_proto_version(context.get(), version);
    SSL_CTX_use_certificate_chain_file(context.get(), identity_.certificate_file.c_str());
    SSL_CTX_use_PrivateKey_file(context.get(), identity_.key_file.c_str(), SSL_FILETYPE_PEM);
    const std::shared_ptr<SSL> peer(SSL_new(context.get()), SSL_free);
    auto transports = UnixStream::pair().value();
    SSL_set_fd(peer.get(), transports.second.fd());

    auto ours = runtime_.spawn([&] {
      return we_serve ? Server::create(server_)->handshake(std::move(transports.first))
                      : Client::create(client_)->handshake(std::move(transports.first), "a.test");
    });
    const auto step = we_serve ? SSL_connect : SSL_accept;
    ERR_clear_error();
    while (SSL_get_error(peer.get(), step(peer.get())) == SSL_ERROR_WANT_READ) {
      EXPECT_OK(wait_readable(transports.second.fd()));
    }
    ERR_clear_error();
    authorities_named_ = sk_X509_NAME_num(SSL_get0_peer_CA_list(peer.get()));
    const absl::StatusOr<tls::TlsStream> stream = ours.join();
    if (!stream.ok()) return stream.status();
    return stream->version();
  }

  Runtime runtime_{{.workers = 1, .backend = GetParam()}};
  int client_fd_ = -1;
  int authorities_named_ = 0;  // To the peer of version_with.
};
FIBERIO_ON_EACH_BACKEND(TlsTest);

// Its session tickets lie unread, and it starts to read only when the client has closed.
TEST_P(TlsTest, AStockServerGetsAllThatAClientWroteHoweverItCloses) {
  const std::shared_ptr<SSL_CTX> context = plain_context(identity_);
  const std::string message = noise(std::size_t{300} << 10);
  for (const auto end : {+[](Stream& stream) { stream.close(); },
                         +[](Stream& stream) { EXPECT_OK(stream.shutdown_write()); },
                         +[](Stream& stream) { EXPECT_OK(stream.finish()); }}) {
    StreamPair pair = StreamPair::connect();
    EXPECT_OK(pair.server.set_buffer_sizes({.receive = 64 << 10}));
    Fd server(pair.server.release().value());
    fcntl(server.get(), F_SETFL, 0);
    const std::shared_ptr<SSL> peer(SSL_new(context.get()), SSL_free);
    SSL_set_fd(peer.get(), server.get());
    Fiber<> client = runtime_.spawn([&] {
      tls::TlsStream stream =
          Client::create(client_)->handshake(std::move(pair.client), "a.test").value();
      EXPECT_OK(stream.write_all(message));
      end(stream);
    });
    ASSERT_EQ(SSL_accept(peer.get()), 1);
    settle();
    std::string received(message.size() + 1, '\0');
    std::size_t filled = 0;
    for (std::size_t size = 0;
         SSL_read_ex(peer.get(), &received[filled], received.size() - filled, &size) == 1;)
      filled += size;
    EXPECT_EQ(SSL_get_error(peer.get(), 0), SSL_ERROR_ZERO_RETURN);
    EXPECT_TRUE(received.substr(0, filled) == message) << filled;
    server.close();
    client.join();
  }
}

TEST_P(TlsTest, FinishForgivesAPeerThatMissedOnlyTheNotification) {
  for (const bool writes_late : {false, true}) {
    StreamPair pair = StreamPair::connect();
    TlsEnds ends = shake_hands(runtime_, Client::create(client_).value(),
                               Server::create(server_).value(), std::move(pair), "a.test");
    ASSERT_NO_FATAL_FAILURE(expect_talk(ends));
    ends.server->close();
    EXPECT_EQ(read_some(*ends.client).value(), "");
    if (writes_late) {
      EXPECT_OK(ends.client->write_all("x"));
    }
    EXPECT_EQ(errno_of(ends.client->finish()), writes_late ? EPIPE : 0);
  }
}

TEST_P(TlsTest, ACloseEndsAFinishThatIsWaitingForRoom) {
  TlsEnds ends = connect();
  ASSERT_NO_FATAL_FAILURE(expect_talk(ends));
  while (send(client_fd_, "x", 1, MSG_DONTWAIT) == 1) continue;
  auto finisher = runtime_.spawn([&] { return ends.client->finish(); });
  settle();
  ends.client->close();
  EXPECT_ERRNO(finisher.join(), EBADF);
}

TEST_P(TlsTest, BothEndsCanSayWhatWasAgreed) {
  TlsEnds ends = connect();
  ASSERT_NO_FATAL_FAILURE(expect_talk(ends));
  EXPECT_EQ(ends.client->version(), "TLSv1.3");
  EXPECT_EQ(ends.client->peer_subject(), "CN=a");
  EXPECT_EQ(ends.server->server_name(), "a.test");
  EXPECT_EQ(ends.server->peer_subject(), "");
  EXPECT_EQ(ends.server->alpn(), "");
}

TEST_P(TlsTest, ConnectVerifiesANumericAddressAndSendsNoSni) {
  TcpListener listener = loopback_listener();
  auto accepted =
      runtime_.spawn([&] { return Server::create(server_)->handshake(listener.accept().value()); });
  TlsEnds ends = {Client::create(client_)->connect(listener.local_address().to_string()),
                  accepted.join()};
  ASSERT_NO_FATAL_FAILURE(expect_talk(ends));
  EXPECT_EQ(ends.server->server_name(), "");
}

TEST_P(TlsTest, AHostMayBeTypedInAnyOfItsSpellings) {
  for (const char* host : {"A.Test", " a.test. ", "::1", "[::1]"}) {
    EXPECT_OK(connect(host).client) << host;
  }
}

TEST_P(TlsTest, SniChoosesTheFirstCertificateForTheNameOrElseTheFirstOfAll) {
  server_.identities.push_back(authority_.issue("b", "DNS:*.b.test"));
  server_.identities.push_back(authority_.issue("c", "DNS:www.b.test"));
  EXPECT_EQ(connect("www.b.test").client.value().peer_subject(), "CN=b");
  EXPECT_EQ(connect("a.test").client.value().peer_subject(), "CN=a");
  client_.insecure_skip_verify = true;
  EXPECT_EQ(connect("other.test").client.value().peer_subject(), "CN=a");
}

TEST_P(TlsTest, AlpnFollowsTheServersPreferenceAndRefusesStrangers) {
  server_.alpn = {"h2", "http/1.1"};
  EXPECT_EQ(connect().client.value().alpn(), "");
  client_.alpn = {"http/1.1", "h2"};
  const TlsEnds agreed = connect();
  EXPECT_EQ(agreed.client.value().alpn(), "h2");
  EXPECT_EQ(agreed.server.value().alpn(), "h2");
  client_.alpn = {"smtp"};
  const TlsEnds refused = connect();
  EXPECT_CODE(refused.client, kAborted);
  EXPECT_CODE(refused.server, kAborted);
}

TEST_P(TlsTest, AServerThatNamesAuthoritiesAdmitsOnlyTheirClientsUnderEveryName) {
  const Authority clients("clients");
  server_.client_ca_file = clients.file();
  server_.identities.push_back(authority_.issue("b", "DNS:b.test"));
  for (const char* host : {"a.test", "b.test"}) {
    client_.identity.reset();
    EXPECT_MENTIONS(connect(host).server.status(), "certificate");
    client_.identity = identity_;
    EXPECT_CODE(connect(host).server, kUnauthenticated);
    client_.identity = clients.issue("alice", "DNS:alice.test");
    EXPECT_EQ(connect(host).server.value().peer_subject(), "CN=alice");
  }
}

TEST_P(TlsTest, AServerTellsClientsWhichAuthoritiesItTrusts) {
  server_.client_ca_file = authority_.file();
  EXPECT_OK(version_with(TLS1_3_VERSION, true));
  EXPECT_EQ(authorities_named_, 1);
}

void use_tls_while_unwinding_at_exit() {
  static Runtime runtime({.workers = 1});
  Client::create({.insecure_skip_verify = true}).value();
  const auto unwind = [] {
    sleep_for_ever().IgnoreError();
    if (Client::create({.insecure_skip_verify = true}).ok()) std::fputs("still works", stderr);
  };
  runtime.spawn(unwind).detach();
  std::exit(0);
}

TEST(TlsDeathTest, FibersMayUseItWhileAStaticRuntimeUnwindsThem) {
  EXPECT_EXIT(use_tls_while_unwinding_at_exit(), ::testing::ExitedWithCode(0), "still works");
}

TEST_P(TlsTest, AChainMayHaveAnIntermediateAndShareAFileWithItsKey) {
  const Authority intermediate("intermediate", &authority_);
  const tls::Identity parts = intermediate.issue("a", "DNS:a.test");
  std::ofstream(parts.certificate_file, std::ios::app) << std::ifstream(parts.key_file).rdbuf();
  server_.identities = {{parts.certificate_file, parts.certificate_file}};
  EXPECT_OK(connect().client);
}

TEST_P(TlsTest, AnUntrustedChainIsRefusedByDefaultAndAcceptedOnlyOnRequest) {
  const Authority other("other");
  for (const std::string& trusted : {other.file(), std::string()}) {
    client_.ca_file = trusted;
    expect_distrust("a.test", "issuer");
  }
  client_.insecure_skip_verify = true;
  TlsEnds ends = connect();
  expect_talk(ends);
}

TEST_P(TlsTest, ACertificateForAnotherHostOrTimeIsRefused) {
  expect_distrust("b.test", "mismatch");
  expect_distrust("www.a.test", "mismatch");
  expect_distrust("127.0.0.2", "mismatch");
  server_.identities = {authority_.issue("old", "DNS:a.test", -60)};
  expect_distrust("a.test", "expired");
}

TEST_P(TlsTest, AHostThatWouldMatchTooMuchIsRefusedAndTheTransportClosed) {
  for (const std::string& host : std::vector<std::string>{"", ".test", {"a.test\0x", 8}}) {
    const TlsEnds ends = connect(host);
    EXPECT_CODE(ends.client, kInvalidArgument);
    EXPECT_CODE(ends.server, kDataLoss);
  }
}

TEST_P(TlsTest, Version12IsTheOldestThatEitherSideSpeaks) {
  for (const bool we_serve : {true, false}) {
    EXPECT_EQ(version_with(TLS1_2_VERSION, we_serve).value(), "TLSv1.2");
    const absl::Status status = version_with(TLS1_1_VERSION, we_serve).status();
    EXPECT_CODE(status, kAborted);
    EXPECT_MENTIONS(status, "protocol");
  }
}

TEST_P(TlsTest, AHandshakeWithASilentOrPlainPeerFailsAndClosesTheTransport) {
  const Server server = Server::create(server_).value();
  auto silent = MemoryStream::pair();
  {
    const Timeout timeout(1ms);
    EXPECT_TIMED_OUT(server.handshake(std::move(silent.first)));
  }
  EXPECT_ERRNO(silent.second.write("x"), EPIPE);

  auto plain = MemoryStream::pair();
  EXPECT_OK(plain.second.write_all("GET / HTTP/1.1\r\n\r\n"));
  EXPECT_CODE(server.handshake(std::move(plain.first)), kAborted);
  EXPECT_ERRNO(plain.second.write("x"), EPIPE);
}

TEST_P(TlsTest, AnEndWithoutCloseNotifyIsAnErrorAfterTheData) {
  TlsEnds ends = connect();
  EXPECT_OK(ends.client.value().write_all("part"));
  ASSERT_EQ(shutdown(client_fd_, SHUT_WR), 0);
  EXPECT_EQ(read_some(ends.server.value()).value(), "part");
  EXPECT_CODE(read_some(*ends.server), kDataLoss);
  EXPECT_CODE(read_some(*ends.server), kDataLoss);
}

TEST_P(TlsTest, OneReadTakesEveryRecordThatHasComeAndLeavesAFailureForTheNext) {
  TlsEnds ends = connect();
  EXPECT_OK(ends.client.value().write_all("one "));
  EXPECT_OK(ends.client->write_all("two"));
  inject("this is no TLS record");
  EXPECT_EQ(read_some(ends.server.value()).value(), "one two");
  EXPECT_CODE(read_some(*ends.server), kAborted);
}

TEST_P(TlsTest, AReaderTakesOverTheTransportFromOneThatLeaves) {
  TlsEnds ends = connect();
  const auto read_byte = [&] { return read_some(ends.server.value(), 1); };
  auto leaver = runtime_.spawn(read_byte);
  settle();
  auto second = runtime_.spawn(read_byte);
  auto third = runtime_.spawn(read_byte);
  settle();
  leaver.cancel();
  EXPECT_CANCELLED(leaver.join());
  EXPECT_OK(ends.client.value().write_all("xx"));
  EXPECT_EQ(second.join().value() + third.join().value(), "xx");
}

TEST_P(TlsTest, ALazyReadGivesItsBufferBackIfWhatHasComeIsNotYetData) {
  TlsEnds ends = connect();
  inject("\x17\x03");  // The start of a record.
  detail::LazyBuffer buffer(4096);
  auto reader = runtime_.spawn([&] { return ends.server.value().read_into(buffer); });
  settle();
  reader.cancel();
  EXPECT_CANCELLED(reader.join());
  EXPECT_FALSE(buffer.take());
}

TEST_P(TlsTest, AStreamThatIsDestroyedOrClosedByAnInterruptedCallerLooksCut) {
  tls::TlsStream abandoned = connect().server.value();
  EXPECT_CODE(read_some(abandoned), kDataLoss);

  TlsEnds interrupted = connect();
  {
    const Timeout timeout(0s);
    interrupted.client.value().close();
  }
  EXPECT_CODE(read_some(interrupted.server.value()), kDataLoss);
}

TEST_P(TlsTest, AfterATornWriteNeitherShutdownNorCloseTellsThePeerThatAllIsWell) {
  for (const bool by_closing : {true, false}) {
    TlsEnds ends = connect();
    tls::TlsStream& client = ends.client.value();
    auto writer = runtime_.spawn([&] { return client.write_all(std::string(4'000'000, 'x')); });
    settle();
    writer.cancel();
    EXPECT_CANCELLED(writer.join());
    if (by_closing) {
      client.close();
    } else {
      EXPECT_OK(client.shutdown_write());
    }
    absl::StatusOr<std::string> part = read_some(ends.server.value());
    while (part.ok() && !part->empty()) part = read_some(*ends.server);
    EXPECT_CODE(part, kDataLoss);
  }
}

TEST_P(TlsTest, AssignmentCutsTheFormerConnectionAndEmptiesTheSource) {
  TlsEnds former = connect();
  TlsEnds other = connect();
  former.client.value() = std::move(other.client.value());
  EXPECT_CODE(read_some(former.server.value()), kDataLoss);
  EXPECT_ERRNO(other.client->write_all("x"), EBADF);
  EXPECT_EQ(other.client->version(), "");
  EXPECT_OK(former.client->write_all("moved"));
  EXPECT_EQ(read_some(other.server.value()).value(), "moved");
}

TEST_P(TlsTest, AProtocolFailureStaysWithItsConnectionAndNeverReachesAnother) {
  TlsEnds broken = connect();
  inject("this is no TLS record");
  TlsEnds healthy = connect();
  // One worker, so both connections share an error queue.
  auto reader = runtime_.spawn([&] { return read_some(healthy.server.value()); });
  settle();
  runtime_.run([&] {
    EXPECT_CODE(read_some(broken.server.value()), kAborted);
    EXPECT_EQ(ERR_peek_error(), 0U);
    EXPECT_CODE(read_some(*broken.server), kAborted);
    EXPECT_CODE(broken.server->write_all("x"), kAborted);
    EXPECT_CODE(broken.server->shutdown_write(), kAborted);
    EXPECT_OK(healthy.client.value().write_all("fine"));
  });
  EXPECT_EQ(reader.join().value(), "fine");
}

TEST_P(TlsTest, JunkInTheThreadsErrorQueueFailsNothingAndIsNeverQuoted) {
  const auto leave_junk = [] { ERR_raise(ERR_LIB_SSL, SSL_R_BAD_LENGTH); };
  runtime_.run(leave_junk);
  leave_junk();
  TlsEnds ends = connect();
  auto reader = runtime_.spawn([&] {
    leave_junk();
    return read_some(ends.server.value());
  });
  settle();
  runtime_.run(leave_junk);
  leave_junk();
  EXPECT_OK(ends.client.value().write_all("fine"));
  EXPECT_EQ(reader.join().value_or("(failed)"), "fine");

  inject("this is no TLS record");
  leave_junk();
  EXPECT_EQ(read_some(*ends.server).status().ToString().find("bad length"), std::string::npos);
  leave_junk();
  const absl::Status refusal = Client::create({.ca_file = identity_.key_file}).status();
  EXPECT_EQ(refusal.ToString().find("bad length"), std::string::npos);
}

TEST_P(TlsTest, BadFilesAreRefusedAndNamed) {
  const auto expect_named = [](const auto& result, const std::string& file) {
    EXPECT_CODE(result, kInvalidArgument);
    EXPECT_MENTIONS(result.status(), file);
    EXPECT_EQ(ERR_peek_error(), 0U);
  };
  const std::string& certificate = identity_.certificate_file;
  const std::string& key = identity_.key_file;
  const std::string absent = key + ".absent";
  const std::string other_key = authority_.issue("b", "DNS:b.test").key_file;
  const std::vector<std::pair<tls::Identity, std::string>> cases = {
      {{absent, key}, absent},
      {{certificate, absent}, "No such file"},
      {{other_key, key}, other_key},
      {{certificate, authority_.file()}, authority_.file()},
      {{certificate, other_key}, other_key}};
  for (const auto& [identity, culprit] : cases) {
    expect_named(Server::create({.identities = {identity_, identity}}), culprit);
    expect_named(Client::create({.ca_file = authority_.file(), .identity = identity}), culprit);
  }
  expect_named(Client::create({.ca_file = absent}), absent);
  expect_named(Server::create({.identities = {identity_}, .client_ca_file = key}), key);
}

TEST_P(TlsTest, OptionsThatCannotWorkAreRefused) {
  EXPECT_CODE(Server::create({}), kInvalidArgument);
  EXPECT_CODE(Server::create({.identities = {identity_}, .alpn = {""}}), kInvalidArgument);
  EXPECT_CODE(Client::create({.alpn = {std::string(256, 'x')}}), kInvalidArgument);
}

class TlsDuplexTest : public Behaviour, protected Certified {};
INSTANTIATE_TEST_SUITE_P(, TlsDuplexTest, ::testing::ValuesIn(configs({1, 4})),
                         ::testing::PrintToStringParamName());

TEST_P(TlsDuplexTest, OneFiberReadsWhileAnotherWritesAtBothEnds) {
  const std::string data = noise(scaled(2'000'000));
  TlsEnds ends = shake_hands(runtime(), Client::create(client_).value(),
                             Server::create(server_).value(), MemoryStream::pair(5000), "a.test");
  std::vector<Fiber<>> fibers;
  for (tls::TlsStream* end : {&ends.client.value(), &ends.server.value()}) {
    fibers.push_back(runtime().spawn([&, end] { EXPECT_TRUE(read_to_end(*end) == data); }));
    fibers.push_back(runtime().spawn([&, end] {
      EXPECT_OK(end->write_all(data));
      EXPECT_OK(end->shutdown_write());
    }));
  }
  join_all(fibers);
}

// A client of plain OpenSSL, which has sent only the first record of a session ticket.
class SplitTicketTest : public TlsTest {
 protected:
  void SetUp() override {
    const std::shared_ptr<SSL_CTX> context = plain_context(identity_);
    SSL_CTX_set_num_tickets(context.get(), 0);
    SSL_CTX_set_max_send_fragment(context.get(), kRecord);
    peer_.reset(SSL_new(context.get()), SSL_free);
    SSL_set_fd(peer_.get(), transports_.second.fd());
    auto ours = runtime_.spawn(
        [&] { return Client::create(client_)->handshake(std::move(transports_.first), "a.test"); });
    ASSERT_EQ(complete(peer_.get(), SSL_accept), SSL_ERROR_NONE);
    stream_ = ours.join();

    const std::string padding(2 * kRecord, 'x');
    SSL_SESSION_set1_ticket_appdata(SSL_get_session(peer_.get()), padding.data(), padding.size());
    SSL_set0_wbio(peer_.get(), BIO_new(BIO_s_mem()));
    SSL_new_session_ticket(peer_.get());
    ASSERT_EQ(SSL_do_handshake(peer_.get()), 1);
    release(2 * kRecord - 1);
    reader_ = runtime_.spawn([&] { return read_some(*stream_); });
    settle();
  }

  // Sends that much of what the peer has written.
  void release(int most = 4096) {
    std::string bytes(most, '\0');
    bytes.resize(BIO_read(SSL_get_wbio(peer_.get()), bytes.data(), most));
    EXPECT_OK(transports_.second.write_all(bytes));
  }

  // Empty after close_notify.
  std::string read_at_peer() {
    std::string bytes(16, '\0');
    std::size_t size = 0;
    const int error = complete(
        peer_.get(), [&](SSL* ssl) { return SSL_read_ex(ssl, bytes.data(), bytes.size(), &size); });
    EXPECT_EQ(error, size > 0 ? SSL_ERROR_NONE : SSL_ERROR_ZERO_RETURN);
    return bytes.substr(0, size);
  }

  static constexpr int kRecord = 512;
  std::pair<UnixStream, UnixStream> transports_ = UnixStream::pair().value();
  std::shared_ptr<SSL> peer_;
  absl::StatusOr<tls::TlsStream> stream_;
  Fiber<absl::StatusOr<std::string>> reader_;
};
FIBERIO_ON_EACH_BACKEND(SplitTicketTest);

TEST_P(SplitTicketTest, AWriteWaitsUntilTheReaderHasTheRest) {
  auto writer = runtime_.spawn([&] { return stream_->write_all("ping"); });
  settle();
  release();
  ASSERT_OK(writer.join());
  EXPECT_EQ(read_at_peer(), "ping");
}

TEST_P(SplitTicketTest, AWriteFetchesTheRestIfTheReaderLeavesAndLosesNoDataBehindIt) {
  auto writer = runtime_.spawn([&] { return stream_->write_all("ping"); });
  settle();
  reader_ = {};
  EXPECT_EQ(SSL_write(peer_.get(), "pong", 4), 4);
  release();
  ASSERT_OK(writer.join());
  EXPECT_EQ(read_some(*stream_).value(), "pong");
}

TEST_P(SplitTicketTest, AShutdownWaitsTooAndMayBeRepeatedAfterATimeout) {
  {
    const Timeout timeout(2ms);
    EXPECT_TIMED_OUT(stream_->shutdown_write());
  }
  release();
  ASSERT_OK(stream_->shutdown_write());
  EXPECT_EQ(read_at_peer(), "");
}

}  // namespace
}  // namespace fiberio::test
