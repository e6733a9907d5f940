#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "fiberio/tls/authority.h"
#include "fiberio/tls/plain_openssl.h"
#include "support/behaviour.h"
#include "support/descriptors.h"
#include "support/heap.h"
#include "support/streams.h"

namespace fiberio::test {
namespace {

// Both ends of each connection are in this process, so every figure is for the two together.
class IdleTlsTest : public OnEachBackend {
 protected:
  // The smallest buffer that either end could be holding is a page.
  static constexpr std::int64_t kMostOverBare = 3072;
  using Wait = void (*)(Stream&);

  // What each call of `add` leaves on the heap. The caches of malloc and the worker change between
  // some calls, so it is the median.
  static std::int64_t cost_of(const std::function<void()>& add) {
    std::array<std::int64_t, kSanitized ? 5 : 15> costs = {};
    for (std::int64_t& cost : costs) {
      const std::int64_t before = live_heap_bytes();
      add();
      settle();
      cost = live_heap_bytes() - before;
    }
    std::ranges::sort(costs);
    return costs[costs.size() / 2];
  }

  // Two SSL objects that have exchanged data, with the same checks, tickets and cache as ours.
  std::int64_t cost_of_bare_openssl() {
    const std::shared_ptr<SSL_CTX> context = plain_context(identity_);
    SSL_CTX_set_mode(context.get(), SSL_MODE_RELEASE_BUFFERS);
    SSL_CTX_load_verify_file(context.get(), authority_.file().c_str());
    std::vector<std::shared_ptr<SSL>> kept;
    std::vector<std::shared_ptr<SSL_SESSION>> cached;
    return cost_of([&] {
      std::array<int, 2> fds = {};
      socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, fds.data());
      const Fd near(fds[0]);
      const Fd far(fds[1]);
      SSL* client = kept.emplace_back(SSL_new(context.get()), SSL_free).get();
      SSL* server = kept.emplace_back(SSL_new(context.get()), SSL_free).get();
      SSL_set_fd(client, near.get());
      SSL_set_fd(server, far.get());
      SSL_set_verify(client, SSL_VERIFY_PEER, nullptr);
      SSL_connect(client);
      SSL_accept(server);
      EXPECT_EQ(SSL_connect(client), 1);
      EXPECT_EQ(SSL_accept(server), 1);
      for (const auto& [from, to] : {std::pair(server, client), std::pair(client, server)}) {
        char byte = 'x';
        EXPECT_EQ(SSL_write(from, &byte, 1) + SSL_read(to, &byte, 1), 2);
      }
      cached.emplace_back(SSL_SESSION_dup(SSL_get_session(client)), SSL_SESSION_free);
    });
  }

  // Calls use(client, server) on each new connection, and then leaves each end in wait(end).
  void expect_no_buffers(const std::function<void(Stream&, Stream&)>& use, Wait wait) {
    const tls::Server server = tls::Server::create({.identities = {identity_}}).value();
    const tls::Client client = tls::Client::create({.ca_file = authority_.file()}).value();
    std::vector<std::unique_ptr<TlsEnds>> kept;
    std::vector<Fiber<>> waiters;
    const std::int64_t cost = cost_of([&] {
      // Each has its own host, so that none resumes and all are like the bare ones.
      const std::string host = std::to_string(kept.size()) + ".a.test";
      runtime_.run([&] {
        TlsEnds& ends = *kept.emplace_back(std::make_unique<TlsEnds>(
            shake_hands(runtime_, client, server, StreamPair::connect(), host)));
        use(ends.client.value(), ends.server.value());
        for (Stream* end : {&*ends.client, &*ends.server}) {
          waiters.push_back(runtime_.spawn([wait, end] { wait(*end); }));
        }
      });
    });
    const std::int64_t bare = cost_of_bare_openssl();
    EXPECT_LT(cost - bare, kMostOverBare) << "beside " << bare;
  }

  void transfer(Stream& from, Stream& to) {
    auto writer = runtime_.spawn([&] { EXPECT_OK(from.write_all(message_)); });
    EXPECT_TRUE(read_exactly(to, message_.size()).value() == message_);
    writer.join();
  }

  void expect_no_buffers_after_transfers(Wait wait) {
    const auto both_ways = [this](Stream& client, Stream& server) {
      transfer(client, server);
      transfer(server, client);
    };
    expect_no_buffers(both_ways, wait);
  }

  static void do_nothing(Stream& /*end*/) {}

  Runtime runtime_{{.workers = 1, .backend = GetParam()}};
  const Authority authority_;
  const tls::Identity identity_ = authority_.issue("a", "DNS:*.a.test");
  const std::string message_ = noise(150'000);
};
FIBERIO_ON_EACH_BACKEND(IdleTlsTest);

TEST_P(IdleTlsTest, ANewConnectionHoldsNoBuffer) {
  expect_no_buffers([](Stream&, Stream&) {}, do_nothing);
}

TEST_P(IdleTlsTest, NorDoesOneThatNobodyReads) { expect_no_buffers_after_transfers(do_nothing); }

TEST_P(IdleTlsTest, NorDoesOneThatWaitsInRead) {
  expect_no_buffers_after_transfers([](Stream& end) { EXPECT_CANCELLED(read_some(end, 1)); });
}

TEST_P(IdleTlsTest, NorDoesOneThatWaitsInABufferedReader) {
  expect_no_buffers_after_transfers(
      [](Stream& end) { EXPECT_CANCELLED(BufferedReader(end).read_line()); });
}

TEST_P(IdleTlsTest, NorDoesOneThatWaitsInCopy) {
  expect_no_buffers_after_transfers([](Stream& end) { EXPECT_CANCELLED(copy(end, end)); });
}

TEST_P(IdleTlsTest, NorDoesOneThatWaitsInSelect) {
  expect_no_buffers_after_transfers(
      [](Stream& end) { EXPECT_CANCELLED(select(on_readable(end))); });
}

TEST_P(IdleTlsTest, AFewUnreadBytesDoNotHoldALargeBuffer) {
  const auto leave_close_notify_unread = [](Stream& client, Stream& server) {
    EXPECT_OK(client.write_all("x"));
    EXPECT_OK(client.shutdown_write());
    EXPECT_EQ(read_some(server, 1).value(), "x");
  };
  expect_no_buffers(leave_close_notify_unread, do_nothing);
}

}  // namespace
}  // namespace fiberio::test
