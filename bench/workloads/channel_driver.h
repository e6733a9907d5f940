#pragma once

#include <array>
#include <cstdint>

#include "harness/workload.h"
#include "support/require.h"

namespace fiberio::bench {

// One fiber sends numbers as fast as a roomy channel takes them, and another adds them up.
struct StreamDriver {
  static constexpr int kCapacity = 1023;  // Boost.Fiber offers only one less than a power of two.

  template <class Subject>
  Figures operator()(Subject& subject, std::int64_t items) const {
    typename Subject::Channel channel(kCapacity);
    const auto start = Clock::now();
    auto sender = subject.spawn([&channel, items] {
      for (std::int64_t i = 1; i <= items; ++i) Subject::send(channel, i);
    });
    std::int64_t sum = 0;
    for (std::int64_t i = 0; i < items; ++i) sum += Subject::receive(channel);
    const auto elapsed = Clock::now() - start;
    sender.join();
    require(sum == items * (items + 1) / 2, "a channel lost or doubled an item");
    return {{kTime, nanoseconds_each(elapsed, items)}};
  }
};

// A round trip in which the number goes out over each of four channels in turn, and the fiber that
// answers waits on all four.
struct SelectDriver {
  template <class Subject>
  Figures operator()(Subject& subject, std::int64_t trips) const {
    using Channel = typename Subject::Channel;
    std::array<Channel, 4> there = {Channel(1), Channel(1), Channel(1), Channel(1)};
    Channel back(1);
    auto partner = subject.spawn([&] {
      for (std::int64_t i = 0; i < trips; ++i) {
        Subject::send(back, Subject::receive_any(there[0], there[1], there[2], there[3]) + 1);
      }
    });

    std::int64_t ball = 0;
    const auto start = Clock::now();
    for (std::int64_t i = 0; i < trips; ++i) {
      Subject::send(there[i % there.size()], ball);
      ball = Subject::receive(back);
    }
    const auto elapsed = Clock::now() - start;
    partner.join();
    require(ball == trips, "a select lost an item");
    return {{kTime, nanoseconds_each(elapsed, trips)}};
  }
};

// A fiber tries to receive from an empty channel, with a deadline that has already passed.
struct ExpiredWaitDriver {
  template <class Subject>
  Figures operator()(Subject& /*subject*/, std::int64_t waits) const {
    typename Subject::Channel channel(1);
    std::int64_t timed_out = 0;
    const auto start = Clock::now();
    for (std::int64_t i = 0; i < waits; ++i) timed_out += Subject::times_out(channel, start);
    const auto elapsed = Clock::now() - start;
    require(timed_out == waits, "a wait outlived its deadline");
    return {{kTime, nanoseconds_each(elapsed, waits)}};
  }
};

}  // namespace fiberio::bench
