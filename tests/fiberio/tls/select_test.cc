#include <cerrno>
#include <string>
#include <utility>

#include "fiberio/tls/authority.h"
#include "support/behaviour.h"
#include "support/descriptors.h"
#include "support/streams.h"

namespace fiberio::test {
namespace {

// The test stands between the server and the client, and passes ciphertext on as it sees fit.
class TlsSelectTest : public OnEachBackend {
 protected:
  void SetUp() override {
    const Fiber<> up = runtime_.spawn([this] { copy(near_.second, far_.first).IgnoreError(); });
    const Fiber<> down = runtime_.spawn([this] { copy(far_.first, near_.second).IgnoreError(); });
    ends_ = shake_hands(runtime_, tls::Client::create({.ca_file = authority_.file()}).value(),
                        tls::Server::create({.identities = {identity_}}).value(),
                        std::pair(std::move(near_.first), std::move(far_.second)), "a.test");
    ASSERT_OK(ends_.client);
    ASSERT_OK(ends_.server);
  }

  // What the server sends for `text`. The first time, that starts with its session tickets.
  std::string sealed(std::string_view text) {
    EXPECT_OK(ends_.server->write_all(text));
    return read_some(far_.first, 1 << 16).value();
  }
  void deliver(std::string_view bytes) { EXPECT_OK(near_.second.write_all(bytes)); }
  Stream& client() { return *ends_.client; }
  bool is_ready() { return select(on_readable(client()), otherwise()).value() == 0; }
  Fiber<absl::Status> start_select() {
    Fiber<absl::Status> fiber =
        runtime_.spawn([this] { return select(on_readable(client())).status(); });
    settle();
    return fiber;
  }
  static bool is_waiting(Fiber<absl::Status>& fiber) {
    settle();
    return select(on_finish(fiber), otherwise()).value() == 1;
  }

  Runtime runtime_{{.workers = 1, .backend = GetParam()}};
  const Authority authority_;
  const tls::Identity identity_ = authority_.issue("a", "DNS:a.test");
  std::pair<UnixStream, UnixStream> near_ = UnixStream::pair().value();
  std::pair<MemoryStream, MemoryStream> far_ = MemoryStream::pair();
  TlsEnds ends_;
};
FIBERIO_ON_EACH_BACKEND(TlsSelectTest);

TEST_P(TlsSelectTest, TicketsAndAPartialRecordDoNotMakeItReady) {
  const std::string bytes = sealed("hello");
  ASSERT_GT(bytes.size(), 100);  // So there are tickets.
  for (const char byte : bytes) {
    EXPECT_FALSE(is_ready());
    deliver({&byte, 1});
  }
  EXPECT_TRUE(is_ready());
  EXPECT_EQ(read_some(client()).value(), "hello");
  EXPECT_FALSE(is_ready());
}

TEST_P(TlsSelectTest, AWaitGoesOnUntilTheRecordIsWhole) {
  const std::string bytes = sealed("hello");
  Fiber<absl::Status> selecting = start_select();
  deliver(bytes.substr(0, bytes.size() - 1));
  EXPECT_TRUE(is_waiting(selecting));
  selecting.cancel();
  EXPECT_CANCELLED(selecting.join());

  Fiber<> rest = runtime_.spawn([&] {
    EXPECT_OK(this_fiber::sleep_for(200us));
    deliver(bytes.substr(bytes.size() - 1));
  });
  EXPECT_OK(select(on_readable(client())));
  EXPECT_EQ(read_some(client()).value(), "hello");
  rest.join();
}

TEST_P(TlsSelectTest, RecordsThatAreDecryptedOrBufferedCount) {
  std::string bytes = sealed("ab");
  bytes += sealed("c");
  deliver(bytes);
  for (const char* expected : {"a", "b", "c"}) {
    EXPECT_EQ(read_some(client(), 1).value(), expected);
    EXPECT_EQ(is_ready(), *expected != 'c');
  }
}

TEST_P(TlsSelectTest, ItSeesWhatAnotherReaderHasFetchedAndLeft) {
  Fiber<std::string> reader = runtime_.spawn([this] { return read_some(client(), 1).value(); });
  settle();
  Fiber<absl::Status> selecting = start_select();
  deliver(sealed("ab"));
  EXPECT_EQ(reader.join(), "a");
  EXPECT_OK(selecting.join());
}

TEST_P(TlsSelectTest, ItTakesOverFromAReaderThatGivesUp) {
  Fiber<> reader = runtime_.spawn([this] { EXPECT_CANCELLED(read_some(client())); });
  settle();
  Fiber<absl::Status> selecting = start_select();
  reader.cancel();
  reader.join();
  EXPECT_TRUE(is_waiting(selecting));
  deliver(sealed("a"));
  EXPECT_OK(selecting.join());
}

TEST_P(TlsSelectTest, TheEndCounts) {
  Fiber<absl::Status> selecting = start_select();
  EXPECT_OK(ends_.server->shutdown_write());
  deliver(read_to_end(far_.first));
  EXPECT_OK(selecting.join());
  EXPECT_EQ(read_some(client()).value(), "");
  EXPECT_TRUE(is_ready());
}

TEST_P(TlsSelectTest, ACutCountsAndIsLeftForTheReadToReport) {
  Fiber<absl::Status> selecting = start_select();
  near_.second.close();
  EXPECT_OK(selecting.join());
  EXPECT_CODE(read_some(client()), kDataLoss);
}

TEST_P(TlsSelectTest, SoDoesABadRecord) {
  std::string bytes = sealed("hello");
  bytes.back() ^= 1;
  deliver(bytes);
  EXPECT_TRUE(is_ready());
  EXPECT_CODE(read_some(client()), kAborted);
}

TEST_P(TlsSelectTest, SoDoesAClose) {
  Fiber<absl::Status> selecting = start_select();
  client().close();
  EXPECT_OK(selecting.join());
  EXPECT_ERRNO(read_some(client()), EBADF);
}

TEST_P(TlsSelectTest, ItWorksOverAMemoryStream) {
  Fiber<absl::Status> selecting =
      runtime_.spawn([this] { return select(on_readable(*ends_.server)).status(); });
  EXPECT_OK(client().write_all("hello"));
  const std::string bytes = read_some(near_.second).value();
  EXPECT_OK(far_.first.write_all(bytes.substr(0, 9)));
  EXPECT_TRUE(is_waiting(selecting));
  EXPECT_OK(far_.first.write_all(bytes.substr(9)));
  EXPECT_OK(selecting.join());
  EXPECT_EQ(read_some(*ends_.server).value(), "hello");
}

}  // namespace
}  // namespace fiberio::test
