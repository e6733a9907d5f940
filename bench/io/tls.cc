// A TLS echo server on fibers, beside one that has OpenSSL on the socket.

#include <unistd.h>

#include <array>
#include <cstdint>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include <fiberio/fiberio.h>
#include <fiberio/tls.h>

#include "io/io.h"
#include "io/self_signed.h"
#include "io/tls_echo_client.h"
#include "peers/bare_tls_echo_server.h"
#include "workloads/both_backends.h"
#include "workloads/fiber_listener.h"
#include "workloads/idle_memory.h"
#include "workloads/server_driver.h"

namespace fiberio::bench {
namespace {

// What both servers are asked to do.
struct TlsWork {
  // Whether the server should be in the form that holds least while idle, or else the fastest.
  bool saves_memory = false;
  bool copies = saves_memory;  // Whether fiberio's calls copy, or else read and write_all.
  std::function<std::int64_t(std::int64_t operations)> connections;
  std::function<Figures(const Address&, const ServerCpuClock&, std::int64_t operations)> client;
};

// The clients close without close_notify, so here an error is an end like any other.
class TlsEchoServer : public FiberListener {
 public:
  TlsEchoServer(const tls::Identity& identity, bool copies)
      : FiberListener(any_loopback_port()),
        server_(require_ok(tls::Server::create({.identities = {identity}}))),
        echo_(copies ? echo_by_copy : echo_by_read_and_write) {}

  void serve(int connections) {
    serve_until(connections, [this](TcpStream& transport) {
      tls::TlsStream stream = require_ok(server_.handshake(std::move(transport)));
      echo_(stream);
    });
  }

 private:
  static void echo_by_copy(tls::TlsStream& stream) { copy(stream, stream).IgnoreError(); }

  static void echo_by_read_and_write(tls::TlsStream& stream) {
    std::array<char, BareTlsStream::kRecordBytes> buffer;
    while (const std::size_t size = stream.read(buffer).value_or(0)) {
      require_ok(stream.write_all({buffer.data(), size}));
    }
  }

  tls::Server server_;
  void (*echo_)(tls::TlsStream&);
};

BareTlsEchoServer bare_tls_server(const tls::Identity& identity, const TlsWork& work) {
  SslContext context = make_server_context(identity);
  if (work.saves_memory) SSL_CTX_set_mode(context.get(), SSL_MODE_RELEASE_BUFFERS);
  return {any_loopback_port(), std::move(context)};
}

TlsEchoServer fiber_tls_server(const tls::Identity& identity, const TlsWork& work) {
  return {identity, work.copies};
}

template <auto make_server>
Figures run_tls(const TlsWork& work, std::int64_t operations) {
  const test::TemporaryFolder folder;
  auto server = make_server(self_signed_identity(folder), work);
  const Address address = server.address();
  return run_with_client(
      [&] { server.serve(static_cast<int>(work.connections(operations))); },
      [&](const ServerCpuClock& clock) { return work.client(address, clock, operations); });
}

std::vector<Contender> tls_servers(const TlsWork& work) {
  return beside_floor(std::bind_front(run_tls<fiber_tls_server>, work),
                      std::bind_front(run_tls<bare_tls_server>, work));
}

Workload tls_echo(const std::string& label, std::size_t size, int connections, std::int64_t count,
                  double factor, bool copies = false) {
  const auto load = [=](const Address& server, const ServerCpuClock& clock, std::int64_t requests) {
    TlsEchoClient client(server, size);
    for (int i = 0; i < connections; ++i) client.connect();
    client.exchange(connections + requests / 10);  // Shakes hands and warms up.
    return measure_server(clock, requests, [&] { client.exchange(requests); });
  };
  return {
      .name = "tls/echo/" + std::to_string(size) + (copies ? "/copy" : ""),
      .operations = count,
      .contenders = tls_servers({.copies = copies,
                                 .connections = [=](std::int64_t) { return connections; },
                                 .client = load}),
      .rows = {{"TLS echo of " + label + ", CPU", kServerCpu, "us/request", times_floor(factor)}}};
}

// Connects, makes one request, and leaves the connection.
TlsEchoClient::Remains visit(TlsEchoClient& client, const TlsEchoClient::Session& session = {}) {
  client.connect(session);
  client.exchange(1);
  return client.detach();
}

// The first connection of these two rows warms up, and is not counted.
std::int64_t one_more(std::int64_t count) { return count + 1; }

Workload tls_handshakes(bool resumes) {
  const auto load = [=](const Address& server, const ServerCpuClock& clock, std::int64_t count) {
    TlsEchoClient client(server, 64);
    TlsEchoClient::Session session = visit(client).session;
    return measure_server(clock, count, [&] {
      for (std::int64_t i = 0; i < count; ++i) {
        const TlsEchoClient::Remains remains = visit(client, resumes ? session : nullptr);
        require(remains.resumed == resumes, "the server did not resume a session");
        session = remains.session;
      }
    });
  };
  const std::string kind = resumes ? "resumed" : "full";
  return {.name = "tls/handshake/" + kind,
          .operations = 200,
          .contenders = tls_servers({.connections = one_more, .client = load}),
          .rows = {{"TLS handshake, " + kind + ", CPU", kServerCpu, "us"}}};
}

// The client keeps only a descriptor for each connection, so the process's growth is the server's.
Figures hold_idle_tls(const Address& server, const ServerCpuClock& /*clock*/, std::int64_t count) {
  allow_descriptors(2 * static_cast<int>(count) + 100);
  TlsEchoClient client(server, kLargeTransferBytes);
  std::vector<UniqueFd> sockets;
  sockets.push_back(visit(client).socket);
  const Growth growth(getpid());
  for (std::int64_t i = 0; i < count; ++i) sockets.push_back(visit(client).socket);
  let_memory_settle();
  return growth.for_each_of(count);
}

}  // namespace

std::vector<Workload> tls_workloads() {
  return {tls_echo("64 B", 64, 100, 20'000, 1.05), tls_echo("256 KiB", 256 << 10, 4, 600, 1),
          tls_echo("256 KiB by copy", 256 << 10, 4, 600, 1, true), tls_handshakes(false),
          tls_handshakes(true)};
}

Workload idle_tls_connections() {
  const Target target = {.at_most = 8, .above = BareThread::kName};
  return {.name = "idle/tls",
          .operations = 2000,
          .contenders =
              tls_servers({.saves_memory = true, .connections = one_more, .client = hold_idle_tls}),
          .rows = {{"Idle TLS, after 256 KiB", kKibEach, "KiB each", on_each_backend(target)}},
          .runs = Runs::once_in_a_fresh_process};
}

}  // namespace fiberio::bench
