#include "blocking/blocking_call.h"

#include <pthread.h>

#include "task/hooks_link.h"

namespace fiberio::detail {

void BlockingCall::run() {
  started.set();
  try {
    function_();
  } catch (...) {
    if (is_cancelled_) throw;  // pthread_cancel unwinds the thread, and must not be stopped.
    exception_ = std::current_exception();
  }
  function_ = nullptr;
}

void BlockingCall::wait_until_finished() { wait_uninterruptibly(finished); }

void BlockingCall::rethrow() const {
  if (exception_) std::rethrow_exception(exception_);
}

BlockingThread::BlockingThread(const char* name, absl::AnyInvocable<void()> function)
    : call_(std::make_shared<BlockingCall>(std::move(function))), thread_([name, call = call_] {
        pthread_setname_np(pthread_self(), name);
        call->run();
        // Waking the caller may pass a cancellation point, and must not be left half done.
        pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, nullptr);
        call->finished.set();
      }) {}

BlockingThread::~BlockingThread() {
  const HooksOff off;  // A hooked join would start another thread.
  if (thread_.joinable()) call_->finished.is_set() ? thread_.join() : thread_.detach();
}

void BlockingThread::cancel() {
  const HooksOff off;
  if (!call_->finished.is_set()) {
    call_->is_cancelled_ = true;
    pthread_cancel(thread_.native_handle());
  }
  thread_.join();
}

}  // namespace fiberio::detail
