#pragma once

// The one way in which the library makes a call that blocks: a BlockingCall runs either on a thread
// of a ThreadPool, or on a BlockingThread of its own.

#include <atomic>
#include <exception>
#include <memory>
#include <thread>
#include <utility>

#include <absl/functional/any_invocable.h>
#include <boost/intrusive/list_hook.hpp>

#include <fiberio/sync/event.h>

namespace fiberio::detail {

// A function for another thread to run, and the events that its caller can wait for.
class BlockingCall : public boost::intrusive::list_base_hook<> {
 public:
  explicit BlockingCall(absl::AnyInvocable<void()> function) : function_(std::move(function)) {}

  // The other thread calls this. It does everything short of setting `finished`.
  void run();

  // Waits until the function has ended, ignoring interruption.
  void wait_until_finished();
  // Throws what the function threw, if anything. The call must have finished.
  void rethrow() const;

  Event started;
  // The function has ended and been destroyed. Setting this is the other thread's last access.
  Event finished;

 private:
  friend class BlockingThread;

  absl::AnyInvocable<void()> function_;
  std::exception_ptr exception_;
  std::atomic<bool> is_cancelled_ = false;  // It carries no other data.
};

// A thread for one call, which therefore never waits behind another. It shares no state with other
// calls, so a fork or an exit may come at any time.
class BlockingThread {
 public:
  // `name` is a literal. Throws std::system_error or std::bad_alloc.
  BlockingThread(const char* name, absl::AnyInvocable<void()> function);
  BlockingThread(const BlockingThread&) = delete;
  BlockingThread& operator=(const BlockingThread&) = delete;
  // Leaves the thread behind if the call has not finished. The function must then own all it uses.
  ~BlockingThread();

  BlockingCall& call() { return *call_; }

  // Ends the call by pthread_cancel, unless it has finished, and joins the thread.
  void cancel();

 private:
  const std::shared_ptr<BlockingCall> call_;
  std::thread thread_;
};

}  // namespace fiberio::detail
