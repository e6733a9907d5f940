#include "load/own_servers.h"

#include <array>
#include <chrono>
#include <span>
#include <string>
#include <string_view>

#include <fiberio/fiberio.h>

#include "harness/options.h"
#include "peers/bare_echo_server.h"
#include "peers/bare_thread.h"
#include "peers/libuv_echo_server.h"
#include "support/compute.h"
#include "workloads/fiber_echo_server.h"
#include "workloads/subject.h"

namespace fiberio::bench {
namespace {

constexpr const char* kServeCommand = "--serve";

// `engine` is a policy, or one of the two servers with no fibers.
Program own_server(const std::string& contender, std::string_view engine, Backend backend,
                   Side side) {
  return {
      contender, {"/proc/self/exe", kServeCommand, std::string(engine), name_of(backend)}, side};
}

std::size_t read_under_timeout(TcpStream& stream, std::span<char> buffer) {
  const Timeout timeout(std::chrono::seconds(30));
  return read_request(stream, buffer);
}

std::size_t read_and_compute(TcpStream& stream, std::span<char> buffer) {
  const std::size_t size = read_request(stream, buffer);
  if (is_heavy(buffer.first(size))) compute_for(kUnevenWork);
  return size;
}

template <class Server>
void run_server(const Job& job) {
  Server server(any_loopback_port());
  announce_port(server.address().port());
  server.serve(job.size);
}

void compute_with_maybe_yield(std::chrono::nanoseconds duration) {
  const auto end = Clock::now() + duration;
  while (Clock::now() < end) this_fiber::maybe_yield();
}

// Echoes through fiberio::serve until it is killed. A heavy request first calls `compute`.
void serve_light_and_heavy(void (*compute)(std::chrono::nanoseconds)) {
  TcpListener listener = require_ok(TcpListener::bind(kAnyPort));
  announce_port(listener.local_address().port());
  require_ok(fiberio::serve(listener, [compute](TcpStream& stream) {
    std::array<char, 1024> buffer = {};
    // The client ends a connection with a reset, so an error is an end like any other.
    while (const std::size_t size = stream.read(buffer).value_or(0)) {
      const std::span<const char> request(buffer.data(), size);
      if (is_heavy(request)) compute(kHeavyWork);
      require_ok(stream.write_all({request.data(), size}));
    }
  }));
}

void serve_with_fibers(const Job& job) {
  if (job.work == "echo") {
    run_server<FiberEchoServer<>>(job);
  } else if (job.work == "echo-timeout") {
    run_server<FiberEchoServer<read_under_timeout>>(job);
  } else if (job.work == "uneven") {
    run_server<FiberEchoServer<read_and_compute>>(job);
  } else if (job.work == "heavy") {
    serve_light_and_heavy(compute_for);
  } else if (job.work == "heavy-yielding") {
    serve_light_and_heavy(compute_with_maybe_yield);
  } else {
    fail("no server does the work " + job.work);
  }
}

}  // namespace

std::vector<Program> fiberio_servers() {
  std::vector<Program> servers;
  for (const std::string_view policy : policies_from_default()) {
    servers.push_back(own_server(std::string(policy), policy, chosen_backend(), Side::fiberio));
  }
  if (uses_both_backends()) servers.push_back(default_server(Backend::io_uring));
  return servers;
}

std::vector<Program> moving_servers_on_io_uring() {
  std::vector<Program> servers;
  if (!uses_both_backends()) return servers;
  for (const char* policy : kMovingPolicies) {
    servers.push_back(own_server(on_io_uring(policy), policy, Backend::io_uring, Side::fiberio));
  }
  return servers;
}

Program default_server(Backend backend) {
  return own_server(name_of(backend), kDefaultPolicy, backend, Side::fiberio);
}

Program floor_server() {
  return own_server(BareThread::kName, BareThread::kName, Backend::epoll, Side::yardstick);
}

Program libuv_server() {
  return own_server(LibuvEchoServer::kName, LibuvEchoServer::kName, Backend::epoll, Side::peer);
}

bool serve_if_asked(int argc, char** argv) {
  if (argc < 2 || std::string_view(argv[1]) != kServeCommand) return false;
  const std::span<char* const> words = std::span(argv, argc).subspan(2);
  require(words.size() > 2, "serve takes an engine, a back end and a job");
  const std::string_view engine = words[0];
  const Job job = Job::from(words.subspan(2));
  if (engine == BareThread::kName) {
    run_server<BareEchoServer>(job);
  } else if (engine == LibuvEchoServer::kName) {
    run_server<LibuvEchoServer>(job);
  } else {
    Runtime runtime({.workers = job.workers,
                     .policy = require_ok(make_policy(engine)),
                     .backend = require_ok(parse_backend(words[1]))});
    runtime.run([&] { serve_with_fibers(job); });
  }
  return true;
}

}  // namespace fiberio::bench
