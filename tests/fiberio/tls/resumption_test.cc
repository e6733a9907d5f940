#include <array>
#include <atomic>
#include <cstdio>
#include <ctime>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "fiberio/tls/authority.h"
#include "fiberio/tls/plain_openssl.h"
#include "support/behaviour.h"
#include "support/descriptors.h"
#include "support/streams.h"
#include "tls/session_cache.h"

namespace {
std::atomic<std::time_t> seconds_skipped = 0;
}

// This takes the place of libc's, so that a test can skip hours.
// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): libc's name is reserved.
extern "C" std::time_t time(std::time_t* result) noexcept {
  timespec now = {};
  clock_gettime(CLOCK_REALTIME, &now);
  now.tv_sec += seconds_skipped;
  if (result != nullptr) *result = now.tv_sec;
  return now.tv_sec;
}

namespace fiberio::test {
namespace {

using Session = std::shared_ptr<SSL_SESSION>;

void skip_time(std::chrono::seconds time) { seconds_skipped += time.count(); }

// The openssl program, which is stopped after a minute.
class OpensslCommand {
 public:
  explicit OpensslCommand(const std::string& arguments)
      // NOLINTNEXTLINE(bugprone-command-processor,cert-env33-c): the test wrote the whole command.
      : output_(popen(("timeout 60 openssl " + arguments + " 2>&1 </dev/null").c_str(), "re"),
                pclose) {}

  // Reads up to a line that starts with the text, and returns the rest of that line.
  std::string line_after(std::string_view start) {
    for (std::array<char, 1024> line; std::fgets(line.data(), line.size(), output_.get());) {
      const std::string_view text(line.data());
      if (text.starts_with(start)) {
        return std::string(text.substr(start.size(), text.size() - start.size() - 1));
      }
    }
    return "(no such line)";
  }

  ~OpensslCommand() { line_after("(the end)"); }

 private:
  std::shared_ptr<std::FILE> output_;
};

// The parameter is the version of TLS, which only a peer of plain OpenSSL can insist on.
class ResumptionTest : public ::testing::TestWithParam<int> {
 protected:
  ~ResumptionTest() override { seconds_skipped = 0; }

  struct Visit {
    absl::StatusOr<tls::TlsStream> ours;
    Session theirs;
    [[nodiscard]] bool was_resumed() const { return ours.value().was_resumed(); }
  };

  std::shared_ptr<SSL_CTX> peer_context(const tls::Identity& identity) {
    const std::shared_ptr<SSL_CTX> context = plain_context(identity);
    SSL_CTX_set_max_proto_version(context.get(), GetParam());
    return context;
  }

  // A client of plain OpenSSL offers the session, whatever it is for, and reads one byte.
  Visit visit(const tls::Server& server, const Session& offered, const char* name = "a.test") {
    auto transports = UnixStream::pair().value();
    auto ours = runtime_.spawn([&] {
      absl::StatusOr<tls::TlsStream> stream = server.handshake(std::move(transports.first));
      if (stream.ok()) stream->write_all("x").IgnoreError();
      return stream;
    });
    const std::shared_ptr<SSL> peer(SSL_new(plain_client_.get()), SSL_free);
    SSL_set_fd(peer.get(), transports.second.fd());
    SSL_set_connect_state(peer.get());
    SSL_set_tlsext_host_name(peer.get(), name);
    if (offered) SSL_set_session(peer.get(), copy_of(*offered).get());
    complete(peer.get(), [byte = char()](SSL* ssl) mutable { return SSL_read(ssl, &byte, 1); });
    ERR_clear_error();
    return {.ours = ours.join(), .theirs = copy_of(*SSL_get_session(peer.get()))};
  }

  // Our client reads one byte from a server of plain OpenSSL, which resumes whatever it can.
  absl::StatusOr<tls::TlsStream> call(const tls::Client& client, std::string_view host = "a.test") {
    auto transports = UnixStream::pair().value();
    auto ours = runtime_.spawn([&] {
      absl::StatusOr<tls::TlsStream> stream = client.handshake(std::move(transports.first), host);
      if (stream.ok()) read_some(*stream).IgnoreError();
      return stream;
    });
    answer(transports.second.fd());
    last_peer_ = std::move(transports.second);
    return ours.join();
  }

  void answer(int fd) {
    const std::shared_ptr<SSL> peer(SSL_new(plain_server_.get()), SSL_free);
    SSL_set_fd(peer.get(), fd);
    SSL_set_accept_state(peer.get());
    complete(peer.get(), [](SSL* ssl) { return SSL_write(ssl, "x", 1); });
    ERR_clear_error();
  }

  static Session copy_of(const SSL_SESSION& session) {
    return {SSL_SESSION_dup(&session), SSL_SESSION_free};
  }
  static std::string version_flag() { return GetParam() == TLS1_3_VERSION ? "-tls1_3" : "-tls1_2"; }
  tls::Client new_client() { return tls::Client::create({.ca_file = authority_.file()}).value(); }

  Runtime runtime_{{.workers = 1}};
  const Authority authority_;
  const tls::Identity identity_ = authority_.issue("a", "DNS:a.test,DNS:*.a.test,IP:127.0.0.1");
  std::shared_ptr<SSL_CTX> plain_server_ = peer_context(identity_);
  std::shared_ptr<SSL_CTX> plain_client_ = peer_context(authority_.issue("alice", ""));
  std::optional<UnixStream> last_peer_;  // The other end of the last call.
  const tls::Client client_ = new_client();
  const tls::Server server_ =
      tls::Server::create({.identities = {identity_, authority_.issue("b", "DNS:b.test")},
                           .client_ca_file = authority_.file()})
          .value();
};
INSTANTIATE_TEST_SUITE_P(, ResumptionTest, ::testing::Values(TLS1_2_VERSION, TLS1_3_VERSION),
                         [](const auto& version) {
                           return version.param == TLS1_3_VERSION ? "tls1_3" : "tls1_2";
                         });

TEST_P(ResumptionTest, OpensslSClientResumesWithOurServer) {
  const tls::Server server = tls::Server::create({.identities = {identity_}}).value();
  TcpListener listener = loopback_listener();
  const TemporaryFolder folder;
  for (const bool resumes : {false, true}) {
    auto served = runtime_.spawn([&] {
      tls::TlsStream stream = server.handshake(listener.accept().value()).value();
      stream.close();
      return stream.was_resumed();
    });
    OpensslCommand s_client("s_client -ign_eof -connect " + listener.local_address().to_string() +
                            (resumes ? " -sess_in " : " -sess_out ") + folder.file("session") +
                            " " + version_flag());
    ASSERT_TRUE(s_client.line_after(resumes ? "Reused, " : "New, ").starts_with("TLS"));
    EXPECT_EQ(served.join(), resumes);
  }
}

TEST_P(ResumptionTest, OurClientResumesWithOpensslSServerByTicketOrById) {
  for (const char* tickets : {"", " -no_ticket"}) {
    OpensslCommand s_server("s_server -rev -naccept 3 -accept 127.0.0.1:0 -cert " +
                            identity_.certificate_file + " -key " + identity_.key_file + " " +
                            version_flag() + tickets);
    const std::string address = s_server.line_after("ACCEPT ");
    const tls::Client client = new_client();
    for (const bool resumes : {false, true, true}) {
      tls::TlsStream stream = client.connect(address).value();
      EXPECT_OK(stream.write_all("ping\n"));
      EXPECT_EQ(read_exactly(stream, 5).value(), "gnip\n");
      EXPECT_EQ(stream.was_resumed(), resumes) << tickets;
      EXPECT_EQ(stream.peer_subject(), "CN=a");
      EXPECT_OK(stream.finish());
    }
  }
}

TEST_P(ResumptionTest, AServerResumesATicketOnlyUnderTheNameThatItWasFor) {
  for (const char* name : {"a.test", "b.test"}) {
    const Session session = visit(server_, nullptr, name).theirs;
    const Visit again = visit(server_, session, name);
    EXPECT_TRUE(again.was_resumed());
    EXPECT_EQ(again.ours->peer_subject(), "CN=alice");
    EXPECT_EQ(again.ours->server_name(), name);
    const char* other_identity = name == std::string("a.test") ? "b.test" : "a.test";
    for (const char* other : {other_identity, "www.a.test"}) {
      EXPECT_FALSE(visit(server_, session, other).was_resumed()) << name << " as " << other;
    }
  }
  EXPECT_FALSE(visit(server_, visit(server_, nullptr, nullptr).theirs).was_resumed());
}

TEST_P(ResumptionTest, ATicketFromAServerThatAskedForNoCertificateOpensNoOther) {
  const tls::Server open = tls::Server::create({.identities = {identity_}}).value();
  EXPECT_FALSE(visit(server_, visit(open, nullptr).theirs).was_resumed());
}

TEST_P(ResumptionTest, AClientThatAReloadNoLongerTrustsCannotResume) {
  const Session session = visit(server_, nullptr).theirs;
  ASSERT_TRUE(visit(server_, session).was_resumed());
  const Authority other("other");
  ASSERT_OK(server_.reload({.identities = {identity_}, .client_ca_file = other.file()}));
  EXPECT_CODE(visit(server_, session).ours, kUnauthenticated);
}

TEST_P(ResumptionTest, NeitherSideResumesOnceThePeersCertificateHasExpired) {
  plain_client_ = plain_server_ = peer_context(authority_.issue("brief", "DNS:a.test", 1800));
  Session session = visit(server_, nullptr).theirs;
  EXPECT_OK(call(client_));
  skip_time(20min);
  const Visit again = visit(server_, session);
  EXPECT_TRUE(again.was_resumed());
  EXPECT_TRUE(call(client_).value().was_resumed());
  skip_time(20min);
  EXPECT_MENTIONS(visit(server_, again.theirs).ours.status(), "expired");
  EXPECT_MENTIONS(call(client_).status(), "expired");
}

TEST_P(ResumptionTest, ResumingDoesNotProlongASession) {
  SSL_CTX_set_timeout(plain_server_.get(), 100'000);
  Session session;
  for (const bool resumes : {false, true, true, false, true}) {
    const Visit next = visit(server_, session);
    session = next.theirs;
    EXPECT_EQ(next.was_resumed(), resumes);
    EXPECT_EQ(call(client_).value().was_resumed(), resumes);
    skip_time(50min);
  }
}

TEST_P(ResumptionTest, TheTicketKeyChangesAndTheFormerOneStillDecrypts) {
  const auto key_name = [](const Session& session) {
    const unsigned char* ticket = nullptr;
    std::size_t size = 0;
    SSL_SESSION_get0_ticket(session.get(), &ticket, &size);
    return std::string(ticket, ticket + std::min<std::size_t>(size, 16));
  };
  const Session first = visit(server_, nullptr).theirs;
  skip_time(90min);
  const Session late = visit(server_, nullptr).theirs;
  EXPECT_EQ(key_name(late), key_name(first));
  skip_time(60min);
  EXPECT_NE(key_name(visit(server_, nullptr).theirs), key_name(first));
  EXPECT_TRUE(visit(server_, late).was_resumed());
}

TEST_P(ResumptionTest, AClientResumesOnlyItsOwnSessionsAndOnlyWithTheirHost) {
  EXPECT_OK(call(client_));
  EXPECT_CODE(call(client_, "b.test"), kUnauthenticated);
  EXPECT_FALSE(call(client_, "www.a.test").value().was_resumed());
  EXPECT_FALSE(call(new_client()).value().was_resumed());
  EXPECT_TRUE(call(tls::Client(client_), "A.Test.").value().was_resumed());
}

TEST_P(ResumptionTest, EachPortHasItsOwnSessions) {
  std::array listeners = {loopback_listener(), loopback_listener()};
  for (const bool resumes : {false, true}) {
    for (TcpListener& listener : listeners) {
      auto ours = runtime_.spawn([&] {
        tls::TlsStream stream = client_.connect(listener.local_address().to_string()).value();
        EXPECT_OK(read_some(stream));
        return stream.was_resumed();
      });
      const TcpStream accepted = listener.accept().value();
      answer(accepted.fd());
      EXPECT_EQ(ours.join(), resumes);
    }
  }
}

TEST_P(ResumptionTest, ASessionSurvivesACutButNotAProtocolFailure) {
  SSL_CTX_set_num_tickets(plain_server_.get(), 1);
  EXPECT_OK(call(client_));  // The stream is destroyed without close_notify.
  tls::TlsStream stream = call(client_).value();
  EXPECT_TRUE(stream.was_resumed());
  EXPECT_OK(last_peer_->write_all("this is no TLS record"));
  EXPECT_CODE(read_some(stream), kAborted);
  EXPECT_FALSE(call(client_).value().was_resumed());
}

class Tls13ResumptionTest : public ResumptionTest {
 protected:
  // Counts the handshakes that resume, while the server sends no more tickets.
  std::size_t use_up_tickets() {
    SSL_CTX_set_num_tickets(plain_server_.get(), 0);
    std::size_t count = 0;
    while (count < 100 && call(client_).value().was_resumed()) ++count;
    return count;
  }
};
INSTANTIATE_TEST_SUITE_P(, Tls13ResumptionTest, ::testing::Values(TLS1_3_VERSION));

TEST_P(Tls13ResumptionTest, AClientUsesEachTicketOnceAndKeepsOnlySoManyOfOneServers) {
  SSL_CTX_set_num_tickets(plain_server_.get(), detail::SessionCache::kMostForOneServer + 5);
  EXPECT_OK(call(client_));
  EXPECT_EQ(use_up_tickets(), detail::SessionCache::kMostForOneServer);
}

TEST_P(Tls13ResumptionTest, AFullCacheDropsItsOldestSessions) {
  using detail::SessionCache;
  SSL_CTX_set_num_tickets(plain_server_.get(), SessionCache::kMostForOneServer);
  EXPECT_OK(call(client_));
  SSL_CTX_set_num_tickets(plain_server_.get(), SessionCache::kMostForOneServer - 1);
  constexpr std::size_t kOthers = SessionCache::kMostSessions / SessionCache::kMostForOneServer;
  for (std::size_t i = 0; i < kOthers; ++i) EXPECT_OK(call(client_, std::to_string(i) + ".a.test"));
  EXPECT_EQ(use_up_tickets(), kOthers);
}

TEST_P(Tls13ResumptionTest, OurOwnEndsResumeAndStillSayWhatWasAgreed) {
  const tls::Client client =
      tls::Client::create(
          {.ca_file = authority_.file(), .alpn = {"h2"}, .identity = authority_.issue("bob", "")})
          .value();
  ASSERT_OK(server_.reload(
      {.identities = {identity_}, .alpn = {"h2"}, .client_ca_file = authority_.file()}));
  for (const bool resumes : {false, true, true, true}) {
    TlsEnds ends = shake_hands(runtime_, client, server_, MemoryStream::pair(), "a.test");
    EXPECT_OK(ends.server.value().write_all("x"));
    EXPECT_OK(read_some(ends.client.value()));
    for (const tls::TlsStream* end : {&*ends.client, &*ends.server}) {
      EXPECT_EQ(end->was_resumed(), resumes);
      EXPECT_EQ(end->alpn(), "h2");
      EXPECT_EQ(end->server_name(), "a.test");
    }
    EXPECT_EQ(ends.client->peer_subject(), "CN=a");
    EXPECT_EQ(ends.server->peer_subject(), "CN=bob");
  }
}

// Its close is a bare one, with most of its bytes still unsent. Any unread input would drop them.
TEST_P(ResumptionTest, AStockClientThatOnlyWritesAndClosesLosesNothing) {
  StreamPair pair = StreamPair::connect();
  EXPECT_OK(pair.server.set_buffer_sizes({.receive = 16 << 10}));
  EXPECT_OK(pair.client.set_buffer_sizes({.send = 200 << 10}));
  Fd client(pair.client.release().value());
  auto accepted = runtime_.spawn([&] { return server_.handshake(std::move(pair.server)); });
  const std::shared_ptr<SSL> peer(SSL_new(plain_client_.get()), SSL_free);
  SSL_set_fd(peer.get(), client.get());
  ASSERT_EQ(complete(peer.get(), SSL_connect), SSL_ERROR_NONE);
  tls::TlsStream stream = accepted.join().value();

  const std::string message = noise(std::size_t{150} << 10);
  ASSERT_EQ(SSL_write(peer.get(), message.data(), static_cast<int>(message.size())),
            std::ssize(message));
  SSL_shutdown(peer.get());
  client.close();
  EXPECT_TRUE(read_to_end(stream) == message);
}

}  // namespace
}  // namespace fiberio::test
