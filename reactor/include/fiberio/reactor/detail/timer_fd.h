#pragma once

#include <fiberio/reactor/detail/unique_fd.h>
#include <fiberio/schedulers/time_point.h>

namespace fiberio::detail {

// A descriptor that is readable from a given time, until it is set again.
class TimerFd {
 public:
  TimerFd();  // Throws std::system_error.

  [[nodiscard]] int fd() const { return fd_.get(); }
  void set(TimePoint time) const;  // TimePoint::max() is never.

 private:
  UniqueFd fd_;
};

}  // namespace fiberio::detail
