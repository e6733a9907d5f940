#pragma once

// The descriptors that the reactors of one runtime share, so that a worker on a large machine costs
// little more than its epoll set. None is ever read, and those in a set are edge-triggered.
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
//
// Signals. A signalfd is readable only to a thread that could take its signal. So if a signal is
// for a member's thread, and another thread polls that member's set, epoll finds nothing to report
// and forgets the event. All the signalfds of a process share one wait queue in the kernel, which
// is woken when any of them is given a mask. The group keeps one for that alone, so that it need
// not know which descriptors are signalfds, or which epoll sets of the program's hold one.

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

  // Makes every epoll set of the process look at its signalfds again. Any thread may call it, once
  // there are two members.
  void recheck_signals() const;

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
  UniqueFd no_signals_;  // A signalfd with an empty mask. Nobody stands in for a lone member.
  std::deque<SharedTimer> timers_;
  int members_ = 0;
};

}  // namespace fiberio::detail
