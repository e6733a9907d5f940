#pragma once

#include <absl/functional/function_ref.h>

#include <fiberio/io/descriptor_stream.h>
#include <fiberio/reactor/detail/io_result.h>

namespace fiberio::detail {

// As write, on a socket, but attempt() supplies the bytes. It is called under a use, each time that
// there may be room, and must not wait.
absl::StatusOr<std::size_t> write_by(DescriptorStream& socket,
                                     absl::FunctionRef<IoResult()> attempt);

}  // namespace fiberio::detail
