#pragma once

#include <absl/functional/function_ref.h>

#include <fiberio/reactor/detail/io_result.h>

namespace fiberio::detail {

// Makes a call that may block, again after EINTR: for a fiber on an offload thread, and for a plain
// thread where it is. The call is not made if the caller is interrupted while it still waits for a
// thread.
IoResult off_the_worker(absl::FunctionRef<IoResult()> call);

}  // namespace fiberio::detail
