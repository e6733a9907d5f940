#pragma once

#include <stdexcept>
#include <string>
#include <type_traits>

namespace fiberio::detail {

// Such as std::function. A lambda may compare with null too, but its bool is not explicit.
template <class F>
concept NullableWrapper =
    std::is_constructible_v<bool, const F&> && !std::is_convertible_v<const F&, bool> &&
    requires(const F& function) { function == nullptr; };

template <class F>
constexpr bool is_empty_callable([[maybe_unused]] const F& function) {
  if constexpr (std::is_pointer_v<F> || std::is_member_pointer_v<F> || NullableWrapper<F>) {
    return function == nullptr;
  } else {
    return false;
  }
}

[[noreturn, gnu::cold, gnu::noinline]] inline void throw_empty(const char* what) {
  throw std::invalid_argument(std::string(what) + " is empty");
}

// Passes the callable on, unless it is empty.
template <class F>
F&& unless_empty(F&& function, const char* what) {
  if (is_empty_callable(function)) throw_empty(what);
  return static_cast<F&&>(function);
}

}  // namespace fiberio::detail
