#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

#include <boost/intrusive/list.hpp>

#include <fiberio/schedulers/detail/intrusive.h>
#include <fiberio/schedulers/detail/relaxed.h>
#include <fiberio/schedulers/detail/wait_word.h>

namespace fiberio {

namespace detail {
class DebuggerMap;
class Dispatcher;
class WorkerSlot;
struct RunnableAccess;
}  // namespace detail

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
  // From SpawnOptions.
  [[nodiscard]] int priority() const { return priority_; }
  [[nodiscard]] int fd() const { return fd_; }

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
  // Plain threads and stackless callbacks have no dispatcher, and no policy ever sees them.
  Runnable(detail::Dispatcher* dispatcher, int pin, int priority, int fd)
      : pin_(static_cast<std::int16_t>(pin)),
        dispatcher_(dispatcher),
        priority_(priority),
        fd_(fd) {}
  ~Runnable() = default;

  // Where it is suspended, which means nothing to this layer. Null while it runs, and until the
  // side that it switched to has stored it. That store releases, and whoever resumes it acquires.
  std::atomic<void*> continuation_ = nullptr;

 private:
  friend class SharedQueue;
  friend class detail::DebuggerMap;
  friend class detail::Dispatcher;
  friend class detail::WorkerSlot;
  friend struct detail::RunnableAccess;

  // Stands in for the dispatcher when there is none.
  virtual void wake_directly() {}

  detail::WaitWord wait_word_;
  detail::Relaxed<std::int16_t> worker_ = kNoWorker;
  detail::Relaxed<std::int16_t> pin_;
  std::uint64_t ticket_ = 0;
  detail::Dispatcher* dispatcher_;
  std::atomic<SharedQueue*> queue_ = nullptr;
  int priority_;
  int fd_;
};

// An intrusive list of fibers, for one thread at a time. A fiber is in at most one.
using RunQueue = boost::intrusive::list<Runnable, boost::intrusive::constant_time_size<false>>;

}  // namespace fiberio
