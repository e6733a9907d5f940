// This program defines getaddrinfo, so no lookup leaves it.

#include <netdb.h>
#include <sys/socket.h>

#include <atomic>
#include <cerrno>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include <absl/strings/ascii.h>

#include "support/behaviour.h"
#include "support/descriptors.h"
#include "support/gate.h"

namespace fiberio::test {
namespace {

using Addresses = std::vector<Address>;

struct Resolver {
  // An address with port 0 gets the port that was asked for.
  std::map<std::string, Addresses> hosts;
  Gate slow;  // Holds up lookups of slow.test and the names under it.
  std::atomic<int> lookups = 0;
  std::atomic<int> answers_given = 0;
  std::atomic<int> answers_freed = 0;
};

Resolver* resolver = nullptr;

struct Answer : addrinfo {
  Address address;
};

int look_up(const std::string& name, const std::string& port, addrinfo** list) {
  Resolver& own = *resolver;
  ++own.lookups;
  if (name == "broken.test") return EAI_AGAIN;
  if (name == "starved.test") errno = EMFILE;
  const bool is_slow = name.ends_with("slow.test");
  const auto host = own.hosts.find(is_slow ? "slow.test" : name);
  if (host == own.hosts.end()) return EAI_NONAME;
  if (is_slow) own.slow.block_until_open();
  for (const Address& address : host->second) {
    std::string text = address.to_string();
    if (address.port() == 0) text.replace(text.size() - 1, 1, port);
    auto* answer = new Answer{{}, Address::parse(text).value()};
    answer->ai_addr = const_cast<sockaddr*>(answer->address.data());
    answer->ai_addrlen = answer->address.size();
    answer->ai_family = answer->ai_addr->sa_family;
    *std::exchange(list, &answer->ai_next) = answer;
  }
  ++own.answers_given;
  return 0;
}

void free_answers(addrinfo* list) {
  while (list != nullptr) delete static_cast<Answer*>(std::exchange(list, list->ai_next));
  ++resolver->answers_freed;
}

Address at(std::string_view text) { return Address::parse(text).value(); }

// Bound but not listening, so it refuses, and keeps the port from anyone else.
class Refuser {
 public:
  Refuser() : fd_(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)) {
    const Address host = at("127.0.0.1:0");
    EXPECT_EQ(bind(fd_.get(), host.data(), host.size()), 0);
  }

  [[nodiscard]] Address address() const {
    sockaddr_in6 storage = {};
    auto* bound = reinterpret_cast<sockaddr*>(&storage);
    socklen_t size = sizeof storage;
    EXPECT_EQ(getsockname(fd_.get(), bound, &size), 0);
    return {bound, size};
  }

 private:
  Fd fd_;
};

// Its accept queue is full, so the kernel ignores further clients as a dead host would.
class DeadHost {
 public:
  DeadHost() {
    EXPECT_EQ(listen(listener_.fd(), 0), 0);
    filler_ = TcpStream::connect(address());
    EXPECT_OK(wait_readable(listener_.fd()));
  }

  [[nodiscard]] Address address() const { return listener_.local_address(); }

 private:
  TcpListener listener_ = loopback_listener();
  absl::StatusOr<TcpStream> filler_;
};

class ResolveTest : public ::testing::Test {
 protected:
  ResolveTest() {
    resolver = &resolver_;
    resolver_.hosts = {{"localhost", {at("[::1]:0"), at("127.0.0.1:0"), at("[::1]:0")}},
                       {"slow.test", {at("127.0.0.1:0")}}};
  }
  ~ResolveTest() override { EXPECT_EQ(resolver_.answers_freed, resolver_.answers_given); }

  Resolver resolver_;
  Runtime runtime_{{.workers = 1}};
  TcpListener live_ = loopback_listener();
};

TEST_F(ResolveTest, ANameGivesEachOfItsAddressesOnceAndInOrder) {
  const Addresses expected = {at("[::1]:80"), at("127.0.0.1:80")};
  EXPECT_EQ(resolve("localhost:80").value(), expected);
  EXPECT_EQ(runtime_.run([] { return resolve(" localhost : 80\n"); }).value(), expected);
}

TEST_F(ResolveTest, NumbersAndMistakesNeedNoLookup) {
  for (const char* text : {"127.0.0.1:80", "[::1]:80", ":80"}) {
    EXPECT_EQ(resolve(text).value(), Addresses{at(text)});
  }
  for (const char* text : {"localhost", "localhost:", "localhost:65536", "localhost:http",
                           "two words:80", "127.1:80", "0x7f.0x1:80", "http://localhost:80"}) {
    EXPECT_CODE(resolve(text), kInvalidArgument) << text;
  }
  EXPECT_EQ(resolver_.lookups, 0);
}

TEST_F(ResolveTest, AnUnknownNameAndAFailedLookupAreToldApartAndNamed) {
  for (const absl::Status& status :
       {resolve("absent.test:80").status(), TcpStream::connect("absent.test:80").status(),
        TcpListener::bind("absent.test:0").status(), UdpSocket::bind("absent.test:0").status()}) {
    EXPECT_CODE(status, kNotFound);
    EXPECT_MENTIONS(status, "absent.test");
  }
  EXPECT_CODE(resolve("broken.test:80"), kUnavailable);
}

TEST_F(ResolveTest, AShortageOfDescriptorsIsNotMistakenForAnUnknownName) {
  EXPECT_ERRNO(resolve("starved.test:80"), EMFILE);
}

TEST_F(ResolveTest, ASlowLookupObeysItsTimeoutAndHoldsUpNeitherAWorkerNorARuntime) {
  {
    Runtime runtime({.workers = 1});
    Timeout* limit = nullptr;
    auto timed = runtime.spawn([&] {
      Timeout timeout(1h);
      limit = &timeout;
      return resolve("slow.test:80");
    });
    auto cancelled = runtime.spawn([] { return resolve("2.slow.test:80"); });
    EXPECT_TRUE(eventually([&] { return resolver_.lookups == 2; }));
    runtime.run([&] { limit->reset(1ms); });
    EXPECT_TIMED_OUT(timed.join());
    cancelled.cancel();
    EXPECT_CANCELLED(cancelled.join());
  }
  resolver_.slow.open();
  EXPECT_TRUE(eventually([&] { return resolver_.answers_freed == 2; }));
}

TEST_F(ResolveTest, AtMost64LookupsRunAtOnceAndTheRestWaitTheirTurn) {
  std::vector<Fiber<>> fibers(70);
  for (int index = 0; Fiber<> & fiber : fibers) {
    fiber = runtime_.spawn(
        [name = std::to_string(++index)] { EXPECT_OK(resolve(name + ".slow.test:80")); });
  }
  EXPECT_TRUE(eventually([&] { return resolver_.lookups >= 64; }));
  settle();
  EXPECT_EQ(resolver_.lookups, 64);
  resolver_.slow.open();
  join_all(fibers);
  EXPECT_EQ(resolver_.lookups, 70);
}

TEST_F(ResolveTest, ASilentNameTakesOneLookupHoweverOftenItIsAskedForAndHoldsUpNoOther) {
  std::vector<Fiber<>> fibers(100);
  for (int index = 0; Fiber<> & fiber : fibers) {
    fiber = runtime_.spawn([port = std::to_string(++index)] {
      EXPECT_EQ(resolve("slow.test:" + port).value(), Addresses{at("127.0.0.1:" + port)});
    });
  }
  for (int retry = 0; retry < 100; ++retry) {
    const Timeout timeout(100us);
    EXPECT_TIMED_OUT(resolve("Slow.Test:80"));
  }
  EXPECT_OK(resolve("localhost:80"));
  settle();
  resolver_.slow.open();
  join_all(fibers);
  EXPECT_EQ(resolver_.lookups, 2);
  EXPECT_OK(resolve("slow.test:80"));
  EXPECT_EQ(resolver_.lookups, 3) << "an answer is not kept for later calls";
}

TEST_F(ResolveTest, BindingANamePrefersIpv4) {
  EXPECT_FALSE(TcpListener::bind("localhost:0").value().local_address().is_ipv6());
  EXPECT_FALSE(UdpSocket::bind("localhost:0").value().local_address().value().is_ipv6());
  const std::string taken = "localhost:" + std::to_string(live_.local_address().port());
  EXPECT_ERRNO(TcpListener::bind(taken), EADDRINUSE);
}

TEST_F(ResolveTest, ConnectPassesARefusalAndKeepsTheFirstToAnswer) {
  const Refuser refuser;
  const TcpListener spare = loopback_listener();
  resolver_.hosts["a.test"] = {refuser.address(), live_.local_address(), spare.local_address()};
  EXPECT_EQ(TcpStream::connect("a.test:1").value().peer_address(), live_.local_address());
}

TEST_F(ResolveTest, ADeadFirstAddressDoesNotUseUpTheDeadline) {
  const DeadHost dead;
  resolver_.hosts["a.test"] = {dead.address(), live_.local_address()};
  const auto connect = [] {
    const Timeout timeout(1min);
    return TcpStream::connect("a.test:1");
  };
  auto on_fiber = runtime_.spawn(connect);
  EXPECT_EQ(connect().value().peer_address(), live_.local_address());
  EXPECT_EQ(on_fiber.join().value().peer_address(), live_.local_address());
}

TEST_F(ResolveTest, AttemptsStartSoonerWhenTheTimeoutWouldNotReachThemAll) {
  const DeadHost dead;
  // At 250 ms each, the live one's turn would come after the deadline.
  Addresses addresses(1000, dead.address());
  addresses[41] = live_.local_address();
  const Timeout timeout(10s);
  EXPECT_EQ(TcpStream::connect(addresses).value().peer_address(), live_.local_address());
}

TEST_F(ResolveTest, ConnectingToADeadAddressObeysTheTimeout) {
  const DeadHost dead;
  const Timeout timeout(20ms);
  const absl::Status status = TcpStream::connect(dead.address()).status();
  EXPECT_TIMED_OUT(status);
  EXPECT_MENTIONS(status, dead.address().to_string());
}

TEST_F(ResolveTest, WhenEveryAddressFailsTheErrorMentionsEach) {
  const Refuser first;
  const Refuser second;
  const absl::Status status =
      TcpStream::connect(Addresses{first.address(), second.address()}).status();
  EXPECT_ERRNO(status, ECONNREFUSED);
  EXPECT_MENTIONS(status, first.address().to_string());
  EXPECT_MENTIONS(status, second.address().to_string());
  EXPECT_CODE(TcpStream::connect(Addresses{}), kInvalidArgument);
}

TEST_F(ResolveTest, AttemptsAlternateBetweenTheFamilies) {
  const absl::StatusOr<TcpListener> v6 = TcpListener::bind("[::1]:0");
  if (!v6.ok()) GTEST_SKIP() << "no IPv6 loopback here";
  const Refuser refuser;
  const Addresses addresses = {refuser.address(), live_.local_address(), v6->local_address()};
  EXPECT_EQ(TcpStream::connect(addresses).value().peer_address(), v6->local_address());
}

}  // namespace
}  // namespace fiberio::test

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): libc's names are reserved.
extern "C" int getaddrinfo(const char* name, const char* port, const addrinfo* /*hints*/,
                           addrinfo** list) {
  return fiberio::test::look_up(absl::AsciiStrToLower(name), port, list);
}

extern "C" void freeaddrinfo(addrinfo* list) noexcept { fiberio::test::free_answers(list); }
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
