#pragma once

#include <chrono>
#include <cstddef>
#include <optional>
#include <type_traits>
#include <utility>

#include <absl/status/statusor.h>

#include <fiberio/net/detail/server.h>
#include <fiberio/runtime/callback.h>
#include <fiberio/runtime/clock.h>
#include <fiberio/runtime/scope.h>
#include <fiberio/sync/event.h>

namespace fiberio {

// NOLINTBEGIN(readability-redundant-member-init): these let callers name only some fields.
struct ServeOptions {
  // At the limit, further clients wait in the kernel's queue.
  std::optional<int> max_connections = {};
  // Setting it stops the server, as closing the listener does. Handlers can watch it too, to end an
  // idle connection early.
  Event* stop = nullptr;
  Duration grace = std::chrono::seconds(10);
  // Told, one call at a time, of each handler's error or exception, and of the start of each spell
  // without descriptors, memory or stacks. If empty, they are printed to standard error.
  Callback<void(absl::Status)> on_error = {};
  std::size_t stack_size = 0;  // 0: the runtime's.
};
// NOLINTEND(readability-redundant-member-init)

struct ServeResult {
  std::size_t accepted = 0;
  std::size_t cut = 0;  // Still running after the grace period, and cancelled.
};

// Accepts from a TcpListener or UnixListener, and calls handler(stream) on a new fiber for each
// connection, from many workers at once. The handler takes the stream by value or by reference, and
// returns void or Status; its failure ends only its connection. Needs a fiber.
//
// On stop it closes the listener, gives the connections the grace period, cancels the rest, and
// waits for them. If it is interrupted, or accepting fails for good, it closes the listener,
// cancels them at once, and returns that status.
template <class Listener, class Handler>
absl::StatusOr<ServeResult> serve(Listener& listener, Handler&& handler,
                                  ServeOptions options = {}) {
  if (detail::is_empty_callable(handler)) {
    return absl::InvalidArgumentError("serve: the handler is empty");
  }
  const auto accept = [&]() -> absl::StatusOr<detail::Accepted> {
    auto stream = listener.accept();
    if (!stream.ok()) return stream.status();
    const int fd = stream->fd();
    return detail::Accepted{
        fd, [&handler, stream = *std::move(stream)]() mutable {
          if constexpr (std::is_invocable_v<Handler&, decltype(stream)&>) {
            return detail::status_of(handler, stream);
          } else {
            return detail::status_of([&] { return handler(std::move(stream)); });
          }
        }};
  };
  return detail::run_server([&] { return listener.fd(); }, accept, [&] { listener.close(); },
                            std::move(options));
}

}  // namespace fiberio
