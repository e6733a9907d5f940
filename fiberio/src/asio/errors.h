#pragma once

#include <cstddef>

#include <fiberio/asio/errors.h>

namespace fiberio::detail {

// The reverse of from_asio, for a stream's status.
boost::system::error_code to_asio(const absl::Status& status);

// As from_asio, for an operation that had moved `transferred` bytes. `interruption` is the one that
// the operation was cancelled for, or OK.
absl::Status operation_status(const boost::system::error_code& error, std::size_t transferred,
                              const absl::Status& interruption);

}  // namespace fiberio::detail
