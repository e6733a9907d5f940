#pragma once

// A thread that covers for workers whose fibers run for long. The Ticker wakes it.
//
// At each tick it makes every worker check whether a poll is due (see PollPacer).
//
// It marks a worker as stuck that has gone long without a poll. Policies then place new fibers
// elsewhere, and the other workers take from its queue what may move. Until the worker polls again,
// the monitor sleeps on its epoll set and its next deadline, and makes the wakeups. Only operations
// in its Ring are beyond help, since no other thread can reap them. A lock that was meant for one
// of its fibers is passed on (see Handoff).
//
// Polling another's set may take a tickle or an alarm that was meant to end its next sleep. So the
// monitor tickles it when it stops standing in. It cannot do so earlier, as it would wake itself.
//
// It may also lose the event of a signal for the worker's thread, and cannot tell that it has (see
// ReactorGroup). So it always has signals rechecked when it stops standing in, after its last poll.
// A worker whose turns are all long would still never get there first, so one that is marked as
// stuck also rechecks just before each of its own polls. That only shortens the delay: the mark may
// be stale, and the monitor, which the recheck wakes, may win again.

#include <poll.h>

#include <atomic>
#include <memory>
#include <span>
#include <thread>
#include <vector>

#include "worker/ticker.h"
#include "worker/worker.h"

namespace fiberio::detail {

class Monitor {
 public:
  // Throws std::system_error.
  Monitor(Ticker& ticker, std::span<const std::unique_ptr<Worker>> workers);
  Monitor(const Monitor&) = delete;
  Monitor& operator=(const Monitor&) = delete;
  ~Monitor();

 private:
  struct Stuck {
    Worker* worker;
    bool is_owed_a_tickle = false;
  };

  void run();
  void sleep();
  void tick(TimePoint time);
  void revoke_handoffs(TimePoint time);
  void release_unstuck(TimePoint time);

  Ticker& ticker_;
  const std::span<const std::unique_ptr<Worker>> workers_;
  std::vector<Stuck> stuck_;
  std::vector<pollfd> polled_;  // The ticker, and then the set of each stuck worker.
  TimePoint alert_until_;
  std::atomic<bool> is_stopping_ = false;  // The ticker's mutex orders it against a tick.
  std::thread thread_;
};

}  // namespace fiberio::detail
