#include <new>
#include <utility>

#include <boost/asio/error.hpp>
#include <boost/system/system_error.hpp>

#include <fiberio/asio/detail/operation.h>
#include <fiberio/runtime/timeout.h>
#include <fiberio/schedulers/detail/fatal.h>

#include "asio/errors.h"
#include "base/simulation.h"
#include "wait/waiter.h"

namespace fiberio::detail {

absl::Status AsioOperation::cancellation_point() {
  refuse_in_simulation("use_fiber");
  return to_status(Waiter::current().cancellation_point(), "an Asio operation");
}

void AsioOperation::launch(absl::FunctionRef<void()> post_start,
                           absl::AnyInvocable<void()> post_cancellation) {
  const std::lock_guard lock(mutex_);
  post_start();
  if (!is_over_) post_cancellation_ = std::move(post_cancellation);
  post_cancellation = nullptr;
}

void AsioOperation::run_step(absl::FunctionRef<void()> step) {
  {
    const std::lock_guard lock(mutex_);
    if (is_over_) return;
    has_started_ = true;
    ++holds_;
  }
  run_and_keep_exception(step);
  release();
}

void AsioOperation::complete(Hold hold, absl::FunctionRef<void()> store_result) {
  if (hold == nullptr) fatal("the handler of use_fiber is called twice");
  hold->run_and_keep_exception(store_result);
  hold->has_result_ = true;  // The caller reads it only after this hold has gone.
}

void AsioOperation::run_and_keep_exception(absl::FunctionRef<void()> step) {
  try {
    step();
  } catch (...) {
    const std::lock_guard lock(mutex_);
    if (!exception_) exception_ = std::current_exception();
  }
}

void AsioOperation::release() {
  {
    const std::lock_guard lock(mutex_);
    if (--holds_ > 0) return;
    is_over_ = true;
    post_cancellation_ = nullptr;
  }
  over_.set();
}

// Returns whether the operation was withdrawn.
bool AsioOperation::withdraw_or_cancel() {
  const std::lock_guard lock(mutex_);
  if (is_over_) return false;
  if (!has_started_) {
    is_over_ = true;
    post_cancellation_ = nullptr;
    return true;
  }
  try {
    if (post_cancellation_) post_cancellation_();
  } catch (const std::bad_alloc&) {
    print_warning("there is no memory to cancel an Asio operation, so it runs to its end");
  }
  return false;
}

absl::Status AsioOperation::wait(const absl::FunctionRef<void()>* on_interrupt) {
  interruption_ = over_.wait();
  if (!interruption_.ok()) {
    if (withdraw_or_cancel()) return reworded(interruption_, "an Asio operation");
    const Shield shield;
    if (on_interrupt != nullptr) run_step(*on_interrupt);
    over_.wait().IgnoreError();
  }
  if (exception_) std::rethrow_exception(std::exchange(exception_, nullptr));
  if (has_result_) return absl::OkStatus();
  return absl::AbortedError("an Asio operation: its handler was destroyed without being called");
}

absl::Status AsioOperation::status_for(const boost::system::error_code& error,
                                       std::size_t transferred) const {
  return operation_status(error, transferred, interruption_);
}

// A coroutine that is cancelled ends by throwing operation_aborted.
absl::Status AsioOperation::status_for(const std::exception_ptr& exception,
                                       std::size_t /*transferred*/) const {
  if (!exception) return absl::OkStatus();
  try {
    std::rethrow_exception(exception);
  } catch (const boost::system::system_error& error) {
    absl::Status status = status_for(error.code(), 0);
    if (is_interruption(status)) return status;
    throw;
  }
}

}  // namespace fiberio::detail
