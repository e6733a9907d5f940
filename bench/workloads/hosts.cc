// What a test pays for simulated hosts, under the default faults.

#include <chrono>
#include <cstdint>
#include <string>

#include <fiberio/fiberio.h>
#include <fiberio/testing.h>

#include "support/require.h"
#include "support/thread_cpu_clock.h"
#include "workloads/workloads.h"

namespace fiberio::bench {
namespace {

using namespace std::chrono_literals;

constexpr const char* kLoopback = "loopback";

// Answers each message of that size with answer(message).
template <class Answer>
absl::Status answer_messages(TcpListener& listener, std::size_t size, Answer answer) {
  const auto handle = [&](TcpStream& client) {
    for (std::string message(size, '\0'); client.read_exact(message).ok();) {
      answer(message);
      if (!client.write_all(message).ok()) break;
    }
    return absl::OkStatus();
  };
  return serve(listener, handle).status();
}

void ask(TcpStream& server, const std::string& request, std::string& answer) {
  require(server.write_all(request).ok() && server.read_exact(answer).ok(), "a request failed");
}

void make_requests(const std::string& address, std::size_t size, std::int64_t count) {
  TcpStream server = TcpStream::connect(address).value();
  std::string request(size, 'r');
  std::string answer(size, '\0');
  for (std::int64_t index = 0; index < count; ++index) {
    request.back() = static_cast<char>(index);
    ask(server, request, answer);
    require(answer == request, "an answer is wrong");
  }
}

// A client's 25 requests go through a front end to a back end, which makes 100 messages.
absl::Status three_hosts() {
  constexpr std::size_t kSize = 64;
  testing::add_host("back", [] {
    TcpListener listener = TcpListener::bind(":7000").value();
    return answer_messages(listener, kSize, [](std::string& /*message*/) {});
  });
  testing::add_host("front", [] {
    TcpListener listener = TcpListener::bind(":7000").value();
    this_fiber::sleep_for(1s).IgnoreError();
    TcpStream back = TcpStream::connect("back:7000").value();
    return answer_messages(listener, kSize,
                           [&](std::string& message) { ask(back, message, message); });
  });
  this_fiber::sleep_for(1s).IgnoreError();
  make_requests("front:7000", kSize, 25);
  return absl::OkStatus();
}

// The same code serves on both sides of the comparison. It returns the CPU time of each request.
double time_requests(const char* host, std::size_t size, int clients, std::int64_t requests) {
  TcpListener listener = TcpListener::bind(std::string(host) + ":0").value();
  const std::string address = listener.local_address().to_string();
  const Fiber<absl::Status> server =
      spawn([&] { return answer_messages(listener, size, [](std::string& /*message*/) {}); });
  const ThreadCpuClock clock;
  const auto start = clock.now();
  const absl::Status status = with_scope([&](Scope& scope) {
    for (int client = 0; client < clients; ++client)
      scope.spawn([&] { make_requests(address, size, requests / clients); });
  });
  require(status.ok(), "a client failed");
  return nanoseconds_each(clock.now() - start, requests / clients * clients);
}

Workload requests(const std::string& name, const std::string& label, std::size_t size,
                  int clients) {
  constexpr int kSeeds = 20;  // They differ in how they choose fibers.
  const auto simulated = [=](std::int64_t count) {
    double total = 0;
    const absl::Status status = testing::explore(kSeeds, [&] {
      total += time_requests("test-body", size, clients, count / kSeeds);
      return absl::OkStatus();
    });
    require(status.ok(), "a seed failed");
    return Figures{{kTime, total / kSeeds}};
  };
  const auto real = [=](std::int64_t count) {
    Runtime runtime({.workers = 1, .use_caller = true});
    return Figures{
        {kTime, runtime.run([&] { return time_requests("127.0.0.1", size, clients, count); })}};
  };
  return {
      .name = name,
      .operations = size > 4096 ? 4000 : 40'000,
      .contenders = {{kDefaultPolicy, simulated, Side::fiberio}, {kLoopback, real}},
      .rows = {time_row("Simulated request, CPU: " + label, times(0.2, kLoopback))},
  };
}

}  // namespace

std::vector<Workload> simulated_hosts() {
  constexpr double kSeedsPerSecond = 2000;
  return {
      {
          .name = "hosts-seeds",
          .operations = 2000,
          .contenders = {exploring_seeds_of(three_hosts)},
          .rows = {{.label = "Explore 3 hosts and 100 messages",
                    .figure = "rate",
                    .unit = "seeds/s"},
                   time_row("One such seed", Target{.at_most = 1e9 / kSeedsPerSecond})},
      },
      requests("hosts-request", "64 B, 1 client", 64, 1),
      requests("hosts-request-100", "64 B, 100 clients", 64, 100),
      requests("hosts-request-4k", "4 KiB, 1 client", 4096, 1),
      requests("hosts-request-64k", "64 KiB, 1 client", 65536, 1),
  };
}

}  // namespace fiberio::bench
