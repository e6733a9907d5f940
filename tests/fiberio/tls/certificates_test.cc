#include <string>
#include <string_view>

#include "fiberio/tls/authority.h"
#include "support/expect.h"

namespace fiberio::test {
namespace {

class CertificatesTest : public ::testing::Test {
 protected:
  TlsEnds meet(const tls::ClientOptions& client, const tls::ServerOptions& server,
               std::string_view host = "a.test") {
    return shake_hands(runtime_, tls::Client::create(client).value(),
                       tls::Server::create(server).value(), MemoryStream::pair(), host);
  }

  // What a client that trusts the root makes of a server with this identity.
  absl::Status verdict_on(const tls::Identity& identity, std::string_view host = "a.test") {
    return meet({.ca_file = root_.file()}, {.identities = {identity}}, host).client.status();
  }

  Runtime runtime_{{.workers = 1}};
  const Authority root_;
};

TEST_F(CertificatesTest, AHostInTheCommonNameAloneIsRefusedAndTheErrorSaysWhy) {
  for (const char* host : {"a.test", "127.0.0.1"}) {
    const absl::Status status = verdict_on(root_.issue(host, ""), host);
    EXPECT_CODE(status, kUnauthenticated);
    EXPECT_MENTIONS(status, "has no subjectAltName");
  }
  const absl::Status status = verdict_on(root_.issue("a.test", "IP:127.0.0.1"));
  EXPECT_CODE(status, kUnauthenticated);
  EXPECT_MENTIONS(status, "subjectAltName has no DNS name");
}

TEST_F(CertificatesTest, AnotherFaultIsNotBlamedOnTheSubjectAltName) {
  const Authority stranger("stranger");
  for (const tls::Identity& identity :
       {root_.issue("a.test", "DNS:b.test"), stranger.issue("a.test", "")}) {
    const absl::Status status = verdict_on(identity);
    EXPECT_CODE(status, kUnauthenticated);
    EXPECT_EQ(status.ToString().find("subjectAltName"), std::string::npos) << status;
  }
}

TEST_F(CertificatesTest, SniChoosesBySubjectAltNameAsAClientWouldCheckIt) {
  const tls::ServerOptions server = {
      .identities = {root_.issue("default", ""), root_.issue("a.test", ""),
                     root_.issue("too-wide", "DNS:*.test,DNS:w*.b.test"),
                     root_.issue("right", "IP:127.0.0.1,DNS:A.Test,DNS:*.b.test")}};
  const auto chosen_for = [&](std::string_view host) {
    return meet({.insecure_skip_verify = true}, server, host).client.value().peer_subject();
  };
  EXPECT_EQ(chosen_for("a.test"), "CN=right");
  EXPECT_EQ(chosen_for("www.b.test"), "CN=right");
  for (const char* host : {"b.test", "x.www.b.test", "www.a.test", "test"}) {
    EXPECT_EQ(chosen_for(host), "CN=default") << host;
  }
}

TEST_F(CertificatesTest, AnIntermediateIsTrustedWithoutItsRootAndVouchesOnlyForItsOwn) {
  const Authority issuer("issuer", &root_);
  const Authority sibling("sibling", &root_);
  const tls::Identity own = issuer.issue("own", "DNS:a.test");
  const tls::ClientOptions client = {.ca_file = issuer.file(), .identity = own};
  const tls::ServerOptions server = {.identities = {own}, .client_ca_file = issuer.file()};
  const TlsEnds ends = meet(client, server);
  EXPECT_OK(ends.client);
  EXPECT_OK(ends.server);

  for (const Authority* other : {&sibling, &root_}) {
    const tls::Identity foreign = other->issue("foreign", "DNS:a.test");
    EXPECT_CODE(meet(client, {.identities = {foreign}}).client, kUnauthenticated);
    EXPECT_CODE(meet({.ca_file = issuer.file(), .identity = foreign}, server).server,
                kUnauthenticated);
  }
}

}  // namespace
}  // namespace fiberio::test
