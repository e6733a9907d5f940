#pragma once

#include <poll.h>

#include <atomic>
#include <cstdint>
#include <span>

#include <fiberio/runtime/clock.h>

namespace fiberio::detail {

// What a wait is for, as plain data that a dump or a debugger can read while the waiter is parked.
struct Awaited {
  enum class Kind : std::uint8_t { object, descriptor, fiber, lock, any };

  static Awaited descriptor(const char* what, int fd) {
    return {.what = what, .number = fd, .kind = Kind::descriptor};
  }
  // It may be freed as soon as it has finished, so only compare its address.
  static Awaited fiber(const char* what, const void* which) {
    return {.what = what, .object = which, .kind = Kind::fiber};
  }
  // `holder` is a Waiter::identity or zero, apart from its lowest bit.
  static Awaited lock(const char* what, const std::atomic<std::uintptr_t>& holder) {
    return {.what = what, .object = &holder, .kind = Kind::lock};
  }
  static Awaited any(const char* what, std::span<const Awaited> cases) {
    return {.what = what,
            .object = cases.data(),
            .number = static_cast<int>(cases.size()),
            .kind = Kind::any};
  }

  const char* what = "wait";     // The operation, as in "receive from a Channel".
  const void* object = nullptr;  // Tells one from another; may be null.
  int number = 0;
  Kind kind = Kind::object;
};

struct ParkOptions {
  Awaited awaited;
  // Ends the wait with Outcome::elapsed.
  TimePoint until = TimePoint::max();
  // For plain threads, which have no reactor: the wait ends when any of these is ready. The first
  // must be an eventfd, which is used to unblock the thread.
  std::span<pollfd> polled = {};  // NOLINT(readability-redundant-member-init)
};

}  // namespace fiberio::detail
