#pragma once

// The part of use_fiber that knows Asio's executors. AsioOperation has the protocol.
//
// A cancellation must not run beside any step of the operation. So each operation gets a strand of
// its own on top of its executor, and its start, its intermediate handlers and its cancellation all
// run there. That holds however many threads run the io_context, and also keeps them inside any
// strand that the I/O object has.

#include <memory>
#include <optional>
#include <tuple>
#include <type_traits>
#include <utility>

#include <absl/functional/function_ref.h>
#include <boost/asio/any_io_executor.hpp>
#include <boost/asio/async_result.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/strand.hpp>
#include <boost/version.hpp>
#if BOOST_VERSION >= 107700
#include <boost/asio/cancellation_signal.hpp>
#endif

#include <fiberio/asio/detail/operation.h>
#include <fiberio/asio/detail/results.h>

namespace fiberio {
template <class Executor, class OnInterrupt>
struct UseFiber;
}

namespace fiberio::detail {

// Stands for an option of use_fiber that was not given.
struct NotGiven {};
template <class T>
inline constexpr bool kIsGiven = !std::is_same_v<T, NotGiven>;

// Where an operation runs, and how it is cancelled. The handler keeps it alive.
struct AsioRoute {
  explicit AsioRoute(const boost::asio::any_io_executor& executor)
      : strand(boost::asio::make_strand(executor)) {}

  // Its type is erased because Beast's executor_work_guard does not compile with such a strand.
  boost::asio::any_io_executor strand;
#if BOOST_VERSION >= 107700
  boost::asio::cancellation_signal signal;
#endif
};

template <class Arguments>
struct AsioHandler {
  template <class... Values>
  void operator()(Values&&... values) {
    AsioOperation::complete(std::move(hold),
                            [&] { arguments->emplace(std::forward<Values>(values)...); });
  }

  AsioOperation::Hold hold;
  std::optional<Arguments>* arguments;
};

// As the base holds the hold, the route goes first when a handler is destroyed unrun.
template <class Arguments>
struct RoutedAsioHandler : AsioHandler<Arguments> {
  using executor_type = boost::asio::any_io_executor;
  [[nodiscard]] executor_type get_executor() const noexcept { return route->strand; }
#if BOOST_VERSION >= 107700
  using cancellation_slot_type = boost::asio::cancellation_slot;
  [[nodiscard]] cancellation_slot_type get_cancellation_slot() const noexcept {
    return route->signal.slot();
  }
#endif

  std::shared_ptr<AsioRoute> route;
};

// Returns a function that has the strand call `on_interrupt`, or emit the signal if that is null.
inline absl::AnyInvocable<void()> make_canceller(const std::shared_ptr<AsioOperation>& operation,
                                                 const std::shared_ptr<AsioRoute>& route,
                                                 const absl::FunctionRef<void()>* on_interrupt) {
  return [operation, route, on_interrupt] {
    boost::asio::post(route->strand, [operation, route, on_interrupt] {
      operation->run_step([&] {
        if (on_interrupt != nullptr) return (*on_interrupt)();
#if BOOST_VERSION >= 107700
        route->signal.emit(boost::asio::cancellation_type::all);
#endif
      });
    });
  };
}

// The executor of an operation, or NotGiven. Asio's own operations name theirs. Those of older
// Beasts do not, but their first argument points to the stream, or to a WebSocket's state.
template <class Initiation, class First = NotGiven, class... Rest>
auto executor_of(const Initiation& initiation, const First& first = {}, const Rest&... /*rest*/) {
  if constexpr (requires { initiation.get_executor(); }) {
    return initiation.get_executor();
  } else if constexpr (requires { first->get_executor(); }) {
    return first->get_executor();
  } else if constexpr (requires { first->stream().get_executor(); }) {
    return first->stream().get_executor();
  } else {
    return NotGiven();
  }
}

// Calls start(handler) on the executor, or here if there is none, and waits for the result.
template <class... Values, class Executor, class Start>
typename AsioResult<Values...>::Type await_asio(const Executor& executor,
                                                const absl::FunctionRef<void()>* on_interrupt,
                                                const Start& start) {
  using Arguments = std::tuple<Values...>;
  if (absl::Status status = AsioOperation::cancellation_point(); !status.ok()) return status;
  std::optional<Arguments> arguments;
  const auto operation = std::make_shared<AsioOperation>();
  AsioHandler<Arguments> handler = {{operation.get(), {operation}}, &arguments};

  if constexpr (kIsGiven<Executor>) {
    RoutedAsioHandler<Arguments> routed = {std::move(handler),
                                           std::make_shared<AsioRoute>(executor)};
    const auto post_start = [&] {
      const auto strand = routed.get_executor();
      boost::asio::post(strand, [operation, &start, routed = std::move(routed)]() mutable {
        operation->run_step([&] { start(std::move(routed)); });
      });
    };
    operation->launch(
        post_start, make_canceller(operation, routed.route, std::exchange(on_interrupt, nullptr)));
  } else {
    operation->run_step([&] {
      AsioHandler<Arguments> dropped_unless_taken = std::move(handler);
      start(std::move(dropped_unless_taken));
    });
  }

  if (absl::Status status = operation->wait(on_interrupt); !status.ok()) return status;
  return std::apply(
      [&](Values&... values) {
        return AsioResult<Values...>::make(*operation, std::move(values)...);
      },
      *arguments);
}

}  // namespace fiberio::detail

template <class Executor, class OnInterrupt, class Return, class... Values>
class boost::asio::async_result<fiberio::UseFiber<Executor, OnInterrupt>, Return(Values...)> {
 public:
  using return_type = typename fiberio::detail::AsioResult<std::decay_t<Values>...>::Type;

  template <class Initiation, class... Arguments>
  static return_type initiate(Initiation initiation, fiberio::UseFiber<Executor, OnInterrupt> token,
                              Arguments&&... arguments) {
    namespace detail = fiberio::detail;
    const auto executor = [&] {
      if constexpr (detail::kIsGiven<Executor>) {
        return token.executor;
      } else {
        return detail::executor_of(initiation, arguments...);
      }
    }();
    const auto interrupt = [&] {
      if constexpr (detail::kIsGiven<OnInterrupt>) static_cast<void>(token.interrupt());
    };
    const absl::FunctionRef<void()> reference = interrupt;
    return detail::await_asio<std::decay_t<Values>...>(
        executor, detail::kIsGiven<OnInterrupt> ? &reference : nullptr, [&](auto&& handler) {
          std::move(initiation)(std::forward<decltype(handler)>(handler),
                                std::forward<Arguments>(arguments)...);
        });
  }
};
