#include <algorithm>
#include <cerrno>
#include <new>
#include <stdexcept>

#include <absl/cleanup/cleanup.h>
#include <absl/strings/str_cat.h>

#include <fiberio/io/readiness.h>
#include <fiberio/net/serve.h>
#include <fiberio/runtime/errors.h>
#include <fiberio/runtime/this_fiber.h>
#include <fiberio/runtime/timeout.h>
#include <fiberio/sync/condition_variable.h>
#include <fiberio/sync/select.h>

#include "base/status.h"

namespace fiberio::detail {
namespace {

using std::chrono::milliseconds;
using Accept = absl::FunctionRef<absl::StatusOr<Accepted>()>;
using Closed = decltype(on_writable(-1));

constexpr milliseconds kFirstPause{5};
constexpr milliseconds kLongestPause{160};

bool is_shortage(int error) {
  return error == EMFILE || error == ENFILE || error == ENOBUFS || error == ENOMEM ||
         error == ENOSPC || error == EPERM;  // The last is a firewall's refusal.
}

absl::StatusOr<Accepted> accept_or_lack_memory(Accept accept) try {
  return accept();
} catch (const std::bad_alloc&) {
  return errno_status(ENOMEM, "accept a connection");
}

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
  absl::Status accept_until_stopped(Closed& closed, Accept accept, Scope& connections) {
    Event never;
    return with_scope([&](Scope& accepting) {
      const auto stopped = [&](absl::Status status) {
        if (!status.ok() && errno_of(status) != EBADF) return status;
        accepting.cancel();
        return absl::OkStatus();
      };
      accepting.spawn({.name = "serve"}, [&, stopped] {
        Event& stop = options_.stop != nullptr ? *options_.stop : never;
        const absl::StatusOr<std::size_t> chosen = select(on_event(stop), std::move(closed));
        // accept would say the same, if it came first.
        if (chosen.value_or(0) == 1)
          return errno_status(EINVAL, "serve: the listener is shut down");
        return stopped(chosen.status());
      });
      return stopped(accept_for_ever(accept, connections));
    });
  }

  absl::Status accept_for_ever(Accept accept, Scope& connections) {
    for (;;) {
      absl::Status status = wait_until(
          [this] { return !options_.max_connections || live_ < *options_.max_connections; });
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
      const absl::Cleanup leave = [this] { count(-1); };
      return std::exchange(handle, nullptr)();
    };
    for (;;) {
      count(1);
      try {
        connections.spawn(
            {.name = "connection", .fd = accepted.fd, .stack_size = options_.stack_size},
            std::move(connection));  // NOLINT(bugprone-use-after-move): not if it throws.
        break;
      } catch (const std::invalid_argument& error) {
        count(-1);
        return absl::InvalidArgumentError(absl::StrCat("serve: ", error.what()));
      } catch (const std::exception& error) {
        count(-1);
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
    wait_until([this] { return live_ == 0; }).IgnoreError();
    const std::lock_guard lock(mutex_);
    result_.cut = live_;
    connections.cancel();
  }

  absl::Status wait_until(absl::FunctionRef<bool()> condition) {
    std::unique_lock lock(mutex_);
    return changed_.wait(lock, condition);
  }

  void count(int change) {
    const std::lock_guard lock(mutex_);
    live_ += change;
    changed_.notify_one();
  }

  void report(const absl::Status& error) {
    const std::lock_guard lock(report_mutex_);
    try {
      if (options_.on_error) return options_.on_error(error);
    } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): it is printed instead.
    }
    print_warning([&] { return absl::StrCat("serve: ", error.message()); });
  }

  ServeOptions options_;
  ServeResult result_;
  milliseconds pause_{};
  Mutex report_mutex_;
  Mutex mutex_;
  ConditionVariable changed_;
  int live_ = 0;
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
  // Asked afterwards, or the case could be about the next file to get the number.
  if (listener_fd() < 0) return absl::FailedPreconditionError("serve: the listener is closed");
  return Server(std::move(options)).run(closed, accept, close);
}

}  // namespace fiberio::detail
