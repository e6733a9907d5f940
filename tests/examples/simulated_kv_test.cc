// The kv example's own server on a simulated host, with its clients on others.

#include <cerrno>
#include <chrono>
#include <memory>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <fiberio/fiberio.h>
#include <fiberio/testing.h>

#include "kv/server.h"
#include "support/scale.h"

namespace example {
namespace {

using namespace std::chrono_literals;
using fiberio::test::scaled;
using fiberio::testing::add_host;
using fiberio::testing::explore;
using fiberio::testing::Host;
using fiberio::testing::random_below;
using fiberio::this_fiber::sleep_for;
using ::testing::HasSubstr;

std::string encode(const std::vector<std::string>& words) {
  std::string text;
  resp::put_array(text, words.size());
  for (const std::string& word : words) resp::put_string(text, word);
  return text;
}

// A call that fails throws, which ends its fiber with that status.
class Connection {
 public:
  void send(std::string_view requests) { check(stream_.write_all(requests)); }
  std::string line() { return reader_.read_line().value(); }
  int integer() { return std::stoi(line().substr(1)); }
  std::string receive(std::size_t size) { return reader_.read_exact(size).value(); }
  void expect(const std::string& reply) { EXPECT_EQ(receive(reply.size()), reply); }

  void subscribe() {
    send("SUBSCRIBE news\r\n");
    expect("*3\r\n$9\r\nsubscribe\r\n$4\r\nnews\r\n:1\r\n");
  }
  // Returns how many subscribers took it.
  int publish(const std::string& message) {
    send(encode({"PUBLISH", "news", message}));
    return integer();
  }
  void expect_message(const std::string& message) { expect(encode({"message", "news", message})); }

 private:
  static void check(const absl::Status& status) {
    if (!status.ok()) throw absl::BadStatusOrAccess(status);
  }

  fiberio::TcpStream stream_ = fiberio::TcpStream::connect("kv:6379").value();
  fiberio::BufferedReader reader_{stream_};
};

// The server, and hosts for its clients. Those use the body's locals, so declare this after them:
// its destructor crashes every host.
class Network {
 public:
  Network() : server(add_host("kv", [this] { return serve(); })) { settle(); }
  ~Network() {
    for (Host* client : clients_) client->crash();
    server.crash();
  }

  Host& add_client(fiberio::Callback<void(Connection&)> main) {
    const std::string name = "client" + std::to_string(clients_.size());
    return *clients_.emplace_back(&add_host(name, [main = std::move(main)]() mutable {
      Connection connection;
      main(connection);
      return absl::OkStatus();
    }));
  }

  // The clock moves only while every fiber waits, so by the end each has done all that it can.
  static void settle() { sleep_for(1min).IgnoreError(); }

  std::vector<std::string> errors;  // What the server would have printed.
  Host& server;

 private:
  absl::Status serve() {
    auto listener = fiberio::TcpListener::bind(":6379");
    if (!listener.ok()) return listener.status();
    const auto record = [this](const absl::Status& error) { errors.push_back(error.ToString()); };
    return run(*listener, {.on_error = record});
  }

  std::vector<Host*> clients_;
};

void expect_every_seed_to_pass(int seeds, absl::FunctionRef<void()> body) {
  const absl::Status status = explore(scaled(seeds), [&] {
    body();
    return absl::OkStatus();
  });
  EXPECT_TRUE(status.ok()) << status;
}

void sleep_a_little() { sleep_for(random_below(200) * 100us).IgnoreError(); }

TEST(SimulatedKv, AnswersPipelinedRequestsInOrderAndCountsEachIncrementOnce) {
  expect_every_seed_to_pass(300, [] {
    constexpr int kClients = 3;
    constexpr int kRounds = 4;
    std::set<int> counts;
    Network network;
    for (int client = 0; client < kClients; ++client) {
      network.add_client([&, key = "key" + std::to_string(client)](Connection& server) {
        for (int i = 0; i < kRounds; ++i) {
          server.send(encode({"SET", key, std::to_string(i) + "\r\n"}) + "INCR count\r\n" +
                      encode({"GET", key}));
        }
        for (int i = 0; i < kRounds; ++i) {
          server.expect("+OK\r\n");
          counts.insert(server.integer());
          server.expect("$3\r\n" + std::to_string(i) + "\r\n\r\n");
        }
      });
    }
    Network::settle();
    ASSERT_EQ(counts.size(), kClients * kRounds);
    EXPECT_EQ(*counts.rbegin(), kClients * kRounds);
    EXPECT_THAT(network.errors, ::testing::IsEmpty());
  });
}

TEST(SimulatedKv, ASubscriberGetsEveryMessageThatItWasCountedFor) {
  expect_every_seed_to_pass(300, [] {
    int counted = 0;
    int received = 0;
    Network network;
    for (int i = 0; i < 2; ++i) {
      network.add_client([&](Connection& server) {
        sleep_a_little();
        server.subscribe();
        server.expect("*3\r\n$7\r\nmessage\r\n$4\r\nnews\r\n$1\r\n");
        // It may have come too late for the first ones, but there is no gap.
        const int first = std::stoi(server.line());
        for (int next = first + 1; next <= 9; ++next) server.expect_message(std::to_string(next));
        received += 10 - first;
      });
    }
    Connection publisher;
    for (int i = 0; i < 9; ++i) counted += publisher.publish(std::to_string(i));
    Network::settle();
    EXPECT_EQ(publisher.publish("9"), 2);
    Network::settle();
    EXPECT_EQ(received, counted + 2);
  });
}

TEST(SimulatedKv, DropsASubscriberBehindAPartitionAndServesTheOther) {
  expect_every_seed_to_pass(10, [] {
    const std::string message(std::size_t{256} * 1024, 'm');
    const std::string delivery = encode({"message", "news", message});
    struct Subscriber {
      int received = 0;
      bool was_cut_off = false;
    } near, far;
    Network network;
    const auto add_subscriber = [&](Subscriber& subscriber) -> Host& {
      return network.add_client([&](Connection& server) {
        server.subscribe();
        try {
          while (server.receive(delivery.size()) == delivery) ++subscriber.received;
        } catch (const absl::BadStatusOrAccess&) {
          subscriber.was_cut_off = true;
        }
      });
    };
    add_subscriber(near);
    Host& far_host = add_subscriber(far);
    Network::settle();

    partition(network.server, far_host);
    Connection publisher;
    int published = 1;
    for (; publisher.publish(message) == 2; ++published) ASSERT_LT(published, 100);
    EXPECT_GT(published * delivery.size(), Outbox::kMaxUnsent);
    heal(network.server, far_host);
    Network::settle();

    EXPECT_EQ(near.received, published);
    EXPECT_FALSE(near.was_cut_off);
    EXPECT_TRUE(far.was_cut_off);
    EXPECT_THAT(network.errors, ::testing::ElementsAre(HasSubstr("could not keep up")));
  });
}

TEST(SimulatedKv, AClientThatCrashesLeavesNoHalfRequestAndNoSubscription) {
  expect_every_seed_to_pass(300, [] {
    Network network;
    bool has_crashed = false;
    Host& client = network.add_client([&](Connection& server) {
      if (has_crashed) return;
      server.subscribe();
      Connection second;
      second.send("SET key whole\r\nSET key hal");
      server.line();
    });
    sleep_a_little();
    client.crash();
    has_crashed = true;
    client.restart();
    Network::settle();

    // After a silent crash, the server finds out from the reset that its next message brings.
    Connection other;
    EXPECT_LE(other.publish("first"), 1);
    Network::settle();
    EXPECT_EQ(other.publish("second"), 0);
    other.send("GET key\r\n");
    if (other.line() != "$-1") {
      EXPECT_EQ(other.line(), "whole");
    }
  });
}

TEST(SimulatedKv, ACrashOfTheServerFailsItsClientsAndARestartStartsAfresh) {
  expect_every_seed_to_pass(300, [] {
    Network network;
    Connection subscriber;
    subscriber.subscribe();
    Connection busy;
    auto counter = fiberio::spawn([&] {
      const fiberio::Timeout timeout(1min);  // If the crash is silent, a mere reader never learns.
      try {
        for (int count = 1;; ++count) {
          busy.send("PUBLISH news hello\r\nINCR count\r\n");
          busy.expect(":1\r\n:" + std::to_string(count) + "\r\n");
        }
      } catch (const absl::BadStatusOrAccess& error) {
        return error.status();
      }
    });
    sleep_a_little();
    network.server.restart();
    const absl::Status end = counter.join();
    const int error = fiberio::errno_of(end);
    EXPECT_TRUE(error == ECONNRESET || error == EPIPE || absl::IsDeadlineExceeded(end)) << end;

    Network::settle();
    Connection fresh;
    fresh.send("INCR count\r\n");
    EXPECT_EQ(fresh.integer(), 1);
    EXPECT_EQ(fresh.publish("hello"), 0);
    EXPECT_THAT(network.errors, ::testing::IsEmpty());
  });
}

}  // namespace
}  // namespace example
