#include "hooks/fd/settings.h"

#include <netinet/in.h>
#include <sys/ioctl.h>

#include <algorithm>
#include <atomic>
#include <map>
#include <new>
#include <utility>

#include "hooks/call.h"
#include "hooks/fd/wait.h"
#include "hooks/real.h"
#include "io/fd_state.h"
#include "io/socket_option.h"

namespace fiberio::detail::hooks {
namespace {

// The atomics in this file are relaxed unless noted, since the program itself orders a change of a
// setting before the calls that are to obey it.

// It goes up by two with each change of any descriptor's flags or timeouts, since duplicates share
// them. A descriptor's `mode` is the epoch in which it was asked about, plus one if it was
// blocking.
constinit std::atomic<std::uint32_t> settings_epoch = 2;

// Until this process has set a timeout or a low-water mark, or found one on a socket that came from
// elsewhere, each descriptor is asked about only once.
constinit std::atomic<bool> timeouts_are_in_use = false;
constinit std::atomic<bool> low_water_marks_are_in_use = false;

bool is_set(timeval timeout) { return timeout.tv_sec != 0 || timeout.tv_usec != 0; }

[[gnu::noinline]] void look_for_options(FdRef ref) {
  if (is_set(socket_option<timeval>(ref.fd, SO_RCVTIMEO)) ||
      is_set(socket_option<timeval>(ref.fd, SO_SNDTIMEO))) {
    timeouts_are_in_use.store(true, std::memory_order_relaxed);
  }
  if (socket_option(ref.fd, SO_RCVLOWAT) > 1) {
    low_water_marks_are_in_use.store(true, std::memory_order_relaxed);
  }
  FdState::of(ref).options_checked.store(ref.generation, std::memory_order_release);
}

bool may_have_option(FdRef ref, const std::atomic<bool>& is_in_use) {
  if (is_in_use.load(std::memory_order_relaxed)) return true;
  if (ref.context == nullptr) return false;
  // Whoever sees this generation as checked also sees the flags that the check has set.
  if (FdState::of(ref).options_checked.load(std::memory_order_acquire) != ref.generation) {
    look_for_options(ref);
  }
  return is_in_use.load(std::memory_order_relaxed);
}

// Linux takes a negative timeout as "do not wait", but getsockopt reports it as none. So this lists
// the sockets that have one. They go by their cookies, which duplicates share and which are never
// reused. An entry is dropped when a later socket is entered under the same number, which bounds
// the list.
class NegativeTimeouts {
 public:
  void note(int fd, Direction direction, bool is_negative) {
    if (!is_negative && !is_in_use_.load(std::memory_order_relaxed)) return;
    const Key key = key_of(fd, direction);
    const SpinGuard guard(lock_);
    if (numbers_ == nullptr) numbers_ = new std::map<Key, int>;
    is_in_use_.store(true, std::memory_order_relaxed);
    if (!is_negative) return static_cast<void>(numbers_->erase(key));
    std::erase_if(*numbers_, [&](const auto& entry) {
      return entry.second == fd && entry.first.first != key.first;
    });
    (*numbers_)[key] = fd;
  }

  bool has(int fd, Direction direction) {
    if (!is_in_use_.load(std::memory_order_relaxed)) return false;
    const Key key = key_of(fd, direction);
    const SpinGuard guard(lock_);
    return numbers_->contains(key);
  }

 private:
  using Key = std::pair<std::uint64_t, Direction>;
  static Key key_of(int fd, Direction direction) {
    return {socket_option<std::uint64_t>(fd, SO_COOKIE), direction};
  }

  std::atomic<bool> is_in_use_ = false;
  SpinLock lock_;
  std::map<Key, int>* numbers_ ABSL_GUARDED_BY(lock_) = nullptr;  // It is never destroyed.
};
constinit NegativeTimeouts negative_timeouts;

// Returns false if there is no memory to record it.
bool note_timeout(int fd, Direction direction, const timeval& timeout) try {
  timeouts_are_in_use.store(true, std::memory_order_relaxed);
  note_settings_changed();
  // A handler may have interrupted the holder of the list's lock.
  if (!this_thread.in_signal_handler) negative_timeouts.note(fd, direction, timeout.tv_sec < 0);
  return true;
} catch (const std::bad_alloc&) {
  errno = ENOMEM;
  return false;
}

}  // namespace

[[gnu::noinline]] int read_status_flags(FdRef ref) {
  const std::uint32_t epoch = settings_epoch.load(std::memory_order_relaxed);
  const int flags = fcntl(ref.fd, F_GETFL);
  if (flags >= 0 && ref.context != nullptr) {
    FdState::of(ref).guesses.mode = epoch + ((flags & O_NONBLOCK) == 0 ? 1 : 0);
  }
  return std::max(flags, 0);
}

void note_settings_changed() { settings_epoch.fetch_add(2, std::memory_order_relaxed); }

LastMode last_mode_of(FdRef ref) {
  if (ref.context == nullptr || FdState::of(ref).has_crossed_fork()) return LastMode::unknown;
  const std::uint32_t epoch = settings_epoch.load(std::memory_order_relaxed);
  const std::uint32_t mode = FdState::of(ref).guesses.mode;
  if (mode == epoch) return LastMode::nonblocking;
  return mode == epoch + 1 ? LastMode::blocking : LastMode::unknown;
}

[[gnu::noinline]] std::chrono::nanoseconds timeout_of_socket(FdRef ref, Direction direction) {
  const std::uint32_t epoch = settings_epoch.load(std::memory_order_relaxed);
  std::chrono::nanoseconds result = kForever;
  if (may_have_option(ref, timeouts_are_in_use)) {
    const auto timeout =
        socket_option<timeval>(ref.fd, direction == Direction::read ? SO_RCVTIMEO : SO_SNDTIMEO);
    if (is_set(timeout)) result = to_duration(timeout);
    if (!is_set(timeout) && negative_timeouts.has(ref.fd, direction)) result = {};
  }
  if (ref.context != nullptr && direction == Direction::read) {
    FdState::of(ref).guesses.had_long_timeout_in = result >= kLongestTrust ? epoch : 0;
  }
  return result;
}

bool had_long_timeout(FdRef ref, Direction direction) {
  return direction == Direction::read && FdState::of(ref).guesses.had_long_timeout_in ==
                                             settings_epoch.load(std::memory_order_relaxed);
}

std::size_t low_water_mark_of(FdRef ref) {
  return may_have_option(ref, low_water_marks_are_in_use) ? socket_option(ref.fd, SO_RCVLOWAT) : 1;
}

bool is_tcp(FdRef ref) {
  Relaxed<Guess>& known = FdState::of(ref).guesses.is_tcp;
  if (known == Guess::none) {
    const bool tcp = socket_option(ref.fd, SO_PROTOCOL) == IPPROTO_TCP &&
                     socket_option(ref.fd, SO_TYPE) == SOCK_STREAM;
    known = tcp ? Guess::yes : Guess::no;
  }
  return known == Guess::yes;
}

FIBERIO_HOOK(int, setsockopt, int fd, int level, int name, const void* value, socklen_t size) {
  const int result = real::setsockopt(fd, level, name, value, size);
  if (result != 0 || level != SOL_SOCKET) return result;
  if (name == SO_RCVLOWAT) low_water_marks_are_in_use.store(true, std::memory_order_relaxed);
  const bool is_for_reads = name == SO_RCVTIMEO || name == SO_RCVTIMEO_NEW;
  if (!is_for_reads && name != SO_SNDTIMEO && name != SO_SNDTIMEO_NEW) return 0;
  const Direction direction = is_for_reads ? Direction::read : Direction::write;
  return note_timeout(fd, direction, *static_cast<const timeval*>(value)) ? 0 : -1;
}

// Every request has at most one argument, which fits in a pointer.
FIBERIO_HOOK(int, ioctl, int fd, unsigned long request, void* argument) {
  if (request != FIONBIO) return real::ioctl(fd, request, argument);
  const int result = real::ioctl(fd, request, argument);
  note_settings_changed();
  return result;
}

}  // namespace fiberio::detail::hooks
