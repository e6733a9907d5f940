#pragma once

// The io_uring back end. A worker's ring takes whole operations from its fibers, and also polls the
// worker's epoll set, which keeps the tickle, the alarm and all waits for mere readiness. So while
// it has operations, the worker sleeps in one io_uring_enter, which submits and waits.
//
// An operation ends only with its completion. Until then it holds a use of its descriptor, and its
// fiber stays in the call that owns the buffer. An interruption or a close just asks the kernel to
// cancel; whatever the completion then says stands, so bytes that arrived are delivered.
//
// Only the worker's thread may touch the kernel's queues. Others leave their cancellations in a
// list, and tickle. An operation's address names it to the kernel, and a later one may have the
// same. That is safe: completing takes it off the list, so a cancellation is always queued ahead of
// any successor, and the kernel takes submissions in order.
//
// The descriptor's lock guards an operation's flags, and comes before the ring's own.

#include <memory>

namespace fiberio::detail {

class Reactor;
struct RingOperation;

// uring_ring.cc implements this with liburing, and no_ring.cc stands in for that in builds without.
class Ring {
 public:
  // Throws std::system_error, saying whether the build, the kernel or a limit is the cause.
  static std::unique_ptr<Ring> make(Reactor& reactor, bool sqpoll);

  Ring() = default;
  Ring(const Ring&) = delete;
  Ring& operator=(const Ring&) = delete;
  virtual ~Ring() = default;

  // Makes the calling thread the ring's own. Call it once, before anything else.
  virtual void start() = 0;

  // These are for the ring's own thread. submit only queues. enter tells the kernel, and may wait
  // for a completion.
  virtual void submit(RingOperation& operation) = 0;
  virtual void enter(bool block) = 0;
  struct Reaped {
    int operations = 0;
    bool epoll_is_ready = false;
  };
  virtual Reaped reap() = 0;
  [[nodiscard]] virtual bool is_idle() const = 0;  // Whether every operation has been reaped.
  // Leaves nothing that the kernel has not heard of, for a thread that is going elsewhere.
  virtual void flush() = 0;
  // Has cancellations take effect now, where the kernel can do that without waiting.
  virtual void settle() = 0;

  // Any thread may call these, with the descriptor's lock, for an operation that is not done.
  virtual void cancel(RingOperation& operation) = 0;
  virtual void forget_cancellation(RingOperation& operation) = 0;
  [[nodiscard]] virtual bool is_this_threads() const = 0;

  // This descriptor is readable when enter and reap would find something.
  [[nodiscard]] virtual int fd() const = 0;
};

}  // namespace fiberio::detail
