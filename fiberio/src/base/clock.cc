#include "base/clock.h"

#include <ctime>

#include <fiberio/reactor/detail/timespec.h>

#include "base/simulation.h"

namespace fiberio {
namespace {

[[gnu::tls_model("initial-exec")]] constinit thread_local TimePoint latest_reading;

// The coarse clock costs a fifth of the exact one, and trails it by a scheduler tick or two.
bool is_far_off(TimePoint time) {
  constexpr std::chrono::milliseconds kFar{250};
  timespec coarse = {};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &coarse);
  return time > TimePoint(detail::to_duration(coarse) + kFar);
}

}  // namespace

[[gnu::tls_model("initial-exec")]] constinit thread_local detail::Simulation* detail::simulation =
    nullptr;

[[gnu::noinline]] TimePoint now() {
  if (detail::simulation != nullptr) [[unlikely]] {
    return detail::simulation->time;
  }
  return latest_reading = std::chrono::steady_clock::now();
}

[[gnu::noinline]] bool detail::has_passed(TimePoint time) {
  if (simulation != nullptr) [[unlikely]] {
    return time <= simulation->time;
  }
  return time <= latest_reading || (!is_far_off(time) && time <= now());
}

}  // namespace fiberio
