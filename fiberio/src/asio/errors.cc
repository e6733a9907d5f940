#include "asio/errors.h"

#include <string>

#include <absl/strings/cord.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <boost/asio/error.hpp>

#include <fiberio/runtime/errors.h>
#include <fiberio/runtime/this_fiber.h>

#include "base/status.h"

namespace fiberio {
namespace {

using boost::system::error_code;
using detail::Outcome;

constexpr absl::string_view kTransferredPayload = "fiberio/transferred";

// For a failure that has no errno, such as a TLS stream that was cut short. The value is the
// absl::StatusCode.
class StatusCategory final : public boost::system::error_category {
 public:
  const char* name() const noexcept override { return "fiberio"; }
  std::string message(int value) const override {
    return "the stream failed with " +
           absl::StatusCodeToString(static_cast<absl::StatusCode>(value));
  }
};

const StatusCategory status_category;

absl::Status describe_error(const error_code& error, bool is_part_way, const std::string& what) {
  if (error.category() == boost::system::system_category() ||
      error.category() == boost::system::generic_category()) {
    return detail::errno_status(error.value(), what);
  }
  auto code = absl::StatusCode::kUnknown;
  if (error.category() == status_category) {
    code = static_cast<absl::StatusCode>(error.value());
  } else if (error == boost::asio::error::eof) {  // As Stream::read_exact reports it.
    code = is_part_way ? absl::StatusCode::kDataLoss : absl::StatusCode::kOutOfRange;
  }
  return {code, absl::StrCat(what, ": ", error.message(), " (", error.category().name(), ")")};
}

}  // namespace

absl::Status from_asio(const error_code& error) {
  if (!error) return absl::OkStatus();
  const absl::Status interruption = this_fiber::check();
  const bool explains_it = detail::to_asio(interruption) == error;
  return explains_it ? detail::reworded(interruption, "an Asio operation")
                     : detail::operation_status(error, 0, absl::OkStatus());
}

std::size_t bytes_transferred(const absl::Status& status) {
  const auto payload = status.GetPayload(kTransferredPayload);
  std::size_t size = 0;
  return payload && absl::SimpleAtoi(std::string(*payload), &size) ? size : 0;
}

namespace detail {

error_code to_asio(const absl::Status& status) {
  if (status.ok()) return {};
  if (const Outcome outcome = interruption_in(status); outcome != Outcome::ok) {
    return outcome == Outcome::cancelled ? boost::asio::error::operation_aborted
                                         : boost::asio::error::timed_out;
  }
  if (const int error = errno_of(status)) return {error, boost::system::system_category()};
  return {static_cast<int>(status.code()), status_category};
}

absl::Status operation_status(const error_code& error, std::size_t transferred,
                              const absl::Status& interruption) {
  if (!error) return absl::OkStatus();
  std::string what = "an Asio operation";
  if (transferred > 0) absl::StrAppend(&what, ", after ", transferred, " bytes");
  // An on_interrupt that closes the socket between two steps of an operation gives the second.
  const bool was_cut_short =
      error == boost::asio::error::operation_aborted || error == boost::asio::error::bad_descriptor;
  absl::Status status = was_cut_short && !interruption.ok()
                            ? reworded(interruption, what)
                            : describe_error(error, transferred > 0, what);
  if (transferred > 0) {
    status.SetPayload(kTransferredPayload, absl::Cord(absl::AlphaNum(transferred).Piece()));
  }
  return status;
}

}  // namespace detail
}  // namespace fiberio
