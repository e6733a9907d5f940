#pragma once

#include <condition_variable>
#include <exception>
#include <list>
#include <mutex>
#include <thread>

#include <absl/functional/function_ref.h>
#include <boost/intrusive/list.hpp>

#include <fiberio/sync/event.h>

#include "base/status.h"
#include "runtime/services.h"

namespace fiberio::detail {

class RuntimeState;

// Threads for blocking calls. Everything is under the mutex.
class OffloadPool final : public Service {
 public:
  static constexpr Kind kKind = Kind::offload;

  struct Job : boost::intrusive::list_base_hook<> {
    explicit Job(absl::FunctionRef<void()> function) : call(function) {}
    absl::FunctionRef<void()> call;
    const RuntimeState* runtime = nullptr;  // Of the fiber that is waiting for it, if any.
    std::exception_ptr exception;
    Event started;
    Event finished;
  };

  explicit OffloadPool(int most_threads) : most_threads_(most_threads) {}
  explicit OffloadPool(RuntimeState& runtime);
  // No job may be left.
  ~OffloadPool() override;

  // Throws std::system_error, and then has not taken the job.
  void submit(Job& job);
  // Takes a job back. False if a thread has taken it already.
  bool withdraw(Job& job);

 private:
  struct Helper : boost::intrusive::list_base_hook<> {
    std::thread thread;
    std::condition_variable called;
  };
  using Helpers = std::list<Helper>;

  void work(Helpers::iterator self);
  bool wait_for_job(Helper& self, std::unique_lock<std::mutex>& lock);

  const int most_threads_;
  std::mutex mutex_;
  boost::intrusive::list<Job> jobs_;
  Helpers helpers_;
  // The most recent is called first, so that a light load lets the others time out.
  boost::intrusive::list<Helper> idle_;
  std::thread retired_;  // Joined by the next to retire, or by the destructor.
  bool stopping_ = false;
};

// For a fiber of the runtime. As offload, except that a call which is still queued when the fiber
// is interrupted is dropped, and the interruption returned. The call must not throw.
Outcome offload_unless_interrupted(RuntimeState& runtime, absl::FunctionRef<void()> call);

}  // namespace fiberio::detail
