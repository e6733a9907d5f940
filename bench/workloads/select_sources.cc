// A select over a list of sources, beside a fiber for each source that forwards to one channel.

#include <array>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <absl/strings/str_cat.h>

#include "workloads/subject.h"
#include "workloads/workloads.h"

namespace fiberio::bench {
namespace {

// Each kind of source has `fire`, and two ways to take that up: a plain wait, and a case.
struct ChannelSource {
  void fire() { require_ok(channel.try_send(1)); }
  absl::Status wait() { return channel.receive().status(); }
  AnyCase as_case() {
    return on_receive(channel, [](const absl::StatusOr<int>& item) { require_ok(item.status()); });
  }

  Channel<int> channel{1};
};

struct SocketSource {
  void fire() { require_ok(ends.second.write_all("x")); }
  absl::Status wait() {
    std::array<char, 16> buffer = {};
    return ends.first.read(buffer).status();
  }
  AnyCase as_case() {
    return on_readable(ends.first, [this] { require_ok(wait()); });
  }

  std::pair<UnixStream, UnixStream> ends = require_ok(UnixStream::pair());
};

enum class Merging : bool { by_select, by_forwarding };

// One fiber fires the sources in turn, and waits each time until another has taken that up.
template <class Source>
struct MergeDriver {
  Figures operator()(Fiberio& /*subject*/, std::int64_t events) const {
    std::deque<Source> sources(count);
    Channel<std::size_t> merged(1);
    Channel<std::size_t> answers(1);
    std::vector<AnyCase> cases;
    std::vector<Fiber<>> fibers;
    for (std::size_t index = 0; index < count; ++index) {
      if (merging == Merging::by_select) {
        cases.push_back(sources[index].as_case());
      } else {
        fibers.push_back(spawn([&, index] {
          while (sources[index].wait().ok()) require_ok(merged.send(index));
        }));
      }
    }
    const Fiber<> answering = spawn([&] {
      for (std::int64_t i = 0; i < events; ++i) {
        require_ok(answers.send(require_ok(cases.empty() ? merged.receive() : select(cases))));
      }
    });
    this_fiber::yield();
    const auto start = Clock::now();
    for (std::int64_t i = 0; i < events; ++i) {
      const std::size_t index = static_cast<std::size_t>(i) % count;
      sources[index].fire();
      require(require_ok(answers.receive()) == index, "the wrong source was chosen");
    }
    return {{kTime, nanoseconds_each(Clock::now() - start, events)}};
  }

  std::size_t count;
  Merging merging;
};

// Spawns two fibers, learns which has ended first, and cancels the other.
struct FirstOfTwoDriver {
  Figures operator()(Fiberio& /*subject*/, std::int64_t races) const {
    const auto start = Clock::now();
    for (std::int64_t i = 0; i < races; ++i) {
      Event never;
      Fiber<> slow = spawn([&] { never.wait().IgnoreError(); });
      Fiber<> quick = spawn([] {});
      const std::size_t first = merging == Merging::by_select
                                    ? require_ok(select(on_finish(slow), on_finish(quick)))
                                    : forward(slow, quick);
      require(first == 1, "the wrong fiber was chosen");
    }
    return {{kTime, nanoseconds_each(Clock::now() - start, races)}};
  }

  static std::size_t forward(Fiber<>& one, Fiber<>& other) {
    Channel<std::size_t> ended(2);
    const auto forwarder = [&ended](Fiber<>& fiber, std::size_t index) {
      return spawn([&ended, &fiber, index] {
        if (fiber.wait().ok()) ended.try_send(index).IgnoreError();
      });
    };
    const std::array forwarders = {forwarder(one, 0), forwarder(other, 1)};
    return require_ok(ended.receive());
  }

  Merging merging;
};

template <class Driver>
Workload beside_forwarding(const std::string& name, const std::string& label,
                           std::int64_t operations, Driver driver, std::optional<double> most) {
  constexpr const char* kForwarding = "forwarding";
  const Contender selecting = under_policy(built_in(kDefaultPolicy), driver);
  driver.merging = Merging::by_forwarding;
  return {
      .name = "select/" + name,
      .operations = operations,
      .contenders = {selecting,
                     {kForwarding, under_policy(built_in(kDefaultPolicy), driver).measure}},
      .rows = {time_row(label, most ? std::optional(times(*most, kForwarding)) : std::nullopt)},
  };
}

template <class Source>
Workload merge_of(const char* kind, std::size_t count, std::int64_t events,
                  std::optional<double> most = std::nullopt) {
  return beside_forwarding(absl::StrCat(kind, "/", count),
                           absl::StrCat("Select over a list of ", count, " ", kind), events,
                           MergeDriver<Source>{count, Merging::by_select}, most);
}

}  // namespace

std::vector<Workload> select_workloads() {
  return {merge_of<ChannelSource>("channels", 2, 100'000, 1.5),
          merge_of<ChannelSource>("channels", 100, 5'000),
          merge_of<ChannelSource>("channels", 10'000, 50),
          merge_of<SocketSource>("sockets", 2, 5'000, 1.5),
          merge_of<SocketSource>("sockets", 100, 500),
          beside_forwarding("finish", "The first of 2 fibers to end", 50'000,
                            FirstOfTwoDriver{Merging::by_select}, 1)};
}

}  // namespace fiberio::bench
