#pragma once

// From the arguments of a completion handler to what use_fiber returns.

#include <cstddef>
#include <exception>
#include <tuple>
#include <type_traits>
#include <utility>

#include <absl/status/statusor.h>
#include <boost/system/error_code.hpp>

#include <fiberio/asio/detail/operation.h>

namespace fiberio::detail {

template <class T>
concept AsioFailure =
    std::is_same_v<T, boost::system::error_code> || std::is_same_v<T, std::exception_ptr>;

template <class... Values>
struct AsioResult {
  using Type = absl::StatusOr<std::tuple<Values...>>;
  static Type make(const AsioOperation& /*operation*/, Values&&... values) {
    Type result;
    result.emplace(std::move(values)...);
    return result;
  }
};

template <>
struct AsioResult<> {
  using Type = absl::Status;
  static Type make(const AsioOperation& /*operation*/) { return absl::OkStatus(); }
};

template <class Value>
  requires(!AsioFailure<Value>)
struct AsioResult<Value> {
  using Type = absl::StatusOr<Value>;
  static Type make(const AsioOperation& /*operation*/, Value&& value) {
    Type result;
    result.emplace(std::move(value));
    return result;
  }
};

template <AsioFailure Failure, class... Values>
struct AsioResult<Failure, Values...> {
  using Type = typename AsioResult<Values...>::Type;
  static Type make(const AsioOperation& operation, Failure&& failure, Values&&... values) {
    std::size_t transferred = 0;
    if constexpr (std::is_same_v<void(Values...), void(std::size_t)>) transferred = (values + ...);
    if (absl::Status status = operation.status_for(failure, transferred); !status.ok())
      return status;
    return AsioResult<Values...>::make(operation, std::move(values)...);
  }
};

}  // namespace fiberio::detail
