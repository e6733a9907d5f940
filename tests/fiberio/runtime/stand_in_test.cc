// Stops a worker and the monitor just before their syscalls, to force an order that otherwise needs
// a loaded machine.

#include <atomic>
#include <optional>

#include <fiberio/reactor/detail/libc.h>

#include "fiberio/runtime/signal_waiter.h"
#include "support/behaviour.h"
#include "support/gate.h"

namespace fiberio::test {
namespace {

// Holds one thread, once.
class Breakpoint {
 public:
  void set_for(pid_t thread) { thread_ = thread; }
  void wait_for_hit() { hit_.block_until_open(); }
  void resume() { resumed_.open(); }

  // Returns whether it held the caller.
  bool pass() {
    if (pid_t caller = gettid(); !thread_.compare_exchange_strong(caller, 0)) return false;
    hit_.open();
    resumed_.block_until_open();
    return true;
  }

 private:
  std::atomic<pid_t> thread_ = 0;
  Gate hit_;
  Gate resumed_;
};

struct Script {
  std::atomic<pid_t> monitor = 0;  // Known once it has slept on a worker's set.
  Breakpoint before_worker_sleeps;
  Breakpoint before_monitor_polls;
  Gate monitor_has_polled;
};

TEST(StandIn, ASignalBetweenAWorkersLastPollAndItsSleepIsSeen) {
  static std::optional<Script> script;
  script.emplace();
  detail::libc.epoll_wait = [](int set, epoll_event* events, int room, int timeout) {
    if (timeout != 0) script->before_worker_sleeps.pass();
    return epoll_wait(set, events, room, timeout);
  };
  detail::libc.ppoll = [](pollfd* all, nfds_t count, const timespec* limit, const sigset_t* mask) {
    if (count > 1) script->monitor = gettid();
    if (script->before_monitor_polls.pass()) {
      poll(all, count, 0);  // This is what makes the kernel drop the signal's event.
      script->monitor_has_polled.open();
    }
    return ppoll(all, count, limit, mask);
  };
  Runtime runtime({.workers = 2, .backend = Backend::epoll});
  std::atomic<pid_t> worker = 0;
  auto waiter =
      spawn_signal_waiter(runtime, worker, [](int signals) { return wait_readable(signals); });
  EXPECT_TRUE(eventually([&] { return worker != 0; }));
  std::optional<StuckWorker> stuck(std::in_place, runtime, 0);
  EXPECT_TRUE(eventually([] { return script->monitor != 0; }));
  script->before_monitor_polls.set_for(script->monitor);
  script->before_monitor_polls.wait_for_hit();

  script->before_worker_sleeps.set_for(worker);
  stuck.reset();
  script->before_worker_sleeps.wait_for_hit();

  EXPECT_EQ(tgkill(getpid(), worker, SIGUSR1), 0);
  script->before_monitor_polls.resume();
  script->monitor_has_polled.block_until_open();
  script->before_worker_sleeps.resume();
  EXPECT_OK(waiter.join());
}

}  // namespace
}  // namespace fiberio::test
