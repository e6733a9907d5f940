#include "io/delivery.h"

#include <linux/sockios.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>

#include <algorithm>
#include <array>
#include <utility>

#include <absl/strings/str_cat.h>

#include <fiberio/io/detail/stream_target.h>
#include <fiberio/reactor/detail/request.h>
#include <fiberio/runtime/this_fiber.h>

#include "io/fd_state.h"

namespace fiberio::detail {
namespace {

using std::chrono::seconds;

// These two count from the last acknowledgement.
constexpr seconds kLongestStall{5};
constexpr seconds kLongestWaitForEnd{1};
constexpr seconds kLongestInAll{30};

// A socket is disconnected after a reset, or once both ends have been acknowledged.
bool is_disconnected(int fd) {
  std::uint8_t state = TCP_CLOSE;  // It is the first member of tcp_info.
  socklen_t size = sizeof state;
  kernel->getsockopt(fd, IPPROTO_TCP, TCP_INFO, &state, &size);
  return state == TCP_CLOSE;
}

}  // namespace

std::size_t unacknowledged_bytes(int fd) {
  int count = 0;
  kernel->ioctl(fd, SIOCOUTQ, &count);
  return count;
}

bool Delivery::look() {
  if (!std::exchange(has_looked_, true)) {
    has_sent_end_ = !terms_.is_shared && kernel->shutdown(fd_, SHUT_WR) == 0;
    // A peer that has only just been answered has seldom ended yet.
    if (has_sent_end_ && terms_.awaits_end && !terms_.needs_input && !terms_.is_confirmed) {
      return false;
    }
  }
  is_over_ = is_over_ || is_over();
  return is_over_;
}

Outcome Delivery::wait() {
  constexpr std::chrono::milliseconds kLongestPause{32};
  if (!has_looked_) look();
  for (; !is_over_; look()) {
    // It wakes at multiples of the pause, so that a busy server wakes once for many of these.
    const TimePoint latest = now() + pause_ + pause_ / 2;
    const TimePoint time = latest - latest.time_since_epoch() % pause_;
    const Outcome outcome = interruption_in(this_fiber::sleep_until(time));
    if (outcome != Outcome::ok) return outcome;
    pause_ = std::min<std::chrono::nanoseconds>(2 * pause_, kLongestPause);
  }
  return Outcome::ok;
}

bool Delivery::is_over() {
  discard_input();
  // Only a caller that will be told the result needs to know how much was missed.
  if ((peer_has_ended_ || error_ != 0) && !terms_.is_confirmed) return true;

  const bool awaits_end =
      terms_.awaits_end && !terms_.needs_input && !terms_.is_shared && !peer_has_ended_;
  // A nearby peer ends within moments, which spares the syscalls below.
  constexpr std::chrono::milliseconds kMoments{10};
  if (awaits_end && error_ == 0 && now() < start_ + kMoments) return false;

  // This is asked first, since the count stands still once the socket is disconnected.
  const bool disconnected = is_disconnected(fd_);
  std::size_t count = unacknowledged_bytes(fd_);
  if (has_sent_end_ && count > 0) --count;
  if (count < std::exchange(unacknowledged_, count)) last_progress_ = now();
  if (disconnected) {
    discard_input();  // This finds the cause, if that has only just come.
    if (error_ == 0 && count > 0) error_ = EPIPE;
    return true;
  }

  if (count == 0 && !awaits_end) return true;
  if (now() < deadline()) return false;
  if (count == 0) return true;
  error_ = ETIMEDOUT;
  if (terms_.warns) {
    print_warning([&] {
      return absl::StrCat("closed the connection to ", format_address(peer_),
                          ", which had not taken its last ", count, " bytes in time");
    });
  }
  return true;
}

void Delivery::discard_input() {
  constexpr int kMostReads = 256;  // A flood must not keep the worker.
  std::array<char, 4096> ignored;  // NOLINT(*-member-init)
  for (int reads = 0; reads < kMostReads && !terms_.is_shared && !peer_has_ended_; ++reads) {
    const IoResult result = Request::recv(ignored).attempt(fd_);
    if (ends_connection(result.error)) error_ = result.error;
    if (!result.ok()) return;
    terms_.needs_input = false;
    peer_has_ended_ = result.value == 0;
    pause_ = kFirstPause;
  }
}

TimePoint Delivery::deadline() const {
  const bool awaits_acknowledgement = unacknowledged_ > 0 && !terms_.is_hurried;
  const TimePoint stalled =
      last_progress_ + (awaits_acknowledgement ? kLongestStall : kLongestWaitForEnd);
  return terms_.is_confirmed ? stalled : std::min(stalled, start_ + kLongestInAll);
}

}  // namespace fiberio::detail
