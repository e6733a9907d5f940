#include <set>
#include <string>

#include "fiberio/testing/hosts.h"
#include "fiberio/tls/authority.h"

namespace fiberio::test {
namespace {

class SimulatedTls : public ::testing::Test {
 protected:
  static Host& add_tls_echo_server(const tls::Server& server) {
    return add_server("db", [server](TcpStream& client) {
      absl::StatusOr<tls::TlsStream> stream = server.handshake(std::move(client));
      return stream.ok() ? copy(*stream, *stream).status() : stream.status();
    });
  }

  [[nodiscard]] tls::TlsStream connect() const {
    return tls::Client::create({.ca_file = authority_.file()})
        ->handshake(TcpStream::connect("db:7000").value(), "db")
        .value();
  }

  const Authority authority_;
  const tls::Identity identity_ = authority_.issue("db", "DNS:db");
  const tls::Server server_ = tls::Server::create({.identities = {identity_}}).value();
};

TEST_F(SimulatedTls, CrossesHostsAndACrashIsNeverACleanEnd) {
  for_seeds(10, [&] {
    Host& db = add_tls_echo_server(server_);
    tls::TlsStream stream = connect();
    EXPECT_OK(echo_through(stream, noise(50'000)));
    db.restart();
    EXPECT_ERRNO(echo_through(stream, "anybody?"), ECONNRESET);
    stream = connect();
    EXPECT_OK(echo_through(stream, "again"));
  });
}

// An ECDSA signature has one of three sizes, by chance.
TEST_F(SimulatedTls, OneSeedIsOneHistoryThoughOpensslHasRandomNumbersOfItsOwn) {
  std::set<std::string> histories;
  for (int run = 0; run < 12; ++run) {
    const absl::Status status = testing::simulate(1, [&] {
      add_tls_echo_server(server_);
      tls::TlsStream stream = connect();
      EXPECT_OK(echo_through(stream, "hello"));
      return absl::UnknownError("to show the events");
    });
    histories.emplace(status.message());
  }
  EXPECT_EQ(histories.size(), 1U);
}

TEST_F(SimulatedTls, CredentialsOnTheHostsDiskComeBeforeRealOnes) {
  const tls::Identity other = authority_.issue("other", "DNS:other");
  const std::string certificate = read_file(identity_.certificate_file).value();
  const std::string key = read_file(identity_.key_file).value();
  for_seeds(1, [&] {
    EXPECT_OK(File::open(other.certificate_file, File::Mode::create)->write_at(0, certificate));
    EXPECT_OK(File::open("db.key", File::Mode::create)->write_at(0, key));
    const tls::Server server =
        tls::Server::create({.identities = {{other.certificate_file, "db.key"}}}).value();
    EXPECT_OK(server.reload());
    add_tls_echo_server(server);
    tls::TlsStream stream = connect();
    EXPECT_OK(echo_through(stream, "hello"));
  });
}

}  // namespace
}  // namespace fiberio::test
