// The replicated example as real processes. simulated_store_test.cc has its crashes and partitions.

#include <netinet/in.h>
#include <sys/socket.h>

#include <csignal>
#include <fstream>
#include <optional>
#include <sstream>
#include <string>
#include <utility>
#include <vector>

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "child_process.h"
#include "client.h"
#include "support/temporary_folder.h"

namespace fiberio::test {
namespace {

using ::testing::HasSubstr;

// One process of the store, which keeps its address and its folder when it restarts.
class StoreProcess {
 public:
  // A socket that is bound but never listens keeps the port from others while the process is down.
  StoreProcess() : port_(checked(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0), "socket")) {
    const int on = 1;
    checked(setsockopt(port_.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on), "setsockopt");
    sockaddr_in local = {};
    local.sin_family = AF_INET;
    local.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    socklen_t size = sizeof local;
    checked(bind(port_.get(), reinterpret_cast<sockaddr*>(&local), size), "bind");
    checked(getsockname(port_.get(), reinterpret_cast<sockaddr*>(&local), &size), "getsockname");
    address_ = "127.0.0.1:" + std::to_string(ntohs(local.sin_port));
  }
  ~StoreProcess() {
    if (process_) kill();
  }

  void start(std::vector<std::string> flags = {}) {
    flags.insert(flags.end(), {"--listen=" + address_, data_flag(), "--workers=2"});
    process_.emplace("replicated", std::move(flags)).read_address();
  }
  void start_as_primary_of(const StoreProcess& replica, const std::string& timeout = "100s") {
    start({"--replica=" + replica.address_, "--timeout=" + timeout});
  }
  void kill() {
    const ChildProcess::Outcome outcome = process_->terminate(SIGKILL);
    EXPECT_EQ(outcome.status, 128 + SIGKILL);
    EXPECT_EQ(outcome.err, "");
    process_.reset();
  }

  [[nodiscard]] OwnedFd send(const std::string& requests) const {
    OwnedFd connection = connect_to(address_);
    send_all(connection, requests);
    checked(shutdown(connection.get(), SHUT_WR), "shutdown");
    return connection;
  }
  [[nodiscard]] std::string ask(const std::string& requests) const {
    return receive_to_end(send(requests));
  }

  [[nodiscard]] std::string data_flag() const { return "--data=" + folder_.file("data"); }
  [[nodiscard]] std::string log_path() const { return folder_.file("data/store.log"); }
  [[nodiscard]] std::string read_log() const {
    return (std::ostringstream() << std::ifstream(log_path()).rdbuf()).str();
  }
  void write_log(const std::string& contents) const { std::ofstream(log_path()) << contents; }

 private:
  TemporaryFolder folder_;
  OwnedFd port_;
  std::string address_;
  std::optional<ChildProcess> process_;
};

class ReplicatedExample : public ::testing::Test {
 protected:
  ReplicatedExample() {
    replica_.start();
    primary_.start_as_primary_of(replica_);
    EXPECT_EQ(primary_.ask("SET a old\nSET b 2\nSET a 1\n"), "OK\nOK\nOK\n");
  }

  StoreProcess replica_;
  StoreProcess primary_;
};

TEST_F(ReplicatedExample, KeepsAcknowledgedWritesWhenEitherProcessIsKilled) {
  primary_.kill();
  EXPECT_EQ(replica_.ask("GET a\nGET b\n"), "VALUE 1\nVALUE 2\n");
  primary_.start_as_primary_of(replica_);
  EXPECT_EQ(primary_.ask("GET a\nGET b\nSET c 3\n"), "VALUE 1\nVALUE 2\nOK\n");

  replica_.kill();
  const OwnedFd waiting = primary_.send("SET d 4\n");
  replica_.start();
  EXPECT_EQ(receive_to_end(waiting), "OK\n");
  EXPECT_EQ(replica_.ask("GET a\nGET c\nGET d\n"), "VALUE 1\nVALUE 3\nVALUE 4\n");
}

TEST_F(ReplicatedExample, TheReplicaTakesOverAndFillsANewReplica) {
  primary_.kill();
  replica_.kill();
  StoreProcess fresh;
  fresh.start();
  replica_.start_as_primary_of(fresh);
  EXPECT_EQ(replica_.ask("SET c 3\n"), "OK\n");
  EXPECT_EQ(fresh.ask("GET a\nGET b\nGET c\n"), "VALUE 1\nVALUE 2\nVALUE 3\n");
}

TEST_F(ReplicatedExample, ShowsNoWriteThatOnlyThePrimaryHas) {
  primary_.kill();
  replica_.kill();
  primary_.start_as_primary_of(replica_, "5ms");
  EXPECT_THAT(primary_.ask("SET c 3\n"), HasSubstr("ERROR not confirmed by the replica"));
  EXPECT_THAT(primary_.ask("GET c\n"), HasSubstr("ERROR not confirmed by the replica"));
}

TEST_F(ReplicatedExample, TakesRequestsAsPeopleTypeThem) {
  EXPECT_EQ(primary_.ask("  set \t Key  two  words \r\nGet Key\r\nget key\n"),
            "OK\nVALUE two  words\nNONE\n");
  const std::string longest(3999, 'v');
  EXPECT_EQ(primary_.ask("SET k " + longest + "\n"), "OK\n");
  EXPECT_EQ(replica_.ask("GET k\n"), "VALUE " + longest + "\n");
}

TEST_F(ReplicatedExample, SaysWhatIsWrongWithARequest) {
  for (const std::string bad : {"\n", "SET a\n", "GET\n", "GET a b\n", "DEL a\n"}) {
    EXPECT_EQ(primary_.ask(bad + "GET a\n"),
              "ERROR expected 'SET key value' or 'GET key'\nVALUE 1\n");
  }
  EXPECT_EQ(primary_.ask("SET a " + std::string(4000, 'v') + "\n"),
            "ERROR a key and its value may have 4000 bytes\n");
  for (const std::string& unended : {std::string("SET a hal"), std::string(5000, 'v')}) {
    EXPECT_EQ(primary_.ask(unended), "ERROR a request must end in a newline within 4096 bytes\n");
  }
  EXPECT_EQ(primary_.ask("CHECKSUM\n"), "ERROR this is a primary, not a replica\n");
  EXPECT_EQ(replica_.ask("SET a 2\nGET a\n"), "ERROR send SET to the primary\nVALUE 1\n");
}

TEST_F(ReplicatedExample, ErasesATornRecordAndCatchesUp) {
  replica_.kill();
  std::string log = replica_.read_log();
  log[log.size() - 3] = '\0';
  replica_.write_log(log);
  replica_.start();
  EXPECT_EQ(replica_.ask("GET a\n"), "VALUE old\n");
  EXPECT_THAT(replica_.read_log(), ::testing::EndsWith(" b 2\n" + std::string(21, '\0')));

  EXPECT_EQ(primary_.ask("SET c 3\n"), "OK\n");
  EXPECT_EQ(replica_.read_log(), primary_.read_log());
}

TEST_F(ReplicatedExample, SaysWhyItCannotStart) {
  const auto refusal = [](std::vector<std::string> flags) {
    flags.emplace_back(kAnyPort);
    const ChildProcess::Outcome outcome = ChildProcess("replicated", std::move(flags)).wait();
    EXPECT_EQ(outcome.status, 1);
    return outcome.err;
  };
  EXPECT_THAT(refusal({}), HasSubstr("--data=FOLDER is required"));
  EXPECT_THAT(refusal({replica_.data_flag()}), HasSubstr("another process uses"));
  replica_.kill();
  EXPECT_THAT(refusal({replica_.data_flag(), "--replica=127.0.0.1"}), HasSubstr("--replica: "));
  EXPECT_THAT(refusal({replica_.data_flag(), "--timeout=0"}), HasSubstr("must be positive"));

  // No crash does this, and erasing the rest would lose acknowledged writes.
  const std::string damaged = "?" + replica_.read_log().substr(1);
  replica_.write_log(damaged);
  EXPECT_THAT(refusal({replica_.data_flag()}), HasSubstr("store.log is damaged at line 1"));
  EXPECT_EQ(replica_.read_log(), damaged);
}

}  // namespace
}  // namespace fiberio::test
