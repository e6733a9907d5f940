// What the example servers hold for a connection that has gone idle.

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <absl/functional/function_ref.h>
#include <absl/strings/str_cat.h>

#include <fiberio/fiberio.h>

#include "io/io.h"
#include "support/pattern.h"
#include "workloads/both_backends.h"
#include "workloads/example_server.h"
#include "workloads/idle_memory.h"

namespace fiberio::bench {
namespace {

constexpr std::size_t kSmallTransferBytes = 64;

void send_and_expect(TcpStream& sender, std::string_view sent, TcpStream& receiver,
                     std::string_view expected) {
  std::string received(expected.size(), 0);
  require_ok(sender.write_all(sent));
  require_ok(receiver.read_exact(received));
  require(received == expected, "the server gave the wrong data");
}

// Callers declare `connections` before the server, so that the server closes first and TIME_WAIT
// ties up only its one port.
Figures hold_idle(const ExampleServer& server, std::vector<TcpStream>& connections,
                  std::int64_t count, absl::FunctionRef<void(TcpStream&)> use) {
  const Timeout timeout(kLongestLoad);
  const auto add = [&] {
    use(connections.emplace_back(require_ok(TcpStream::connect(server.address))));
  };
  add();  // What the first one costs is mostly shared.
  const Growth growth(server.process.pid());
  for (std::int64_t i = 0; i < count; ++i) add();
  let_memory_settle();
  return growth.for_each_of(count);
}

Figures hold_idle_echo(std::size_t size, Backend backend, std::int64_t count) {
  allow_descriptors(static_cast<int>(count) + 100);
  std::vector<TcpStream> connections;
  const ExampleServer echo("echo", {}, backend);
  const std::string message = pattern(size);
  return hold_idle(echo, connections, count,
                   [&](TcpStream& stream) { send_and_expect(stream, message, stream, message); });
}

// Every connection uses the same key, so the store holds one value.
Figures hold_idle_kv(std::size_t size, Backend backend, std::int64_t count) {
  allow_descriptors(static_cast<int>(count) + 100);
  std::vector<TcpStream> connections;
  const ExampleServer kv("kv", {}, backend);
  const std::string value = absl::StrCat("$", size, "\r\n", pattern(size), "\r\n");
  const std::string set = "*3\r\n$3\r\nSET\r\n$3\r\nkey\r\n" + value;
  return hold_idle(kv, connections, count, [&](TcpStream& stream) {
    send_and_expect(stream, set, stream, "+OK\r\n");
    send_and_expect(stream, "*2\r\n$3\r\nGET\r\n$3\r\nkey\r\n", stream, value);
  });
}

Figures hold_idle_proxy(std::size_t size, Backend backend, std::int64_t count) {
  // One thread holds both ends, so it sends no more at once than the sockets are sure to hold.
  constexpr std::size_t kPieceBytes = std::size_t{64} * 1024;
  allow_descriptors(2 * static_cast<int>(count) + 100);
  TcpListener upstream = require_ok(TcpListener::bind(kAnyPort));
  std::vector<TcpStream> connections;
  std::vector<TcpStream> far_ends;
  const ExampleServer proxy("proxy", {"--upstream=" + upstream.local_address().to_string()},
                            backend);
  const std::string message = pattern(size);
  return hold_idle(proxy, connections, count, [&](TcpStream& near) {
    TcpStream& far = far_ends.emplace_back(require_ok(upstream.accept()));
    for (std::size_t sent = 0; sent < size; sent += kPieceBytes) {
      const std::string_view piece = std::string_view(message).substr(sent, kPieceBytes);
      send_and_expect(near, piece, far, piece);
      send_and_expect(far, piece, near, piece);
    }
  });
}

struct IdleExample {
  const char* name;
  Figures (*hold)(std::size_t size, Backend, std::int64_t count);
  int connections;
  double most_kib;

  [[nodiscard]] Workload after(const std::string& label, std::size_t size) const {
    return {.name = absl::StrCat("idle/", name, "/", size),
            .operations = connections,
            .contenders = each_backend_and({}, std::bind_front(hold, size)),
            .rows = {{absl::StrCat("Idle ", name, ", after ", label), kKibEach, "KiB each",
                      on_each_backend({.at_most = most_kib})}},
            .runs = Runs::once_in_a_fresh_process};
  }
};

}  // namespace

std::vector<Workload> idle_workloads() {
  const IdleExample echo = {"echo", hold_idle_echo, 15'000, 16};
  const IdleExample kv = {"kv", hold_idle_kv, 2000, 8};
  // A proxied connection has two sockets and two fibers.
  const IdleExample proxy = {"proxy", hold_idle_proxy, 2000, 2 * kv.most_kib};
  // 4 KiB fills the echo server's buffer, whose pages would otherwise not count.
  return {echo.after("4 KiB", 4096), kv.after("64 B", kSmallTransferBytes),
          kv.after("256 KiB", kLargeTransferBytes), proxy.after("64 B", kSmallTransferBytes),
          proxy.after("256 KiB", kLargeTransferBytes)};
}

}  // namespace fiberio::bench
