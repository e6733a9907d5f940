#pragma once

// Conversions between durations and the kernel's timespec and timeval.

#include <sys/time.h>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <ctime>

namespace fiberio::detail {

// A negative time becomes zero.
constexpr timespec to_timespec(std::chrono::nanoseconds time) {
  const std::int64_t count = std::max<std::int64_t>(time.count(), 0);
  return {.tv_sec = count / std::nano::den, .tv_nsec = count % std::nano::den};
}

// The same, rounded down to microseconds.
constexpr timeval to_timeval(std::chrono::nanoseconds time) {
  const timespec exact = to_timespec(time);
  return {.tv_sec = exact.tv_sec, .tv_usec = exact.tv_nsec / 1000};
}

// The seconds must not be negative, but the fraction may exceed a second. A time too long to fit
// becomes nanoseconds::max().
constexpr std::chrono::nanoseconds to_duration(const timespec& time) {
  std::int64_t count = 0;
  const bool overflows = __builtin_mul_overflow(time.tv_sec, std::nano::den, &count) ||
                         __builtin_add_overflow(count, time.tv_nsec, &count);
  return overflows ? std::chrono::nanoseconds::max() : std::chrono::nanoseconds(count);
}

// The same. As in glibc's select, the microseconds are read as an int.
constexpr std::chrono::nanoseconds to_duration(const timeval& time) {
  return to_duration(
      timespec{.tv_sec = time.tv_sec, .tv_nsec = static_cast<int>(time.tv_usec) * 1000L});
}

}  // namespace fiberio::detail
