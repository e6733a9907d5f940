// The replicated example on simulated hosts. A client writes while the seed crashes and partitions
// them, and no write that was acknowledged may be lost.

#include <chrono>
#include <set>
#include <string>

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <fiberio/fiberio.h>
#include <fiberio/testing.h>

#include "replicated/protocol.h"
#include "replicated/store.h"
#include "support/scale.h"

namespace example::replicated {
namespace {

using namespace std::chrono_literals;
using fiberio::test::scaled;
using fiberio::testing::add_host;
using fiberio::testing::explore;
using fiberio::testing::Host;
using fiberio::testing::random_below;
using fiberio::testing::this_host;
using fiberio::this_fiber::sleep_for;

constexpr int kWrites = 6;
constexpr auto kTimeout = 300ms;

// What main.cc does for a real process. A host runs it again after each restart, so it owns a copy
// of the settings.
Host& add_server(const std::string& name, Settings settings) {
  settings.timeout = kTimeout;
  return add_host(name, [name, settings] {
    auto listener = fiberio::TcpListener::bind(":7000");
    if (!listener.ok()) return listener.status();
    return name == "replica" ? run_replica(*listener, settings)
                             : run_primary(*listener, "replica:7000", settings);
  });
}

// Time is virtual, so this costs nothing, and every host has done all that it can by the end.
void settle() { sleep_for(kTimeout).IgnoreError(); }

struct Cluster {
  explicit Cluster(const Settings& settings)
      : replica(add_server("replica", settings)), primary(add_server("primary", settings)) {
    settle();
  }

  // Shrinking turns the seed's choices into 0, so 0 does no harm.
  void inject_fault() {
    Host& server = random_below(2) == 0 ? primary : replica;
    switch (random_below(8)) {
      case 1:
        return server.crash();
      case 2:
      case 3:
        return server.restart();
      case 4:
        return partition(primary, replica);
      case 5:
        return partition(primary, this_host());
      default:
        return repair();
    }
  }

  void repair() {
    heal(primary, replica);
    heal(primary, this_host());
    if (!primary.is_up()) primary.restart();
    if (!replica.is_up()) replica.restart();
  }

  Host& replica;
  Host& primary;
};

// A client that remembers what the store has promised it.
class Witness {
 public:
  // A write that fails may take effect or not. But once a read has shown it, it must stay.
  absl::Status write(const std::string& key) {
    const Reply reply = ask(primary_, "SET " + key + " " + value_of(key));
    if (reply.ok() || read_back(primary_, key).ok()) promised_.insert(key);
    return reply.status();
  }

  absl::Status check(const std::string& host) const {
    Client client(host + ":7000");
    for (const std::string& key : promised_) {
      if (absl::Status found = read_back(client, key); !found.ok()) {
        return absl::DataLossError(key + " is lost on the " + host + ": " + found.ToString());
      }
    }
    return absl::OkStatus();
  }

  void reconnect() { primary_ = Client("primary:7000"); }

 private:
  static std::string value_of(const std::string& key) { return "the value of " + key; }

  static Reply ask(Client& client, const std::string& request) {
    const fiberio::Timeout timeout(2 * kTimeout);
    return client.ask(request);
  }

  static absl::Status read_back(Client& client, const std::string& key) {
    const Reply reply = ask(client, "GET " + key);
    if (!reply.ok()) return reply.status();
    return *reply == value_reply(value_of(key)) ? absl::OkStatus() : absl::NotFoundError(*reply);
  }

  Client primary_{"primary:7000"};
  std::set<std::string> promised_;
};

// Each fault comes at some moment during a write, or just after it. Returns how many succeeded.
int write_under_faults(Cluster& cluster, Witness& witness) {
  int acknowledged = 0;
  for (int i = 1; i <= kWrites; ++i) {
    auto writer = fiberio::spawn([&] { return witness.write("key" + std::to_string(i)); });
    sleep_for(random_below(200) * 100us).IgnoreError();
    cluster.inject_fault();
    if (writer.join().ok()) ++acknowledged;
  }
  return acknowledged;
}

absl::Status lose_the_primary_for_good(Cluster& cluster, Witness& witness) {
  cluster.primary.crash();
  cluster.replica.restart();
  settle();
  return witness.check("replica");
}

absl::Status heal_and_restart_both(Cluster& cluster, Witness& witness) {
  cluster.repair();
  settle();
  witness.reconnect();
  const absl::Status written = witness.write("key0");  // With no fault left, it must succeed.

  cluster.primary.restart();
  cluster.replica.restart();
  settle();
  const absl::Status kept = witness.check("primary");
  return kept.ok() ? written : kept;
}

// The body of one run. Failures are statuses, not EXPECTs, so that explore can shrink them.
absl::Status loses_no_write(const Settings& settings, int& acknowledged) {
  Cluster cluster(settings);
  Witness witness;
  acknowledged += write_under_faults(cluster, witness);
  return random_below(2) == 0 ? lose_the_primary_for_good(cluster, witness)
                              : heal_and_restart_both(cluster, witness);
}

TEST(SimulatedStore, LosesNoAcknowledgedWrite) {
  int writes = 0;
  int acknowledged = 0;
  const absl::Status status = explore(scaled(10'000), [&] {
    writes += kWrites;
    return loses_no_write({}, acknowledged);
  });
  ASSERT_TRUE(status.ok()) << status;
  // A store that refused every write would lose none, and so would one that met no faults.
  EXPECT_GT(acknowledged, writes / 4);
  EXPECT_LT(acknowledged, writes);
}

// A test is worth only what it can find, so these two break the store.
void expect_a_loss(const Settings& settings) {
  int acknowledged = 0;
  const absl::Status status = explore(200, [&] { return loses_no_write(settings, acknowledged); });
  EXPECT_THAT(status.ToString(), ::testing::ContainsRegex("key[0-9] is lost"));
}

TEST(SimulatedStore, LosesAWriteWithoutTheSync) { expect_a_loss({.sync = false}); }

TEST(SimulatedStore, LosesAWriteWithoutTheWaitForTheReplica) {
  expect_a_loss({.wait_for_replica = false});
}

// A new host has an empty disk.
TEST(SimulatedStore, APrimaryWithAnotherLogAnswersNothingAndSparesTheReplica) {
  const absl::Status status = explore(scaled(50), [] {
    Cluster cluster({});
    Witness witness;
    if (absl::Status written = witness.write("key"); !written.ok()) return written;
    cluster.primary.crash();
    add_server("new-primary", {});
    settle();

    Client client("new-primary:7000");
    for (const char* request : {"GET key", "SET key other", "SET another one"}) {
      EXPECT_THAT(client.ask(request).status().ToString(),
                  ::testing::HasSubstr("its log has entries that the primary's lacks"));
    }
    return witness.check("replica");
  });
  EXPECT_TRUE(status.ok()) << status;
}

}  // namespace
}  // namespace example::replicated
