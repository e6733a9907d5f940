#pragma once

#include <array>
#include <cstddef>
#include <type_traits>
#include <utility>

#include <absl/status/statusor.h>

#include <fiberio/sync/any_case.h>
#include <fiberio/sync/channel.h>
#include <fiberio/sync/detail/compound_case.h>
#include <fiberio/sync/detail/finish_case.h>
#include <fiberio/sync/detail/plain_cases.h>

namespace fiberio {

// Waits until one of the cases can go ahead, performs that one alone, calls its handler and returns
// its position. If several are ready, each is as likely. It fails by interruption, or for a bad
// descriptor, and has then performed none.
//
//   select(on_receive(jobs, [](absl::StatusOr<Job> job) { ... }),
//          on_send(results, std::move(result), [](absl::Status sent) { ... }).when(has_result),
//          on_event(stop),
//          on_timer(1s, [] { ... }));
//
// `.when(false)` leaves a case out. on_readable and on_writable are in <fiberio/io/readiness.h>.
// For a number of cases that is known only at run time, see AnyCase.
template <class... Cases>
  requires(sizeof...(Cases) > 0 && (std::is_base_of_v<detail::SelectCase, Cases> && ...))
absl::StatusOr<std::size_t> select(Cases&&... cases) {
  const std::array<detail::SelectCase*, sizeof...(Cases)> all = {&cases...};
  constexpr bool kHasCompound = (std::is_base_of_v<detail::CompoundCase, Cases> || ...);
  absl::StatusOr<std::size_t> chosen =
      kHasCompound ? detail::run_compound_select(all) : detail::run_select(all);
  if (chosen.ok()) ((&cases == all[*chosen] ? cases.handle() : void()), ...);
  return chosen;
}

// A closed channel is ready too: the handler gets what receive, or send, would return.
template <class T, class Handler>
auto on_receive(Channel<T>& channel, Handler handler) {
  return detail::Handled<detail::ReceiveCase<T>, Handler>(std::move(handler), channel);
}

// `value` is moved from only if it is sent.
template <class T, class Handler>
auto on_send(Channel<T>& channel, std::type_identity_t<T>&& value, Handler handler) {
  return detail::Handled<detail::SendCase<T, T&&>, Handler>(std::move(handler), channel,
                                                            std::move(value));
}
template <class T, class Handler>
auto on_send(Channel<T>& channel, const std::type_identity_t<T>& value, Handler handler) {
  return detail::Handled<detail::SendCase<T, T>, Handler>(std::move(handler), channel, value);
}
// As on_send with std::move(value), in a form that an AnyCase can keep. Several cases may offer one
// variable, and each select sends what it holds by then.
template <class T, class Handler>
auto on_send_from(Channel<T>& channel, T& value, Handler handler) {
  return detail::Handled<detail::SendCase<T, T&>, Handler>(std::move(handler), channel, value);
}

// The handlers of the other cases take no argument, and are optional.
template <class Handler = detail::NoHandler>
auto on_event(Event& event, Handler handler = {}) {
  return detail::Handled<detail::EventCase, Handler>(std::move(handler), event);
}

// Ready once the fiber has ended, so that join would not wait. It neither joins nor cancels. As for
// Fiber::wait, a Fiber that is empty, detached or the caller's own stops the process.
template <class T, class Handler = detail::NoHandler>
auto on_finish(Fiber<T>& fiber, Handler handler = {}) {
  return detail::Handled<detail::FinishCase, Handler>(std::move(handler), fiber);
}

template <class Handler = detail::NoHandler>
auto on_timer(TimePoint time, Handler handler = {}) {
  return detail::Handled<detail::TimeCase, Handler>(std::move(handler), time);
}
template <class Handler = detail::NoHandler>
auto on_timer(Duration delay, Handler handler = {}) {
  return on_timer(delay.after(now()), std::move(handler));
}

// Taken if no other case is ready, so that the select does not wait.
template <class Handler = detail::NoHandler>
auto otherwise(Handler handler = {}) {
  return detail::Handled<detail::FallbackCase, Handler>(std::move(handler));
}

}  // namespace fiberio
