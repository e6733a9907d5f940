#pragma once

// The descriptors that the reactors of one runtime share, so that a worker on a large machine costs
// little more than its epoll set. All are edge-triggered, and none is ever read.
//
// Tickles. One eventfd, which is always readable, is in every member's epoll set. Modifying a
// registration makes the kernel look at the descriptor afresh, so it queues an event in that set
// alone. Writing to the eventfd would wake every member.
//
// Alarms. A timerfd is exact where epoll's own timeout is rounded, or stretched by the thread's
// timer slack, and it makes the epoll set readable for a foreign loop. Up to kMaxTimers members
// have one each, and further members share those. A timerfd is programmed for the earliest deadline
// of its sharers. Its expiry wakes them all, and each one that goes back to sleep calls set_alarm,
// which programs the next. So none depends on a sharer that has found work and stays busy.
//
// Programming a timerfd withdraws an expiry from the sets that have not yet collected it. That
// loses no wakeup, because each sharer's deadline is either still counted, in which case a timerfd
// that is set to a past time expires at once, or is dropped together with a tickle for that sharer.
// The timer's mutex orders all of this. tests/models/shared_timer.pml checks it.

#include <deque>
#include <mutex>
#include <vector>

#include <fiberio/reactor/detail/poller.h>
#include <fiberio/reactor/detail/timer_fd.h>
#include <fiberio/reactor/detail/unique_fd.h>

namespace fiberio::detail {

class ReactorGroup {
 public:
  static constexpr int kMaxTimers = 64;

  ReactorGroup();  // Throws std::system_error.

  // Registers the shared descriptors in an epoll set, each with its own number as the payload, and
  // returns the new member's index. Every member must be added before any is used, and its set must
  // stay open while any is. Throws std::system_error.
  int add(const Poller& poller);

  // Queues an event in a member's epoll set. Any thread may call it.
  void tickle(const Poller& poller) const;

  // Makes sure that the member's epoll set gets an event by `deadline`, which replaces its former
  // one. A member calls this before each sleep. `collected_at` is a reading of the clock from after
  // it last collected events.
  void set_alarm(int member, TimePoint deadline, TimePoint collected_at);

 private:
  struct Sharer {
    Poller poller;
    TimePoint deadline = TimePoint::max();
  };
  struct alignas(64) SharedTimer {
    const TimerFd timer_fd;
    std::mutex mutex;  // Guards the expiry and the deadlines, and is held while programming.
    TimePoint expiry = TimePoint::max();
    std::vector<Sharer> sharers;
  };

  const UniqueFd always_readable_;
  std::deque<SharedTimer> timers_;
  int members_ = 0;
};

}  // namespace fiberio::detail
