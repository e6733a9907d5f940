// copy between TCP sockets. Each server here joins its connections in pairs, 0 with 1, 2 with 3 and
// so on, so that one client thread can hold both ends.

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include <fiberio/fiberio.h>

#include "io/io.h"
#include "io/stream_client.h"
#include "peers/bare_echo_server.h"
#include "support/pattern.h"
#include "workloads/both_backends.h"
#include "workloads/echo_driver.h"
#include "workloads/fiber_listener.h"

namespace fiberio::bench {
namespace {

constexpr int kMebibyte = 1 << 20;

// A fiber for each direction, as a proxy has.
class CopyRelay : public FiberListener {
 public:
  using FiberListener::FiberListener;

  void serve(int connections) {
    std::vector<TcpStream> streams;
    streams.reserve(connections);
    for (int i = 0; i < connections; ++i) streams.push_back(accept());
    Fiberio::run_together(connections,
                          [&](int i) { require_ok(copy(streams[i], streams[i ^ 1])); });
  }
};

// Blocking splices from the first connection to the second, through a pipe of 1 MiB.
class SpliceRelay : public BareListener {
 public:
  using BareListener::BareListener;

  void serve(int connections) const {
    const std::vector<UniqueFd> sockets = accept_all(connections);
    std::array<int, 2> ends = {};
    checked(pipe2(ends.data(), O_CLOEXEC), "pipe2");
    const UniqueFd read_end(ends[0]);
    const UniqueFd write_end(ends[1]);
    checked(fcntl(write_end.get(), F_SETPIPE_SZ, kMebibyte), "F_SETPIPE_SZ");
    while (std::size_t held = splice_some(sockets[0], write_end, kMebibyte)) {
      while (held > 0) held -= splice_some(read_end, sockets[1], held);
    }
  }

 private:
  static std::size_t splice_some(const UniqueFd& from, const UniqueFd& to, std::size_t most) {
    return checked(splice(from.get(), nullptr, to.get(), nullptr, most, SPLICE_F_MOVE), "splice");
  }
};

template <class Relay>
Figures relay_in_bulk(std::int64_t mebibytes) {
  const std::string period = pattern(kMebibyte);
  Relay relay(any_loopback_port());
  const auto load = [&, address = relay.address()](const ServerCpuClock& clock) {
    const UniqueFd sink = connect_to(address);
    const UniqueFd source = connect_to(address);
    const auto pass = [&](std::int64_t times) { receive_repeated(period, times, source, &sink); };
    pass(mebibytes / 10);  // The sockets' buffers grow meanwhile.
    return measure_server(clock, mebibytes, [&] { pass(mebibytes); });
  };
  return run_with_client([&] { relay.serve(2); }, load);
}

Workload bulk_copy() {
  return {.name = "copy/bulk",
          .operations = 2000,
          .contenders = beside_floor(relay_in_bulk<CopyRelay>, relay_in_bulk<SpliceRelay>),
          .rows = {{"copy in bulk, CPU", kServerCpu, "us/MiB", times_floor(1.2)}}};
}

Workload message_copy(int pairs) {
  constexpr auto kRelayed = EchoClient::Mode::relayed;
  const std::string count = std::to_string(pairs);
  return {.name = "copy/messages/" + count,
          .operations = kEchoRequests,
          .contenders = beside_floor(EchoDriver<CopyRelay>{2 * pairs, kRelayed},
                                     EchoDriver<BareRelay>{2 * pairs, kRelayed}),
          .rows = {{"copy of 64 B, " + count + " pairs, CPU", kServerCpu, "us/message",
                    times_floor(1.2)}}};
}

}  // namespace

std::vector<Workload> copy_workloads() { return {bulk_copy(), message_copy(200)}; }

}  // namespace fiberio::bench
