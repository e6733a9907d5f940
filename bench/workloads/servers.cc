// The example servers, each as a process of its own, so that its memory and CPU are its alone.

#include <chrono>
#include <cstdint>
#include <span>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "program/fresh_process.h"
#include "support/posix.h"
#include "workloads/subject.h"
#include "workloads/workloads.h"

namespace fiberio::bench {
namespace {

constexpr const char* kAnyPort = "127.0.0.1:0";
constexpr const char* kRedis = "redis-server";
constexpr std::chrono::minutes kPatience{2};

struct ExampleServer {
  explicit ExampleServer(const std::string& name, std::vector<std::string> flags = {})
      : process(start_program(command(name, std::move(flags)), Role::measured)) {}

  static std::vector<std::string> command(const std::string& name, std::vector<std::string> words) {
    words.insert(words.begin(), {EXAMPLES_FOLDER "/" + name, std::string("--listen=") + kAnyPort,
                                 "--workers=1", "--backend=" + name_of(chosen_backend())});
    return words;
  }

  // A field of its status under /proc, such as "VmRSS:".
  [[nodiscard]] std::int64_t bytes(const std::string& field) const {
    return bytes_in("/proc/" + std::to_string(process.pid()) + "/status", field);
  }

  ChildProcess process;
  const Address address = require_ok(Address::parse(process.await_line_with("listening on ")));
};

// A stream in which no word repeats, so that anything lost, doubled or moved shows.
class Pattern {
 public:
  static constexpr std::int64_t kBlockBytes = 100'000;
  using Block = std::vector<std::uint64_t>;

  const Block& next() {
    constexpr std::uint64_t kOddStride = 0x9e3779b97f4a7c15;
    for (std::uint64_t& word : block_) word = last_ += kOddStride;
    return block_;
  }

  static Block empty_block() { return Block(kBlockBytes / sizeof(std::uint64_t)); }

 private:
  Block block_ = empty_block();
  std::uint64_t last_ = 0;
};

void send_pattern(TcpListener& listener, std::int64_t bytes) {
  pin_thread(Role::driver);
  const Timeout timeout(kPatience);
  TcpStream stream = require_ok(listener.accept());
  Pattern pattern;
  for (std::int64_t sent = 0; sent < bytes; sent += Pattern::kBlockBytes) {
    require_ok(stream.write_all(std::as_bytes(std::span(pattern.next()))));
  }
}

void check_pattern_slowly(const Address& address, std::int64_t bytes) {
  constexpr std::chrono::nanoseconds kPerByte{4};  // 250 MB/s.
  pin_thread(Role::driver);
  const Timeout timeout(kPatience);
  TcpStream stream = require_ok(TcpStream::connect(address));
  Pattern pattern;
  Pattern::Block block = Pattern::empty_block();
  const std::span<std::byte> buffer = std::as_writable_bytes(std::span(block));
  const auto start = Clock::now();
  for (std::int64_t received = 0; received < bytes; received += Pattern::kBlockBytes) {
    std::this_thread::sleep_until(start + received * kPerByte);
    require_ok(stream.read_exact(buffer));
    require(block == pattern.next(), "the proxy changed the data");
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
      {.time_limit = kPatience, .before_exec = [] { pin_thread(Role::driver); }});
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

Figures hold_idle_connections(std::int64_t count) {
  allow_descriptors(static_cast<int>(count) + 100);
  // Declared first, so that the server closes first and TIME_WAIT ties up only its one port.
  std::vector<TcpStream> connections;
  const ExampleServer echo("echo");
  const auto footprint = [&] { return echo.bytes("VmRSS:") + echo.bytes("VmPTE:"); };
  // It fills the server's buffer, whose pages would otherwise not count.
  const std::string message(4096, 'x');

  const Timeout timeout(kPatience);
  const std::int64_t before = footprint();
  const auto start = Clock::now();
  while (std::ssize(connections) < count) {
    TcpStream& stream = connections.emplace_back(require_ok(TcpStream::connect(echo.address)));
    std::string reply(message.size(), 0);
    require_ok(stream.write_all(message));
    require_ok(stream.read_exact(reply));
    require(reply == message, "an echo came back changed");
  }
  return {{kTime, nanoseconds_each(Clock::now() - start, count)},
          {"kib", static_cast<double>(footprint() - before) / 1024 / static_cast<double>(count)}};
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

Workload idle_connections(int connections) {
  const std::string count = std::to_string(connections);
  return {
      .name = "idle/" + count,
      .operations = connections,
      .contenders = {{kDefaultPolicy, hold_idle_connections, Side::fiberio}},
      .rows = {{.label = "Idle, " + count + " echo connections",
                .figure = "kib",
                .unit = "KiB each",
                .target = Target{.at_most = 16}}},
      .runs = Runs::once_in_a_fresh_process,
  };
}

}  // namespace fiberio::bench
