#pragma once

#include <functional>
#include <optional>
#include <type_traits>
#include <utility>

#include <absl/functional/function_ref.h>

#include <fiberio/base/detail/emptiness.h>
#include <fiberio/runtime/fiber.h>

namespace fiberio::detail {

void run_offloaded(absl::FunctionRef<void()> call, const absl::FunctionRef<void()>* on_interrupt);

template <class F>
ResultOf<F> offload(F&& call, const absl::FunctionRef<void()>* on_interrupt) {
  static_assert(!std::is_reference_v<ResultOf<F>>, "offload cannot return a reference");
  std::decay_t<F> own(unless_empty(std::forward<F>(call), "an offloaded call"));  // As spawn would.
  if constexpr (std::is_void_v<ResultOf<F>>) {
    run_offloaded([&] { std::invoke(std::move(own)); }, on_interrupt);
  } else {
    std::optional<ResultOf<F>> result;
    run_offloaded([&] { result.emplace(std::invoke(std::move(own))); }, on_interrupt);
    return std::move(*result);
  }
}

}  // namespace fiberio::detail
