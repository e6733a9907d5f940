#include <sys/stat.h>

#include <atomic>
#include <fstream>
#include <string>
#include <vector>

#include "fiberio/tls/authority.h"
#include "support/behaviour.h"
#include "support/streams.h"

namespace fiberio::test {
namespace {

class ReloadTest : public ::testing::Test {
 protected:
  TlsEnds connect(const tls::Server& server) {
    return shake_hands(runtime_, client_, server, MemoryStream::pair(), "a.test");
  }
  std::string subject_of(const tls::Server& server) {
    return connect(server).client.value().peer_subject();
  }
  static void overwrite(const std::string& file, const std::string& source) {
    std::ofstream(file) << std::ifstream(source).rdbuf();
  }

  Runtime runtime_{{.workers = 1}};
  const Authority authority_;
  const tls::Identity first_ = authority_.issue("first", "DNS:a.test");
  const tls::Identity second_ = authority_.issue("second", "DNS:a.test");
  const tls::Client client_ = tls::Client::create({.ca_file = authority_.file()}).value();
  const tls::Server server_ = tls::Server::create({.identities = {first_}}).value();
};

TEST_F(ReloadTest, EveryCopyShowsTheNewCertificateAndOpenConnectionsGoOn) {
  const std::vector<tls::Server> copies = {server_};
  TlsEnds open = connect(server_);
  overwrite(first_.certificate_file, second_.certificate_file);
  overwrite(first_.key_file, second_.key_file);
  EXPECT_EQ(subject_of(server_), "CN=first");
  ASSERT_OK(server_.reload());

  // This also gives the client tickets for the former certificate.
  EXPECT_OK(open.server.value().write_all("still here"));
  EXPECT_EQ(read_some(open.client.value()).value(), "still here");
  EXPECT_EQ(subject_of(server_), "CN=second");
  EXPECT_EQ(subject_of(copies.front()), "CN=second");
}

TEST_F(ReloadTest, BadFilesAreNamedAndChangeNothing) {
  const std::string absent = first_.key_file + ".absent";
  const absl::Status status = server_.reload({.identities = {second_}, .client_ca_file = absent});
  EXPECT_CODE(status, kInvalidArgument);
  EXPECT_MENTIONS(status, absent);
  EXPECT_CODE(server_.reload({}), kInvalidArgument);
  EXPECT_OK(server_.reload());  // The options that failed were not kept.

  overwrite(first_.certificate_file, second_.certificate_file);  // The key has yet to follow.
  EXPECT_MENTIONS(runtime_.run([&] { return server_.reload(); }), "does not match");
  EXPECT_EQ(subject_of(server_), "CN=first");
}

TEST_F(ReloadTest, NewOptionsServeForLaterReloadsToo) {
  ASSERT_OK(server_.reload({.identities = {second_}}));
  ASSERT_OK(server_.reload());
  EXPECT_EQ(subject_of(server_), "CN=second");
}

TEST_F(ReloadTest, AFileThatIsSlowToReadHoldsUpNeitherTheWorkerNorHandshakes) {
  const std::string pipe = second_.key_file + ".pipe";
  ASSERT_EQ(mkfifo(pipe.c_str(), 0600), 0);
  auto reloader = runtime_.spawn(
      [&] { return server_.reload({.identities = {{second_.certificate_file, pipe}}}); });
  {
    std::ofstream key(pipe);  // This returns once the reload has opened the other end.
    EXPECT_EQ(subject_of(server_), "CN=first");
    key << std::ifstream(second_.key_file).rdbuf();
  }
  EXPECT_OK(reloader.join());
  EXPECT_EQ(subject_of(server_), "CN=second");
}

TEST_F(ReloadTest, HandshakesAndResumptionsRunOnManyThreadsThroughReloads) {
  Runtime runtime({.workers = 4});
  std::atomic<bool> is_done = false;
  std::vector<Fiber<>> callers;
  callers.reserve(4);
  for (int i = 0; i < 4; ++i) {
    callers.push_back(runtime.spawn([&] {
      do {
        TlsEnds ends = shake_hands(runtime, client_, server_, MemoryStream::pair(), "a.test");
        EXPECT_OK(ends.server.value().write_all("x"));
        EXPECT_EQ(read_some(ends.client.value()).value(), "x");
      } while (!is_done);
    }));
  }
  auto other = runtime.spawn([&] {
    for (int i = 0; i < 10; ++i) EXPECT_OK(server_.reload());
  });
  for (int i = 0; i < 20; ++i) {
    const bool is_first = i % 2 == 0;
    EXPECT_OK(server_.reload({.identities = {is_first ? first_ : second_}}));
    EXPECT_EQ(subject_of(server_), is_first ? "CN=first" : "CN=second");
  }
  other.join();
  is_done = true;
  join_all(callers);
}

}  // namespace
}  // namespace fiberio::test
