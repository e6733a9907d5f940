#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <ctime>
#include <thread>

#include <fiberio/schedulers/detail/spin_lock.h>

namespace fiberio::detail {

void Backoff::pause() {
  constexpr int kSpinningRounds = 5;
  constexpr int kFirstSpins = 24;
  constexpr int kRoundsBeforeSleep = 64;
  constexpr long kSleepNanoseconds = 50'000;
  if (rounds_ < kSpinningRounds) {
    // Long pauses let a busy holder keep its cache lines for several turns.
    for (int spins = kFirstSpins << rounds_; spins > 0; --spins) relax_cpu();
  } else if (rounds_ < kRoundsBeforeSleep) {
    std::this_thread::yield();
  } else {
    // The bare syscall, because fiberio::hooks would turn libc's sleep into a fiber's wait.
    const int callers_errno = errno;
    const timespec duration = {.tv_sec = 0, .tv_nsec = kSleepNanoseconds};
    syscall(SYS_clock_nanosleep, CLOCK_MONOTONIC, 0, &duration, nullptr);
    errno = callers_errno;
  }
  rounds_ = std::min(rounds_ + 1, kRoundsBeforeSleep);
}

void SpinLock::wait_for_holder() const {
  for (Backoff backoff; is_locked();) backoff.pause();
}

void SpinLock::lock_contended() {
  Backoff backoff;
  do {
    backoff.pause();
  } while (locked_.load(std::memory_order_relaxed) ||
           locked_.exchange(true, std::memory_order_acquire));
}

}  // namespace fiberio::detail
