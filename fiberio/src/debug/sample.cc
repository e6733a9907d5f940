// Only a thread itself can unwind the stack that it is running on, so each is sent a signal. SIGURG
// is ignored by default and may come unasked, so one that arrives late does no harm. The handler is
// installed for the length of a survey, and passes on those that it did not send.
//
// A survey ends by being withdrawn, and then waits until no handler is running. The pointer and
// that count are seq_cst: either a handler finds no survey, or the survey sees the handler. The
// count also carries the samples back.

#include "debug/sample.h"

#include <pthread.h>

#include <atomic>
#include <csignal>
#include <exception>
#include <mutex>

#include "base/signal_handler.h"
#include "debug/os_semaphore.h"
#include "task/fiber_state.h"

namespace fiberio::detail {
namespace {

constexpr int kSampleSignal = SIGURG;
constexpr std::chrono::seconds kSampleTimeout{1};

class Survey {
 public:
  explicit Survey(std::span<const Worker* const> workers)
      : workers_(workers), samples_(workers.size()) {}

  std::vector<Sample> run() && {
    const std::lock_guard only_survey(mutex);
    current = this;
    handler.install(kSampleSignal, on_signal, SA_RESTART);
    ask_and_wait();
    current = nullptr;
    handler.uninstall();
    for (Backoff backoff; running_handlers != 0;) backoff.pause();
    return std::move(samples_);
  }

 private:
  void ask_and_wait() {
    int asked = 0;
    for (const Worker* worker : workers_) {
      if (pthread_sigqueue(worker->thread(), kSampleSignal, {.sival_ptr = &current}) == 0) ++asked;
    }
    const auto limit = OsSemaphore::Clock::now() + kSampleTimeout;
    while (asked > 0 && answers_.wait_until(limit)) --asked;
  }

  // Pending signals merge, so a worker answers on any SIGURG, whoever sent it.
  void answer() {
    for (std::size_t index = 0; index < workers_.size(); ++index) {
      const Worker& worker = *workers_[index];
      Sample& sample = samples_[index];
      if (worker.thread() != pthread_self() || sample.worker != nullptr) continue;
      sample = {.worker = &worker,
                .switches = worker.switches(),
                .fiber = FiberState::running_on(&worker)};
      // A throw may be inside the unwinder, which is not reentrant and rewrites its own frame.
      if (std::uncaught_exceptions() == 0) sample.backtrace = Backtrace::here();
      answers_.post();
    }
  }

  static void on_signal(int signal, siginfo_t* info, void* context) {
    const int saved_errno = errno;
    ++running_handlers;
    if (Survey* survey = current) survey->answer();
    const struct sigaction former = handler.former();
    --running_handlers;
    errno = saved_errno;

    const bool is_ours = info->si_code == SI_QUEUE && info->si_value.sival_ptr == &current;
    if (is_ours || !has_handler(former)) return;
    // A handler that was installed during an earlier survey may pass its signals back to this one.
    // The mark is on the signal, in a field that Linux leaves unused, since a handler may not
    // return.
    if (std::exchange(info->si_errno, EALREADY) == EALREADY) return;
    call_handler(former, signal, info, context);
  }

  static inline std::mutex mutex;
  static inline constinit SignalHandler handler{SignalHandler::LaterHandler::wrapped};
  static inline constinit std::atomic<Survey*> current = nullptr;
  static inline constinit std::atomic<int> running_handlers = 0;

  std::span<const Worker* const> workers_;
  std::vector<Sample> samples_;
  OsSemaphore answers_;
};

}  // namespace

bool Sample::shows(const FiberState& running) const {
  return fiber == &running && worker->index() == running.worker() && worker->switches() == switches;
}

std::vector<Sample> sample(std::span<const Worker* const> workers) {
  return workers.empty() ? std::vector<Sample>() : Survey(workers).run();
}

}  // namespace fiberio::detail
