#pragma once

#include <absl/functional/function_ref.h>

#include <fiberio/io/descriptor_stream.h>
#include <fiberio/reactor/detail/io_result.h>

namespace fiberio::detail {

// As write of `size` bytes to a socket, but attempt() sends them, by splice or sendfile. It is
// called under a use, each time that there may be room, and must not wait. It may send nothing.
absl::StatusOr<std::size_t> write_by(DescriptorStream& socket, std::size_t size,
                                     absl::FunctionRef<IoResult()> attempt);

}  // namespace fiberio::detail
