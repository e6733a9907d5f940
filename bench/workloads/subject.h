#pragma once

// A subject is what a workload's driver runs on, so that one driver times fiberio, its peers and
// the floors. Each has run(body), which calls the body on a thread pinned as Role::measured. Those
// with fibers add Handle, Event, Mutex, Channel and the calls on them.

#include <algorithm>
#include <cfenv>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include <fiberio/bench.h>
#include <fiberio/fiberio.h>

#include "harness/options.h"
#include "harness/workload.h"
#include "peers/bare_thread.h"
#include "support/placement.h"
#include "support/require.h"

namespace fiberio::bench {

inline void require_ok(const absl::Status& status) {
  if (!status.ok()) fail(status.ToString());
}

template <class T>
T require_ok(absl::StatusOr<T> result) {
  require_ok(result.status());
  return *std::move(result);
}

inline constexpr const char* kAnyPort = "127.0.0.1:0";
inline Address any_loopback_port() { return require_ok(Address::parse(kAnyPort)); }

inline NamedPolicy built_in(std::string_view name) {
  return {std::string(name), [name = std::string(name)] { return require_ok(make_policy(name)); }};
}

class Fiberio {
 public:
  using Handle = Fiber<>;
  using Event = fiberio::Event;
  using Mutex = fiberio::Mutex;
  using SharedMutex = fiberio::SharedMutex;
  using ConditionVariable = fiberio::ConditionVariable;
  using Channel = fiberio::Channel<std::int64_t>;

  Fiberio(NamedPolicy policy, int workers, Backend backend = chosen_backend())
      : policy_(std::move(policy)), workers_(workers), backend_(backend) {}

  template <class F>
  auto run(F body) {
    std::unique_ptr<Policy> policy = policy_.make();
    // The runtime would take null for the default policy, and measure that under this one's name.
    if (policy == nullptr) throw std::runtime_error("the function that makes it returned null");
    Runtime runtime({.workers = workers_, .policy = std::move(policy), .backend = backend_});
    for (int worker = 0; worker < workers_; ++worker) {
      runtime.spawn({.worker = worker}, [worker] { pin_worker(worker); }).join();
    }
    return runtime.run(body);
  }

  template <class F>
  static Handle spawn(F body) {
    return fiberio::spawn(std::move(body));
  }
  static void yield() { this_fiber::yield(); }
  static void wait(Event& event) { require_ok(event.wait()); }
  static void wait(ConditionVariable& condition, std::unique_lock<Mutex>& lock) {
    require_ok(condition.wait(lock));
  }
  // These two are inlined, so that the caller pays what it would for using the channel directly.
  [[gnu::always_inline]] static void send(Channel& channel, std::int64_t item) {
    require_ok(channel.send(item));
  }
  [[gnu::always_inline]] static std::int64_t receive(Channel& channel) {
    return require_ok(channel.receive());
  }

  static std::int64_t receive_any(auto&... channels) {
    std::int64_t item = 0;
    const auto keep = [&item](absl::StatusOr<std::int64_t> received) {
      item = require_ok(std::move(received));
    };
    require_ok(select(on_receive(channels, keep)...));
    return item;
  }

  static bool times_out(Channel& channel, Clock::time_point deadline) {
    const Timeout timeout(deadline);
    return absl::IsDeadlineExceeded(channel.receive().status());
  }

  // Runs body(0) to body(count - 1) as fibers, wherever the policy puts them, and joins them.
  template <class F>
  static void run_together(int count, const F& body) {
    require_ok(with_scope([&](Scope& scope) {
      for (int i = 0; i < count; ++i) scope.spawn([&body, i] { body(i); });
    }));
  }

  // The same work as run_together. Peers differ: they keep these fibers on the calling thread.
  template <int count, class F>
  static void run_children(const F& body) {
    run_together(count, body);
  }

  // Runs body(0) and body(1) as fibers that stay on two different workers, and joins them.
  template <class F>
  static void run_apart(const F& body) {
    require_ok(with_scope([&](Scope& scope) {
      for (int i = 0; i < 2; ++i) scope.spawn({.worker = i}, [&body, i] { body(i); });
    }));
  }

 private:
  NamedPolicy policy_;
  int workers_;
  Backend backend_;
};

// A driver is called as driver(subject, operations) inside the subject's run, and returns Figures.
template <class Subject, class Driver>
Figures drive(Subject subject, const Driver& driver, std::int64_t operations) {
  // A thread inherits these flags, and a switch is slow only between fibers whose flags differ.
  // With "inexact" left over from the harness's arithmetic, none ever would.
  std::feclearexcept(FE_ALL_EXCEPT);
  return subject.run([&] { return driver(subject, operations); });
}

template <class Subject, class Driver>
Contender peer(Driver driver) {
  return {Subject::kName,
          [driver](std::int64_t operations) { return drive(Subject(), driver, operations); },
          std::is_same_v<Subject, BareThread> ? Side::yardstick : Side::peer};
}

template <class Driver>
Contender under_policy(const NamedPolicy& policy, Driver driver, int workers = 1,
                       Backend backend = chosen_backend()) {
  return {policy.name,
          [=](std::int64_t operations) {
            return drive(Fiberio(policy, workers, backend), driver, operations);
          },
          Side::fiberio};
}

// The default comes first, so that it runs next to any floor that is put before it.
inline std::vector<std::string_view> policies_from_default() {
  std::vector<std::string_view> names(policy_names().begin(), policy_names().end());
  std::ranges::rotate(names, std::ranges::find(names, kDefaultPolicy));
  return names;
}

// Every built-in policy under `driver`, then the peers. Without a back end, --backend decides.
template <class Driver>
std::vector<Contender> policies_and(std::initializer_list<Contender> peers, Driver driver,
                                    int workers = 1,
                                    std::optional<Backend> backend = std::nullopt) {
  std::vector<Contender> contenders;
  for (const std::string_view policy : policies_from_default()) {
    contenders.push_back(
        under_policy(built_in(policy), driver, workers, backend.value_or(chosen_backend())));
  }
  if (!backend && uses_both_backends()) {
    contenders.push_back(
        under_policy(built_in(kDefaultPolicy), driver, workers, Backend::io_uring));
    contenders.back().name = name_of(Backend::io_uring);
  }
  contenders.insert(contenders.end(), peers);
  return contenders;
}

// Every built-in policy under `driver`, then the user's own.
template <class Driver>
std::vector<Contender> policies_with(std::span<const NamedPolicy> own, Driver driver) {
  std::vector<Contender> contenders = policies_and({}, driver);
  for (const NamedPolicy& policy : own) contenders.push_back(under_policy(policy, driver));
  return contenders;
}

}  // namespace fiberio::bench
