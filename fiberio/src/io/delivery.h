#pragma once

#include <netinet/in.h>

#include <chrono>
#include <cstddef>

#include <fiberio/runtime/clock.h>

#include "base/status.h"

namespace fiberio::detail {

// Counts the bytes that a socket's peer has yet to acknowledge. The stream's end counts as one.
std::size_t unacknowledged_bytes(int fd);

// Follows a TCP socket's last bytes to the peer, as lingering_close.h describes. The kernel has no
// event for an acknowledgement, so it looks at growing intervals. The socket stays the caller's.
class Delivery {
 public:
  struct Terms {
    bool is_shared = false;     // Neither shut it down nor read it.
    bool is_hurried = false;    // The program has met a failure or an interruption already.
    bool warns = false;         // Print a warning on giving up.
    bool awaits_end = false;    // Give the peer time to end, once it has everything.
    bool is_confirmed = false;  // The caller will be told the result, and can set its own limit.
    bool needs_input = false;   // Apply awaits_end only once the peer has sent something.
  };

  Delivery(int fd, const sockaddr_in6& peer, Terms terms) : fd_(fd), peer_(peer), terms_(terms) {}

  // Returns true once the socket can be closed, and never waits. The first call sends the end of
  // the stream.
  bool look();
  // Calls look until it returns true. Returns ok, or the caller's interruption.
  Outcome wait();

  // Shortens the wait, for a caller that has been interrupted.
  void hurry() { terms_ = {.is_shared = terms_.is_shared, .is_hurried = true}; }

  // Once the delivery is over, this is the reason why some bytes may not have arrived, or 0.
  [[nodiscard]] int error() const { return error_; }
  [[nodiscard]] std::size_t unacknowledged() const { return unacknowledged_; }

 private:
  static constexpr std::chrono::milliseconds kFirstPause{1};

  bool is_over();
  void discard_input();
  [[nodiscard]] TimePoint deadline() const;

  int fd_;
  sockaddr_in6 peer_;
  Terms terms_;
  bool has_looked_ = false;
  bool has_sent_end_ = false;
  bool peer_has_ended_ = false;
  bool is_over_ = false;
  int error_ = 0;
  std::size_t unacknowledged_ = SIZE_MAX;
  TimePoint start_ = now();
  TimePoint last_progress_ = start_;
  std::chrono::nanoseconds pause_ = kFirstPause;
};

}  // namespace fiberio::detail
