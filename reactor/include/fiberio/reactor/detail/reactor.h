#pragma once

#include <sys/epoll.h>

#include <array>
#include <chrono>
#include <cstdint>
#include <memory>

#include <fiberio/reactor/detail/poller.h>
#include <fiberio/reactor/detail/process_stamp.h>
#include <fiberio/reactor/detail/ring.h>
#include <fiberio/reactor/detail/unique_fd.h>

namespace fiberio::detail {

class Dispatcher;

// One worker's epoll set, with an eventfd that ends its sleep and a timerfd that bounds it. Both
// are edge-triggered and never read. A timerfd is exact where epoll's own timeout is rounded, or
// stretched by the thread's timer slack, and it makes fd() readable for a foreign loop.
//
// On io_uring it also has a Ring, and sleeps there.
class Reactor final : public Poller {
 public:
  using TimePoint = std::chrono::steady_clock::time_point;

  struct Delivered {
    int events = 0;
    bool bell_rang = false;
  };

  // These throw std::system_error.
  Reactor(const Dispatcher* dispatcher, bool always_driven);
  void add_ring(bool sqpoll) { ring_ = Ring::make(*this, sqpoll); }
  // A descriptor that several reactors share. An edge wakes one of those that sleep.
  void add_bell(int fd);

  Reactor(const Reactor&) = delete;
  Reactor& operator=(const Reactor&) = delete;
  ~Reactor();

  // For the worker. collect takes events from the kernel; deliver wakes their waiters.
  void collect(bool block);
  Delivered deliver();
  // For the worker. Does both for another that is stuck.
  Delivered deliver_for(Reactor& other);

  // For the worker. Makes sure that collect returns by `time`; it may return earlier, once.
  void set_alarm(TimePoint time);
  // For the worker, after each collect. The alarm's own event may have gone to another.
  void note_time(TimePoint now) {
    if (alarm_time_ <= now) alarm_time_ = TimePoint::max();
  }

  // Any thread.
  void tickle();
  // Any thread. Adds or changes a registration, and returns the errno or 0. `known` is a guess.
  int watch(int fd, std::uint32_t generation, std::uint32_t events, bool known) override;
  void unwatch(int fd) override;

  [[nodiscard]] bool can_stand_in_for(const Reactor& other) const {
    return always_driven_ && dispatcher_ == other.dispatcher_;
  }
  [[nodiscard]] bool is_always_driven() const { return always_driven_; }
  [[nodiscard]] bool is_inherited() const { return process_.is_inherited(); }
  [[nodiscard]] Ring* ring() const { return ring_.get(); }  // Null on epoll.
  [[nodiscard]] int epoll_fd() const { return epoll_.get(); }
  // Readable when collect would find something.
  [[nodiscard]] int fd() const { return ring_ != nullptr ? ring_->fd() : epoll_fd(); }

 private:
  void add_own(int fd, std::uint32_t events);
  void collect_from(const Reactor& source, bool block);
  Delivered deliver_collected();

  const Dispatcher* dispatcher_;
  bool always_driven_;
  const ProcessStamp process_;
  UniqueFd epoll_;
  UniqueFd tickle_;
  UniqueFd alarm_;
  int bell_ = -1;
  std::unique_ptr<Ring> ring_;
  TimePoint alarm_time_ = TimePoint::max();
  int collected_ = 0;
  std::array<epoll_event, 256> events_ = {};
};

}  // namespace fiberio::detail
