#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

#include <boost/intrusive/list.hpp>

#include <fiberio/schedulers/detail/cancel_state.h>
#include <fiberio/schedulers/detail/intrusive.h>
#include <fiberio/schedulers/detail/relaxed.h>

namespace fiberio {

class SharedQueue;

inline constexpr int kAnyWorker = -1;  // A policy's answer when it has no preference.
inline constexpr int kNoWorker = -1;   // In place of a worker's index where there is none.

// Why a fiber became ready.
struct Wakeup {
  enum class Reason : std::uint8_t { spawn, yield, io, timer, notify };

  Reason reason = Reason::notify;
  std::int16_t waker = kNoWorker;  // The calling thread, if it is a worker of this runtime.
  int fd = -1;                     // For Reason::io.
};

// A fiber as a policy sees it. Its accessors may be used while the policy holds it.
class Runnable : public detail::UncheckedHook {
 public:
  Runnable(const Runnable&) = delete;
  Runnable& operator=(const Runnable&) = delete;

  [[nodiscard]] bool started() const { return worker_ != kNoWorker; }
  // Where it last ran, or kNoWorker.
  [[nodiscard]] int worker() const { return worker_; }
  // The only worker that may run it, or kNoWorker. The runtime sees to that whatever the policy
  // does.
  [[nodiscard]] int pin() const { return pin_; }
  // Whether it is one of the library's own that may resume on any worker, under every policy.
  [[nodiscard]] bool is_movable() const { return is_movable_; }

  // From SpawnOptions, or as the fiber has set them since.
  [[nodiscard]] int priority() const { return priority_; }
  [[nodiscard]] int group() const { return group_; }
  [[nodiscard]] int fd() const { return fd_; }
  // The earliest deadline of the Timeouts that it is under, or TimePoint::max(). Another fiber may
  // reset a Timeout at any time, so a policy that sorts by this has to keep its own copy.
  [[nodiscard]] TimePoint deadline() const {
    const bool has_one = innermost_scope != nullptr && innermost_scope->deadline != nullptr;
    return has_one ? innermost_scope->deadline->earliest() : TimePoint::max();
  }

  // A number that the policy may keep with the fiber. SharedQueue sets it.
  [[nodiscard]] std::uint64_t ticket() const { return ticket_; }
  void set_ticket(std::uint64_t ticket) { ticket_ = ticket; }

  // Starts to bring what it will touch first into the cache. For one that will run next but one.
  void prefetch() const {
    const auto* place = static_cast<const char*>(continuation_.load(std::memory_order_relaxed));
    if (place == nullptr) return;
#pragma GCC unroll 4
    for (std::size_t offset = 0; offset < 256; offset += 64) __builtin_prefetch(place + offset);
  }

 protected:
  Runnable() = default;
  ~Runnable() = default;

  // The place on its stack where it is suspended, or null. This layer only prefetches from it.
  std::atomic<void*> continuation_ = nullptr;
  const detail::CancelState* innermost_scope = nullptr;  // NOLINT(readability-identifier-naming)
  int fd_ = -1;
  int priority_ = 0;

 private:
  friend class SharedQueue;

  std::uint64_t ticket_ = 0;
  std::atomic<SharedQueue*> queue_ = nullptr;

 protected:
  // The small members come last, so that subclasses use the padding.
  detail::Relaxed<std::int16_t> worker_ = kNoWorker;
  detail::Relaxed<std::int16_t> pin_ = kNoWorker;
  std::int16_t group_ = 0;
  bool is_movable_ = false;
};

// An intrusive list of fibers, for one thread at a time. A fiber is in at most one.
using RunQueue = boost::intrusive::list<Runnable, boost::intrusive::constant_time_size<false>>;

}  // namespace fiberio
