#pragma once

#include <sys/epoll.h>

#include <array>
#include <memory>
#include <span>

#include <fiberio/reactor/detail/poller.h>
#include <fiberio/reactor/detail/process_stamp.h>
#include <fiberio/reactor/detail/reactor_group.h>
#include <fiberio/reactor/detail/ring.h>
#include <fiberio/reactor/detail/unique_fd.h>

namespace fiberio::detail {

class Dispatcher;

// One worker's epoll set. Its ReactorGroup supplies the tickle that ends a sleep, and the alarm
// that bounds one. On io_uring it also has a Ring, which polls the set, and the worker sleeps
// there.
class Reactor final : public Poller {
 public:
  struct Delivered {
    int events = 0;
    bool took_own_event = false;  // A tickle or an alarm.
  };

  // These throw std::system_error.
  Reactor(ReactorGroup& group, const Dispatcher* dispatcher, bool always_driven);
  void add_ring(bool sqpoll) { ring_ = Ring::make(*this, sqpoll); }

  Reactor(const Reactor&) = delete;
  Reactor& operator=(const Reactor&) = delete;
  ~Reactor();

  // These are for the worker's thread. collect takes events from the kernel, and deliver wakes
  // their waiters and says how many events there were.
  void collect(bool block);
  int deliver();
  // Both at once, for the epoll set alone, by a thread that stands in for the worker.
  Delivered deliver_from_afar();
  // Brings back the events of signalfds, which such a thread loses by so much as polling the set.
  void recheck_signals() const { group_.recheck_signals(); }

  // Makes sure that collect returns by `time`; it may return earlier. The worker must call this
  // before every sleep, even if the time is the same, and note_time after every collect.
  void set_alarm(TimePoint time) { group_.set_alarm(member_, time, collected_at_); }
  void note_time(TimePoint now) { collected_at_ = now; }

  // Ends the worker's sleep, or else its next one. Any thread may call it.
  void tickle() {
    if (!is_inherited()) group_.tickle(*this);
  }

  // Whether a fiber on the other reactor's worker may rely on a registration with this one. A
  // worker that borrows a thread is not always driven, and so may go long without polling.
  [[nodiscard]] bool can_stand_in_for(const Reactor& other) const {
    return always_driven_ && dispatcher_ == other.dispatcher_;
  }
  [[nodiscard]] bool is_always_driven() const { return always_driven_; }
  [[nodiscard]] bool is_inherited() const { return process_.is_inherited(); }
  [[nodiscard]] Ring* ring() const { return ring_.get(); }  // Null on epoll.
  // This descriptor is readable when collect would find something.
  [[nodiscard]] int fd() const { return ring_ != nullptr ? ring_->fd() : epoll_fd(); }

 private:
  std::span<epoll_event> take_events(std::span<epoll_event> room, bool block) const;
  Delivered deliver(std::span<const epoll_event> events);

  ReactorGroup& group_;
  const Dispatcher* dispatcher_;
  bool always_driven_;
  const ProcessStamp process_;
  const UniqueFd epoll_{epoll_fd()};
  const int member_;  // Its index in the group.
  std::unique_ptr<Ring> ring_;
  TimePoint collected_at_ = TimePoint::min();
  bool has_entered_ring_ = false;  // In the last collect.
  std::span<epoll_event> collected_;
  std::array<epoll_event, 256> events_ = {};
};

}  // namespace fiberio::detail
