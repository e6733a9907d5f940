#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/status.h>

namespace fiberio {
class Scope;
}

namespace fiberio::detail {

using ErrorHandler = absl::FunctionRef<void(absl::Status)>;
absl::Status run_scope(absl::FunctionRef<absl::Status(Scope&)> body, const ErrorHandler* on_error);

}  // namespace fiberio::detail
