// The benchmarks of fiberio::hooks. bench/README.md gives the method of each.

#include <dlfcn.h>
#include <fcntl.h>
#include <gnu/lib-names.h>
#include <poll.h>
#include <semaphore.h>
#include <sys/epoll.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <climits>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <fiberio/fiberio.h>
#include <fiberio/hooks.h>

#include "clients/service.h"
#include "peers/bare_echo_server.h"
#include "peers/bare_listener.h"
#include "peers/bare_thread.h"
#include "program/program.h"
#include "support/posix.h"
#include "support/quantile.h"
#include "workloads/echo_driver.h"
#include "workloads/subject.h"

namespace fiberio::bench {
namespace {

constexpr std::chrono::milliseconds kServerTime{200};

Figures make_slow_requests(const test::Service& service, int requests) {
  std::vector<std::unique_ptr<test::Connection>> connections(requests);
  Fiberio::run_together(requests, [&](int i) { connections[i] = require_ok(service.connect()); });

  const auto start = Clock::now();
  Fiberio::run_together(requests, [&](int i) { require_ok(connections[i]->sleep(kServerTime)); });
  const auto elapsed = Clock::now() - start;
  require(elapsed >= kServerTime, "the server answered early");
  return {{kTime, nanoseconds_each(elapsed, requests)},
          {"ms", std::chrono::duration<double, std::milli>(elapsed).count()}};
}

Workload slow_requests(const test::Client& client) {
  constexpr int kRequests = 50;
  const auto measure = [client](std::int64_t requests) {
    // Started here, since it would inherit the pinning of the worker.
    const std::unique_ptr<test::Service> service = client.start_server();
    return Fiberio(built_in(kDefaultPolicy), 1).run([&] {
      const auto make = [&] { return make_slow_requests(*service, static_cast<int>(requests)); };
      return spawn({.hooks = true}, make).join();
    });
  };
  return {
      .name = std::string("requests/") + client.name,
      .operations = kRequests,
      .contenders = {{kDefaultPolicy, measure, Side::fiberio}},
      .rows = {{.label = std::string("50 requests of 200 ms, ") + client.name,
                .figure = "ms",
                .unit = "ms",
                .target = Target{.at_most = 1000}}},
  };
}

// The difference is far smaller than the noise in a syscall, so it is taken between short batches
// that follow one another.
template <class Function, class... Arguments>
double extra_nanoseconds(const char* name, Function* hook, std::int64_t calls,
                         Arguments... arguments) {
  constexpr int kBatch = 200;
  const std::unique_ptr<void, int (*)(void*)> libc(dlopen(LIBC_SO, RTLD_NOW), dlclose);
  auto* original = reinterpret_cast<Function*>(dlsym(libc.get(), name));
  require(original != nullptr && original != hook, std::string(name) + " is not hooked");

  const auto time = [&](Function* function) {
    Function* volatile opaque = function;  // So that both are called alike.
    const auto start = Clock::now();
    for (int i = 0; i < kBatch; ++i) opaque(arguments...);
    return nanoseconds_each(Clock::now() - start, kBatch);
  };
  std::vector<double> differences(calls / kBatch);
  for (double& difference : differences) {
    difference = time(hook);
    difference -= time(original);
  }
  return quantile(differences, 0.5);
}

Figures call_outside_fibers(std::int64_t calls) {
  const Runtime idle({.workers = 1, .backend = chosen_backend(), .hooks = true});
  return BareThread::run([calls]() -> Figures {
    const EventFd empty;
    const int fd = empty.fd().get();
    const int closed = UniqueFd(checked(fcntl(fd, F_DUPFD_CLOEXEC, 100), "fcntl")).get();
    std::uint64_t count = 0;
    pollfd input = {.fd = fd, .events = POLLIN, .revents = 0};
    sem_t plenty;
    checked(sem_init(&plenty, 0, SEM_VALUE_MAX), "sem_init");

    const auto start = Clock::now();
    return {{"read", extra_nanoseconds("read", ::read, calls, fd, &count, sizeof count)},
            {"poll", extra_nanoseconds("poll", ::poll, calls, &input, 1, 0)},
            {"fcntl", extra_nanoseconds("fcntl", ::fcntl, calls, fd, F_GETFD)},
            {"sem_wait", extra_nanoseconds("sem_wait", ::sem_wait, calls, &plenty)},
            {"close", extra_nanoseconds("close", ::close, calls, closed)},
            {kTime, nanoseconds_each(Clock::now() - start, calls)}};
  });
}

Workload hooked_calls() {
  Workload workload = {
      .name = "outside",
      .operations = 200'000,
      .contenders = {{kDefaultPolicy, call_outside_fibers, Side::fiberio}},
      .rows = {},
  };
  for (const std::string call : {"read", "poll", "fcntl", "sem_wait", "close"}) {
    workload.rows.push_back({.label = "Hooked " + call + " outside a fiber, extra",
                             .figure = call,
                             .unit = "ns",
                             .target = Target{.at_most = 5}});
  }
  return workload;
}

// How a library waits for its next request.
enum class Waiting : std::uint8_t { in_read, in_read_with_timeout, in_poll, in_epoll_wait };

// A server with a thread for each connection, except that the threads are fibers.
template <Waiting waiting>
class BlockingEchoServer : public BareListener {
 public:
  using BareListener::BareListener;

  void serve(int connections) const {
    const std::vector<UniqueFd> sockets = accept_all(connections);
    Fiberio::run_together(connections, [&](int i) {
      const hooks::On on;
      echo_all(sockets[i].get());
    });
  }

 private:
  static void echo_all(int fd) {
    constexpr timeval kTimeout = {.tv_sec = 30, .tv_usec = 0};
    pollfd input = {.fd = fd, .events = POLLIN, .revents = 0};
    epoll_event event = {.events = EPOLLIN, .data = {}};
    std::optional<UniqueFd> set;
    if (waiting == Waiting::in_read_with_timeout) {
      checked(setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &kTimeout, sizeof kTimeout), "setsockopt");
    } else if (waiting == Waiting::in_epoll_wait) {
      set.emplace(checked(epoll_create1(EPOLL_CLOEXEC), "epoll_create1"));
      checked(epoll_ctl(set->get(), EPOLL_CTL_ADD, fd, &event), "epoll_ctl");
    }
    for (std::array<char, kBufferBytes> buffer = {};;) {
      if (waiting == Waiting::in_poll) checked(poll(&input, 1, -1), "poll");
      if (set) checked(epoll_wait(set->get(), &event, 1, -1), "epoll_wait");
      const auto size = checked(read(fd, buffer.data(), buffer.size()), "read");
      if (size == 0) return;
      checked(write(fd, buffer.data(), size), "write");
    }
  }
};

template <Waiting waiting>
Workload blocking_echo(const std::string& name, const std::string& label, int connections,
                       const std::optional<Target>& target = {}) {
  const std::string count = std::to_string(connections);
  return {
      .name = "blocking_echo/" + name + "/" + count,
      .operations = kEchoRequests,
      .contenders = policies_and({peer<BareThread>(EchoDriver<BareEchoServer>{connections})},
                                 EchoDriver<BlockingEchoServer<waiting>>{connections}),
      .rows = {{.label = label + " on " + count + " connections, CPU",
                .figure = kServerCpu,
                .unit = "us/request",
                .target = target}},
  };
}

constexpr const char* kUsage = R"(Usage: ./run bench clients [flags]
Measures fiberio::hooks under real clients and servers.
)";

std::vector<Workload> all_workloads(const ProgramOptions& options) {
  refuse_arguments(options);
  const Target near_floor = {.at_most = 1.15, .times = BareThread::kName};
  std::vector<Workload> workloads = {
      hooked_calls(),
      blocking_echo<Waiting::in_read>("read", "Blocking echo", 100, near_floor),
      blocking_echo<Waiting::in_read>("read", "Blocking echo", 1000, near_floor),
      blocking_echo<Waiting::in_read_with_timeout>("timeout", "Echo with SO_RCVTIMEO", 100),
      blocking_echo<Waiting::in_poll>("poll", "Echo by poll", 100),
      blocking_echo<Waiting::in_epoll_wait>("epoll_wait", "Echo by epoll_wait", 100)};
  for (const test::Client& client : test::kClients) workloads.push_back(slow_requests(client));
  return workloads;
}

}  // namespace
}  // namespace fiberio::bench

int main(int argc, char** argv) {
  return fiberio::bench::run_program(argc, argv, fiberio::bench::kUsage,
                                     fiberio::bench::all_workloads);
}
