#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include <fiberio/net/address.h>

namespace fiberio::detail {

// "HOST:PORT" as typed, taken apart.
struct Endpoint {
  static absl::StatusOr<Endpoint> parse(std::string_view text);

  std::optional<Address> numeric;
  std::string name;  // It is set if the host is not numeric.
  std::uint16_t port = 0;
};

absl::Status bad_address(std::string_view text, std::string_view cause);

}  // namespace fiberio::detail
