#include "testing/thread_wait_alarm.h"

#include <sys/syscall.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <fstream>
#include <memory>
#include <string>
#include <utility>

#include <absl/strings/str_cat.h>

#include <fiberio/reactor/detail/libc.h>

#include "base/signals_blocked.h"
#include "base/words.h"

namespace fiberio::detail {
namespace {

// Returns whether the calling thread had it blocked.
bool set_abort_blocked(bool is_blocked) {
  sigset_t abort_only;
  sigset_t former;
  sigemptyset(&abort_only);
  sigaddset(&abort_only, SIGABRT);
  pthread_sigmask(is_blocked ? SIG_BLOCK : SIG_UNBLOCK, &abort_only, &former);
  return sigismember(&former, SIGABRT) == 1;
}

}  // namespace

ThreadWaitAlarm::ThreadWaitAlarm(Duration longest_wait)
    : longest_wait_(longest_wait), was_abort_blocked_(set_abort_blocked(false)) {
  const SignalsBlocked blocked;
  thread_ = std::thread([this, stopped = stop_.get_future()] { watch(stopped); });
}

ThreadWaitAlarm::~ThreadWaitAlarm() {
  if (was_abort_blocked_) set_abort_blocked(true);
  stop_.set_value();
  if (getpid() == process_) {
    thread_.join();
  } else {
    std::construct_at(&thread_);  // The body has forked, and the thread stayed with the parent.
  }
}

// It counts looks and not seconds, so time for which the whole process was stopped is left out.
void ThreadWaitAlarm::watch(const std::future<void>& stopped) const {
  constexpr int kLooks = 10;
  constexpr std::chrono::nanoseconds kLeastTimeToDie = std::chrono::seconds(1);
  pthread_setname_np(pthread_self(), "fiberio-alarm");
  const Duration period = longest_wait_.nanoseconds() / kLooks;
  const auto is_stopped_within = [&](Duration time) {
    return stopped.wait_until(time.after(now())) == std::future_status::ready;
  };
  std::uint64_t seen = 0;
  for (int looks = 0; looks < kLooks;) {
    if (is_stopped_within(period)) return;
    const std::uint64_t last =
        std::exchange(seen, watched_progress_.load(std::memory_order_relaxed));
    if (seen != last) {
      looks = 0;
    } else if (sleeps_on_futex()) {
      ++looks;
    }
  }
  // The futex that the last look saw may be the one on which the destructor joins this thread.
  if (is_stopped_within(std::chrono::seconds(0))) return;
  const std::string message = absl::StrCat(
      "fiberio: a simulation has waited for ", in_words(longest_wait_.nanoseconds()),
      " on a std::mutex, std::condition_variable or the like, and no fiber can run meanwhile. Use "
      "fiberio's primitives, or if another thread is to end the wait, raise longest_thread_wait\n");
  libc.write(STDERR_FILENO, message.data(), message.size());  // stderr's lock may be the one.
  pthread_kill(watched_, SIGABRT);
  // The program may ignore or handle the signal. A crash reporter is given time to finish.
  is_stopped_within(std::max(longest_wait_.nanoseconds(), kLeastTimeToDie));
  std::abort();
}

// The file starts with the number of the syscall that the thread is blocked in, or with "running".
bool ThreadWaitAlarm::sleeps_on_futex() const {
  std::string first_word;
  std::ifstream(absl::StrCat("/proc/self/task/", watched_id_, "/syscall")) >> first_word;
  return first_word == absl::StrCat(SYS_futex);
}

}  // namespace fiberio::detail
