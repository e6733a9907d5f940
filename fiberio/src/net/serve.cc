#include <algorithm>
#include <atomic>
#include <cerrno>
#include <new>
#include <stdexcept>
#include <vector>

#include <absl/cleanup/cleanup.h>
#include <absl/strings/str_cat.h>

#include <fiberio/io/readiness.h>
#include <fiberio/net/serve.h>
#include <fiberio/runtime/errors.h>
#include <fiberio/runtime/runtime.h>
#include <fiberio/runtime/this_fiber.h>
#include <fiberio/runtime/timeout.h>
#include <fiberio/sync/condition_variable.h>
#include <fiberio/sync/select.h>

#include "base/status.h"
#include "task/executor.h"

namespace fiberio::detail {
namespace {

using std::chrono::milliseconds;
using Accept = absl::FunctionRef<absl::StatusOr<Accepted>()>;
using Closed = decltype(on_writable(-1));

constexpr milliseconds kFirstPause{5};
constexpr milliseconds kLongestPause{160};

bool is_shortage(int error) {
  return error == EMFILE || error == ENFILE || error == ENOBUFS || error == ENOMEM ||
         error == ENOSPC || error == EPERM;  // EPERM is a firewall's refusal.
}

absl::StatusOr<Accepted> accept_or_lack_memory(Accept accept) try {
  return accept();
} catch (const std::bad_alloc&) {
  return errno_status(ENOMEM, "accept a connection");
}

// Counts the connections that have ended. Each worker has a count of its own, so a connection's end
// writes nothing that is shared, unless the accepting fiber is waiting for it.
//
// That fiber sets is_awaited_ and then reads the counts; a connection adds to its count and then
// reads the flag. All of these are seq_cst, so at least one of the two sees the other.
class alignas(64) EndedConnections {
 public:
  void add_one() {
    ++counts_[this_fiber::worker()].value;
    if (!is_awaited_) return;
    const std::lock_guard lock(mutex_);
    changed_.notify_one();
  }

  // The rest are for the accepting fiber.
  [[nodiscard]] std::size_t total() const {
    std::size_t sum = 0;
    for (const Count& each : counts_) sum += each.value;
    return sum;
  }

  absl::Status wait_for(std::size_t goal) {
    if (known_ >= goal || (known_ = total()) >= goal) return absl::OkStatus();
    std::unique_lock lock(mutex_);
    is_awaited_ = true;
    absl::Status status = changed_.wait(lock, [&] { return total() >= goal; });
    is_awaited_ = false;
    return status;
  }

 private:
  struct alignas(64) Count {
    std::atomic<std::size_t> value = 0;
  };

  std::vector<Count> counts_ = std::vector<Count>(Runtime::current().workers());
  std::atomic<bool> is_awaited_ = false;
  alignas(64) std::size_t known_ = 0;  // The total when it was last added up.
  Mutex mutex_;
  ConditionVariable changed_;
};

class Server {
 public:
  explicit Server(ServeOptions options) : options_(std::move(options)) {}

  absl::StatusOr<ServeResult> run(Closed& closed, Accept accept, absl::FunctionRef<void()> close) {
    absl::Status status = with_scope(
        [&](Scope& connections) {
          absl::Cleanup close_listener = close;
          absl::Status accepted = accept_until_stopped(closed, accept, connections);
          std::move(close_listener).Invoke();
          if (accepted.ok()) wind_down(connections);
          return accepted;
        },
        [this](const absl::Status& error) { report(error); });
    if (!status.ok()) return status;
    return result_;
  }

 private:
  // One fiber accepts and another watches for the stop. Whichever ends first ends both.
  absl::Status accept_until_stopped(Closed& closed, Accept accept, Scope& connections) {
    return with_scope([&](Scope& both) {
      const auto stopped = [&](absl::Status status) {
        if (!status.ok() && errno_of(status) != EBADF) return status;
        both.cancel();
        return absl::OkStatus();
      };
      const auto accepting = [&, stopped] { return stopped(accept_for_ever(accept, connections)); };
      const auto watching = [&, stopped] { return stopped(wait_for_stop(closed)); };
      if (!may_accept_anywhere()) {
        both.spawn({.name = "serve"}, watching);
        return accepting();
      }
      both.spawn({.name = "serve"}, [accepting] {
        Waiter::current().set_movable(true);
        return accepting();
      });
      return watching();
    });
  }

  // New connections should not wait for the caller's worker. But a pin is the program's choice, and
  // a fiber that moved to a borrowed thread would stop whenever that went elsewhere.
  static bool may_accept_anywhere() {
    const Waiter& caller = Waiter::current();
    return caller.pin() == kNoWorker &&
           Executor::of(caller.host()).worker(0).reactor().is_always_driven();
  }

  absl::Status wait_for_stop(Closed& closed) const {
    Event never;
    Event& stop = options_.stop != nullptr ? *options_.stop : never;
    const absl::StatusOr<std::size_t> chosen = select(on_event(stop), std::move(closed));
    // accept fails with the same errno, if it is the first to notice the shutdown.
    if (chosen.value_or(0) == 1) return errno_status(EINVAL, "serve: the listener is shut down");
    return chosen.status();
  }

  absl::Status accept_for_ever(Accept accept, Scope& connections) {
    for (;;) {
      const std::size_t most = options_.max_connections.value_or(0);
      absl::Status status;
      if (most != 0 && result_.accepted >= most)
        status = ended_.wait_for(result_.accepted - most + 1);
      if (!status.ok()) return status;
      absl::StatusOr<Accepted> accepted = accept_or_lack_memory(accept);
      if (accepted.ok()) {
        status = start(*std::move(accepted), connections);
      } else {
        status = accepted.status();
        if (is_shortage(errno_of(status))) status = pause(status);
      }
      if (!status.ok()) return status;
    }
  }

  // A connection that has been accepted is kept until there is a stack for it.
  absl::Status start(Accepted accepted, Scope& connections) {
    auto connection = [this, handle = std::move(accepted.handle)]() mutable {
      const absl::Cleanup leave = [this] { ended_.add_one(); };
      return std::exchange(handle, nullptr)();
    };
    for (;;) {
      try {
        connections.spawn(
            {.name = "connection", .fd = accepted.fd, .stack_size = options_.stack_size},
            std::move(connection));  // NOLINT(bugprone-use-after-move): not if it throws.
        break;
      } catch (const std::invalid_argument& error) {
        return absl::InvalidArgumentError(absl::StrCat("serve: ", error.what()));
      } catch (const std::exception& error) {
        absl::Status status =
            pause(error_status(absl::StatusCode::kResourceExhausted, error.what()));
        if (!status.ok()) return status;
      }
    }
    ++result_.accepted;
    pause_ = {};
    return absl::OkStatus();
  }

  // Nothing signals that a descriptor or a stack has come free, and trying at once would spin.
  absl::Status pause(const absl::Status& shortage) {
    if (pause_ == milliseconds()) report(shortage);
    pause_ = std::clamp(2 * pause_, kFirstPause, kLongestPause);
    return this_fiber::sleep_for(pause_);
  }

  void wind_down(Scope& connections) {
    const Timeout grace(options_.grace);
    ended_.wait_for(result_.accepted).IgnoreError();
    result_.cut = result_.accepted - ended_.total();
    connections.cancel();
  }

  void report(const absl::Status& error) {
    const std::lock_guard lock(report_mutex_);
    Waiter& caller = Waiter::current();
    const absl::Cleanup restore = [&caller, was = caller.is_movable()] { caller.set_movable(was); };
    caller.set_movable(false);  // on_error is the program's.
    try {
      if (options_.on_error) return options_.on_error(error);
    } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): it is printed instead.
    }
    print_warning([&] { return absl::StrCat("serve: ", error.message()); });
  }

  EndedConnections ended_;
  ServeOptions options_;
  ServeResult result_;
  milliseconds pause_{};
  Mutex report_mutex_;
};

}  // namespace

absl::StatusOr<ServeResult> run_server(absl::FunctionRef<int()> listener_fd, Accept accept,
                                       absl::FunctionRef<void()> close, ServeOptions options) {
  if (const int most = options.max_connections.value_or(1); most < 1) {
    return absl::InvalidArgumentError(
        absl::StrCat("serve: max_connections is ", most, "; it must be at least 1"));
  }
  // A listener is never writable, so this case ends only when it is closed or shut down.
  Closed closed = on_writable(listener_fd());
  // This is asked afterwards, or the case could be about the next file to get the number.
  if (listener_fd() < 0) return absl::FailedPreconditionError("serve: the listener is closed");
  return Server(std::move(options)).run(closed, accept, close);
}

}  // namespace fiberio::detail
