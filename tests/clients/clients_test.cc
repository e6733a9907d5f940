// The libraries that work on the hooks as they are. Each goes through the same tests.

#include <unistd.h>

#include <chrono>
#include <map>
#include <memory>
#include <ostream>
#include <random>
#include <string>
#include <tuple>
#include <vector>

#include <gtest/gtest.h>

#include <fiberio/fiberio.h>

#include "clients/one_worker.h"
#include "clients/service.h"
#include "examples/child_process.h"
#include "examples/client.h"

namespace fiberio::test {

std::ostream& operator<<(std::ostream& out, const Client& client) { return out << client.name; }

namespace {

using namespace std::chrono_literals;

// Closed until it is opened or destroyed.
class Gate {
 public:
  explicit Gate(const Service& service) : keeper_(service.connect().value()) {
    EXPECT_EQ(keeper_->close_gate(name_), kOk);
  }

  absl::Status pass(Connection& connection) const { return connection.pass_gate(name_); }
  void await_arrivals(int count) {
    while (std::stoi(keeper_->count_arrivals(name_).value()) < count) this_fiber::yield();
  }
  void open() { EXPECT_EQ(keeper_->open_gate(name_), kOk); }

 private:
  static inline int last_name = 0;

  std::string name_ = std::to_string(++last_name);
  std::unique_ptr<Connection> keeper_;
};

std::string random_text(std::size_t size, unsigned seed) {
  std::minstd_rand random(seed + 1);
  std::string text(size, 0);
  for (char& letter : text) letter = static_cast<char>('a' + (random() % 26));
  return text;
}

void expect_echo(Connection& connection, const std::string& text) {
  const Reply reply = connection.echo(text);
  ASSERT_EQ(reply.status(), kOk);
  ASSERT_EQ(reply->size(), text.size());
  EXPECT_TRUE(*reply == text);
}

class RealClient : public OneWorkerTest,
                   public ::testing::WithParamInterface<std::tuple<Client, std::string>> {
 public:
  static void TearDownTestSuite() { services.clear(); }  // NOLINT(readability-identifier-naming)

 protected:
  void SetUp() override {
    const auto& [client, backend] = GetParam();
    use_backend(backend);
    if (IsSkipped()) return;
    std::unique_ptr<Service>& service = services[client.name];
    if (service == nullptr) service = client.start_server();
    service_ = service.get();
  }

  [[nodiscard]] std::unique_ptr<Connection> connect() const { return service_->connect().value(); }

  const Service* service_ = nullptr;

 private:
  static inline std::map<std::string, std::unique_ptr<Service>> services;
};

INSTANTIATE_TEST_SUITE_P(, RealClient,
                         ::testing::Combine(::testing::ValuesIn(kClients), each_backend()),
                         [](const auto& test) {
                           return std::get<0>(test.param).name + ("_" + std::get<1>(test.param));
                         });

TEST_P(RealClient, HasFiftyRequestsAtTheServerAtOnceFromOneWorker) {
  constexpr int kRequests = 50;
  on_one_worker([&] {
    Gate gate(*service_);
    int passed = 0;
    auto fibers = spawn_each(kRequests, [&](int i) {
      const auto connection = connect();
      EXPECT_EQ(gate.pass(*connection), kOk);
      ++passed;
      expect_echo(*connection, "from fiber " + std::to_string(i));
    });
    gate.await_arrivals(kRequests);
    EXPECT_EQ(passed, 0);
    gate.open();
    join_all(std::move(fibers));
    EXPECT_EQ(passed, kRequests);
  });
}

TEST_P(RealClient, ParksWhileItConnectsAndGivesUpWhenCancelled) {
  constexpr int kConnections = 10;
  on_one_worker([&] {
    TcpListener silent = TcpListener::bind("127.0.0.1:0").value();
    auto fibers = spawn_each(kConnections, [&](int) {
      EXPECT_FALSE(service_->connect_to(silent.local_address().port()).ok());
      EXPECT_TRUE(absl::IsCancelled(this_fiber::check()));
    });
    std::vector<TcpStream> accepted;
    while (accepted.size() < kConnections) accepted.push_back(silent.accept().value());
    for (Fiber<>& fiber : fibers) fiber.cancel();
    join_all(std::move(fibers));
  });
}

TEST_P(RealClient, ReportsARefusedConnectionInTheSameWordsAsOnAThread) {
  const int closed_port = Listener().port();
  const absl::Status on_a_thread = service_->connect_to(closed_port).status();
  EXPECT_NE(on_a_thread, kOk);
  on_one_worker([&] { EXPECT_EQ(service_->connect_to(closed_port).status(), on_a_thread); });
}

TEST_P(RealClient, SendsAndReceivesMoreThanASocketHolds) {
  static const std::string text = random_text(8 << 20, 0);
  on_one_worker(
      [&] { join_all(spawn_each(3, [&](int i) { expect_echo(*connect(), text.substr(i)); })); });
}

TEST_P(RealClient, FailsARequestAtItsTimeoutAndCanConnectAgain) {
  on_one_worker([&] {
    const Gate gate(*service_);
    const auto connection = connect();
    {
      const Timeout timeout(20ms);
      EXPECT_NE(gate.pass(*connection), kOk);
      EXPECT_TRUE(timeout.expired());
    }
    expect_echo(*connect(), "again");
  });
}

TEST_P(RealClient, FailsACancelledRequestAndLeavesItsNeighbourWaiting) {
  on_one_worker([&] {
    Gate gate(*service_);
    const auto pass = [&] { return gate.pass(*connect()); };
    Fiber<absl::Status> cancelled = spawn(pass);
    Fiber<absl::Status> neighbour = spawn(pass);
    gate.await_arrivals(2);
    cancelled.cancel();
    EXPECT_NE(cancelled.join(), kOk);
    gate.open();
    EXPECT_EQ(neighbour.join(), kOk);
  });
}

TEST_P(RealClient, KeepsAConnectionAcrossAThreadAndTwoRuntimes) {
  const auto connection = connect();
  on_one_worker([&] { expect_echo(*connection, "first"); });
  expect_echo(*connection, "between");
  on_one_worker([&] { expect_echo(*connection, "second"); });
}

// The libraries keep the addresses of errno and of their own thread-locals across a wait.
TEST_P(RealClient, EndsEachRequestOnTheThreadWhereItBeganUnderPoliciesThatMoveFibers) {
  constexpr int kWorkers = 4;
  const auto converse = [&](int i) {
    const auto connection = connect();
    for (int request = 0; request < 40; ++request) {
      EXPECT_EQ(this_fiber::move_to((i + request) % kWorkers), kOk);
      const pid_t thread = gettid();
      expect_echo(*connection, random_text(100, (i * 100) + request));
      EXPECT_EQ(gettid(), thread);
    }
  };
  for (const auto make : {fifo, work_stealing, fd_affinity}) {
    Runtime runtime({.workers = kWorkers, .policy = make(), .backend = backend_, .hooks = true});
    runtime.run([&] { join_all(spawn_each(8, converse)); });
  }
}

// Runs the example against a server that the test plays by hand.
class FetchExample : public ::testing::Test {
 protected:
  ChildProcess fetch(int times, const std::string& flag) const {
    std::vector<std::string> command = {"env", "no_proxy=*", EXAMPLES_FOLDER "/fetch", flag};
    command.insert(command.end(), times, url_);
    return ChildProcess::installed(command);
  }

  static void answer(const OwnedFd& connection) {
    send_all(connection, "HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nhello");
  }

  Listener server_;
  std::string url_ = "http://" + server_.address() + "/";
};

TEST_F(FetchExample, AsksForEveryUrlBeforeAnyIsAnswered) {
  constexpr int kUrls = 20;
  ChildProcess example = fetch(kUrls, "--timeout=1h");
  std::vector<OwnedFd> connections(kUrls);
  for (OwnedFd& connection : connections) {
    connection = server_.accept();
    ASSERT_EQ(receive(connection, 5), "GET /");
  }
  for (const OwnedFd& connection : connections) {
    answer(connection);
    EXPECT_EQ(example.read_line(), url_ + ": status 200, 5 bytes");
  }
  const ChildProcess::Outcome outcome = example.wait();
  EXPECT_EQ(outcome.status, 0);
  EXPECT_EQ(outcome.err, "");
}

TEST_F(FetchExample, GivesUpOnASilentServerAtItsTimeout) {
  const ChildProcess::Outcome outcome = fetch(1, "--timeout=50ms").wait();
  EXPECT_EQ(outcome.status, 1);
  EXPECT_EQ(outcome.err, url_ + ": timed out\n");
}

TEST_F(FetchExample, SaysThatItNeedsAUrl) {
  const ChildProcess::Outcome outcome = fetch(0, "--timeout=1h").wait();
  EXPECT_EQ(outcome.status, 1);
  EXPECT_EQ(outcome.err, "ERROR: give at least one URL; see --help\n");
}

}  // namespace
}  // namespace fiberio::test
