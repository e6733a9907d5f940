#include "testing/thread_wait_alarm.h"

#include <sys/syscall.h>

#include <csignal>
#include <ctime>
#include <fstream>
#include <string>
#include <utility>

#include <absl/strings/str_cat.h>

#include <fiberio/reactor/detail/libc.h>

#include "base/signals_blocked.h"
#include "base/words.h"

namespace fiberio::detail {

ThreadWaitAlarm::ThreadWaitAlarm(Duration longest_wait) : longest_wait_(longest_wait) {
  const SignalsBlocked blocked;
  thread_ = std::thread([this, stopped = stop_.get_future()] { watch(stopped); });
}

ThreadWaitAlarm::~ThreadWaitAlarm() {
  stop_.set_value();
  thread_.join();
}

// It counts looks and not seconds, so time for which the whole process was stopped is left out.
void ThreadWaitAlarm::watch(const std::future<void>& stopped) const {
  constexpr int kLooks = 10;
  pthread_setname_np(pthread_self(), "fiberio-alarm");
  const Duration period = longest_wait_.nanoseconds() / kLooks;
  std::chrono::nanoseconds used{};
  for (int looks = 0; looks < kLooks;) {
    if (stopped.wait_until(period.after(now())) == std::future_status::ready) return;
    const std::chrono::nanoseconds used_before = std::exchange(used, cpu_time());
    looks = used == used_before && sleeps_on_futex() ? looks + 1 : 0;
  }
  const std::string message = absl::StrCat(
      "fiberio: a simulation has waited for ", in_words(longest_wait_.nanoseconds()),
      " on a std::mutex, std::condition_variable or the like, and no fiber can run meanwhile. Use "
      "fiberio's primitives, or if another thread is to end the wait, raise longest_thread_wait\n");
  libc.write(STDERR_FILENO, message.data(), message.size());  // stderr's lock may be the one.
  pthread_kill(watched_, SIGABRT);
}

std::chrono::nanoseconds ThreadWaitAlarm::cpu_time() const {
  clockid_t clock = 0;
  timespec time = {};
  pthread_getcpuclockid(watched_, &clock);
  clock_gettime(clock, &time);
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

// The file starts with the number of the syscall that the thread is blocked in, or with "running".
bool ThreadWaitAlarm::sleeps_on_futex() const {
  long number = -1;
  std::ifstream(absl::StrCat("/proc/self/task/", watched_id_, "/syscall")) >> number;
  return number == SYS_futex;
}

}  // namespace fiberio::detail
