// The kv and proxy examples under load.

#include <chrono>
#include <cstdint>
#include <string>
#include <thread>

#include "program/fresh_process.h"
#include "support/pattern.h"
#include "support/posix.h"
#include "workloads/example_server.h"
#include "workloads/subject.h"
#include "workloads/workloads.h"

namespace fiberio::bench {
namespace {

constexpr const char* kRedis = "redis-server";
constexpr std::int64_t kProxyBlockBytes = 100'000;

void send_pattern(TcpListener& listener, std::int64_t bytes) {
  pin_thread(Role::driver);
  const Timeout timeout(kLongestLoad);
  TcpStream stream = require_ok(listener.accept());
  std::string block(kProxyBlockBytes, 0);
  for (std::int64_t sent = 0; sent < bytes; sent += kProxyBlockBytes) {
    fill_with_pattern(block, sent);
    require_ok(stream.write_all(block));
  }
}

void check_pattern_slowly(const Address& address, std::int64_t bytes) {
  constexpr std::chrono::nanoseconds kPerByte{4};  // 250 MB/s.
  pin_thread(Role::driver);
  const Timeout timeout(kLongestLoad);
  TcpStream stream = require_ok(TcpStream::connect(address));
  std::string buffer(kProxyBlockBytes, 0);
  std::string expected = buffer;
  const auto start = Clock::now();
  for (std::int64_t received = 0; received < bytes; received += kProxyBlockBytes) {
    std::this_thread::sleep_until(start + received * kPerByte);
    require_ok(stream.read_exact(buffer));
    fill_with_pattern(expected, received);
    require(buffer == expected, "the proxy changed the data");
  }
  require(require_ok(stream.read(buffer)) == 0, "the proxy added to the data");
}

Figures pass_through_proxy(std::int64_t bytes) {
  TcpListener upstream = require_ok(TcpListener::bind(kAnyPort));
  const ExampleServer proxy("proxy", {"--upstream=" + upstream.local_address().to_string()});
  const std::int64_t before = proxy.bytes("VmRSS:");
  const auto start = Clock::now();
  {
    const std::jthread sender([&] { send_pattern(upstream, bytes); });
    const std::jthread reader([&] { check_pattern_slowly(proxy.address, bytes); });
  }
  return {{kTime, nanoseconds_each(Clock::now() - start, bytes)},
          {"mb", static_cast<double>(proxy.bytes("VmHWM:") - before) / 1e6}};
}

// Throws if the server answers with an error, since redis-benchmark then fails.
double requests_per_second(const std::string& command, std::uint16_t port, std::int64_t requests) {
  // It warns on stderr that kv has no CONFIG, and may never end if the server dies.
  ChildProcess client = ChildProcess::installed(
      {"redis-benchmark", "-h", "127.0.0.1", "-p", std::to_string(port), "-t", command, "-n",
       std::to_string(requests), "-c", "50", "-P", "16", "-r", "10000", "--csv"},
      {.time_limit = kLongestLoad, .before_exec = [] { pin_thread(Role::driver); }});
  const double rate = std::stod(client.await_line_with('"' + command + "\",\""));
  client.finish();
  return rate;
}

Figures set_and_get(const ChildProcess& server, std::uint16_t port, std::int64_t requests) {
  Figures figures;
  for (const std::string command : {"SET", "GET"}) {  // In this order, GET finds its keys.
    const std::chrono::nanoseconds before = cpu_time_of(server.pid());
    figures[command + "_ns"] = 1e9 / requests_per_second(command, port, requests);
    figures[command + "_cpu_ns"] = nanoseconds_each(cpu_time_of(server.pid()) - before, requests);
  }
  figures[kTime] = figures["SET_ns"] + figures["GET_ns"];
  return figures;
}

Figures load_kv(std::int64_t requests) {
  const ExampleServer kv("kv");
  return set_and_get(kv.process, kv.address.port(), requests);
}

Figures load_redis(std::int64_t requests) {
  // To Redis, port 0 means no TCP at all.
  const std::uint16_t port = require_ok(TcpListener::bind(kAnyPort)).local_address().port();
  ChildProcess redis = start_program({kRedis, "--bind", "127.0.0.1", "--port", std::to_string(port),
                                      "--save", "", "--appendonly", "no", "--dir", EXAMPLES_FOLDER},
                                     Role::measured);
  redis.await_line_with("Ready to accept connections");
  return set_and_get(redis, port, requests);
}

}  // namespace

Workload proxy_backpressure() {
  return {
      .name = "proxy",
      .operations = 1'000'000'000,
      .contenders = {{kDefaultPolicy, pass_through_proxy, Side::fiberio}},
      .rows = {{.label = "Proxy, 1 GB to a slow reader, growth",
                .figure = "mb",
                .unit = "MB",
                .target = Target{.at_most = 16}}},
      .runs = Runs::once_in_a_fresh_process,
  };
}

Workload pipelined_kv() {
  Workload workload = {
      .name = "kv",
      .operations = 400'000,
      .contenders = {{kDefaultPolicy, load_kv, Side::fiberio}, {kRedis, load_redis}},
      .rows = {},
  };
  for (const std::string command : {"SET", "GET"}) {
    const std::string label = "kv, pipelined " + command;
    workload.rows.push_back({.label = label,
                             .figure = command + "_ns",
                             .unit = "ns/request",
                             .target = Target{.at_most = 1, .times = kRedis}});
    workload.rows.push_back(
        {.label = label + ", server CPU", .figure = command + "_cpu_ns", .unit = "ns/request"});
  }
  return workload;
}

}  // namespace fiberio::bench
