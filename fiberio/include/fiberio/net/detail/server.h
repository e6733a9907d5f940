#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>

#include <fiberio/runtime/callback.h>

namespace fiberio {
struct ServeOptions;
struct ServeResult;
}  // namespace fiberio

namespace fiberio::detail {

struct Accepted {
  int fd;
  Callback<absl::Status()> handle;
};

absl::StatusOr<ServeResult> run_server(absl::FunctionRef<int()> listener_fd,
                                       absl::FunctionRef<absl::StatusOr<Accepted>()> accept,
                                       absl::FunctionRef<void()> close, ServeOptions options);

}  // namespace fiberio::detail
