#pragma once

#include <type_traits>
#include <utility>

#include <absl/functional/any_invocable.h>

#include <fiberio/base/detail/emptiness.h>

namespace fiberio {

// A callable that fiberio keeps for later. It is an absl::AnyInvocable, except that one made from
// an empty std::function is empty too, so that it can be refused before it is due.
template <class Signature>
class Callback : public absl::AnyInvocable<Signature> {
  using Base = absl::AnyInvocable<Signature>;

 public:
  Callback() = default;
  template <class F>
    requires(!std::is_same_v<std::decay_t<F>, Callback> && std::is_constructible_v<Base, F>)
  // NOLINTNEXTLINE(google-explicit-constructor,bugprone-forwarding-reference-overload)
  Callback(F&& function)
      : Base(detail::is_empty_callable(function) ? Base() : Base(std::forward<F>(function))) {}
};

}  // namespace fiberio
