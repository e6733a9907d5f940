#pragma once

#include <cstddef>

#include <absl/status/status.h>
#include <boost/system/error_code.hpp>

namespace fiberio {

// The status for an error from Asio or Beast; OK if there is none.
//
// timed_out and operation_aborted give the caller's interruption, if it has that one. Any other
// system error keeps its errno (see errno_of), eof is kOutOfRange, and what AsioStream reported in
// the category "fiberio" has its former code. The rest are kUnknown, with the error's message.
absl::Status from_asio(const boost::system::error_code& error);

// How many bytes an operation had moved when use_fiber returned this error. 0 for other statuses.
std::size_t bytes_transferred(const absl::Status& status);

}  // namespace fiberio
