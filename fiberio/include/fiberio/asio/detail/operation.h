#pragma once

// One call with use_fiber: what the waiting caller shares with Asio's threads.
//
// Asio's side uses the caller's stack only while it has a hold. The completion handler has one from
// the outset, until it is called or destroyed. The closures that start and cancel the operation
// take one each while they run, and do nothing once the operation is over. It is over when the last
// hold goes, and only then does the caller return. One that has not started may be withdrawn
// instead, which makes it over at once, since its handler will never be called.
//
// The mutex orders all of this. The caller also holds it while it posts a closure, so the operation
// cannot end meanwhile, and its io_context is therefore still there. For the same reason whatever
// refers to the io_context is destroyed before the caller is woken. The mutex is recursive because
// a post that fails destroys the handler.

#include <cstddef>
#include <exception>
#include <memory>
#include <mutex>

#include <absl/functional/any_invocable.h>
#include <absl/functional/function_ref.h>
#include <absl/status/status.h>
#include <boost/system/error_code.hpp>

#include <fiberio/sync/event.h>

namespace fiberio::detail {

class AsioOperation {
 public:
  // The handler's hold.
  struct Release {
    void operator()(AsioOperation* operation) const { operation->release(); }
    std::shared_ptr<AsioOperation> share;
  };
  using Hold = std::unique_ptr<AsioOperation, Release>;

  // Comes before anything else. Fails if the caller is interrupted already.
  static absl::Status cancellation_point();

  // Calls `post_start`, and keeps `post_cancellation` for an interruption.
  void launch(absl::FunctionRef<void()> post_start, absl::AnyInvocable<void()> post_cancellation);

  // Runs a step under a hold, unless the operation is over. Keeps its exception for wait.
  void run_step(absl::FunctionRef<void()> step);
  // The same for the handler's own step, under the hold that it gives up.
  static void complete(Hold hold, absl::FunctionRef<void()> store_result);

  // Waits until it is over. If the caller is interrupted, it posts the cancellation, calls
  // `on_interrupt` if that is not null, and waits on. Fails if the handler was never called.
  absl::Status wait(const absl::FunctionRef<void()>* on_interrupt);

  // After wait, these give the status for what the handler got. The second may rethrow instead.
  absl::Status status_for(const boost::system::error_code& error, std::size_t transferred) const;
  absl::Status status_for(const std::exception_ptr& exception, std::size_t transferred) const;

 private:
  void run_and_keep_exception(absl::FunctionRef<void()> step);
  void release();
  bool withdraw_or_cancel();

  std::recursive_mutex mutex_;
  int holds_ = 1;
  bool has_started_ = false;
  bool is_over_ = false;
  bool has_result_ = false;
  std::exception_ptr exception_;
  absl::AnyInvocable<void()> post_cancellation_;

  Event over_;
  absl::Status interruption_;  // The caller's alone.
};

}  // namespace fiberio::detail
