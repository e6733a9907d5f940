#include <string>
#include <system_error>

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>

#include <fiberio/reactor/detail/reactor.h>
#include <fiberio/runtime/backend.h>

#include "base/status.h"

namespace fiberio {

absl::Status check_backend(Backend backend) {
  try {
    detail::ReactorGroup group;
    detail::Reactor reactor(group, nullptr, false);
    if (backend == Backend::io_uring) reactor.add_ring(false);
  } catch (const std::system_error& error) {
    return detail::to_status(error);
  }
  return absl::OkStatus();
}

absl::StatusOr<Backend> parse_backend(std::string_view name) {
  const std::string typed(name);
  const std::string clean = absl::StrReplaceAll(
      absl::AsciiStrToLower(absl::StripAsciiWhitespace(typed)), {{"-", "_"}, {" ", "_"}});
  if (clean == "epoll") return Backend::epoll;
  if (clean == "io_uring") return Backend::io_uring;
  return absl::InvalidArgumentError(
      absl::StrCat("unknown back end '", typed, "'; the back ends are epoll and io_uring"));
}

}  // namespace fiberio
