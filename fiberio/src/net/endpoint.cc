#include "net/endpoint.h"

#include <arpa/inet.h>
#include <net/if.h>

#include <algorithm>

#include <absl/strings/ascii.h>
#include <absl/strings/escaping.h>
#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>

namespace fiberio {
namespace detail {
namespace {

constexpr std::size_t kLongestText = 512;
constexpr std::size_t kLongestName = 254;  // With a final dot.

bool is_number(absl::string_view text) {
  return !text.empty() && std::ranges::all_of(text, absl::ascii_isdigit);
}

bool is_hex_number(absl::string_view text) {
  return absl::StartsWithIgnoreCase(text, "0x") &&
         std::ranges::all_of(text.substr(2), absl::ascii_isxdigit);
}

// getaddrinfo would read "10.1" or "0x7f.1" as an address in some ancient notation.
bool is_host_name(absl::string_view host) {
  const auto is_allowed = [](char c) {
    return absl::ascii_isalnum(c) || c == '-' || c == '_' || c == '.';
  };
  const absl::string_view labels = absl::StripSuffix(host, ".");
  const absl::string_view last = labels.substr(labels.rfind('.') + 1);
  return host.size() <= kLongestName && std::ranges::all_of(host, is_allowed) && !last.empty() &&
         !is_number(last) && !is_hex_number(last);
}

std::optional<Address> ipv4(absl::string_view host, std::uint16_t port) {
  sockaddr_in v4 = {};
  v4.sin_family = AF_INET;
  v4.sin_port = htons(port);
  if (!host.empty() && inet_pton(AF_INET, std::string(host).c_str(), &v4.sin_addr) != 1) return {};
  return Address(reinterpret_cast<const sockaddr*>(&v4), sizeof v4);
}

std::optional<Address> ipv6(absl::string_view host, std::uint16_t port) {
  const std::pair<std::string, std::string> parts = absl::StrSplit(host, absl::MaxSplits('%', 1));
  const auto& [digits, zone] = parts;
  sockaddr_in6 v6 = {};
  v6.sin6_family = AF_INET6;
  v6.sin6_port = htons(port);
  if (inet_pton(AF_INET6, digits.c_str(), &v6.sin6_addr) != 1) return {};
  if (digits.size() < host.size()) {
    if (!is_number(zone) || !absl::SimpleAtoi(zone, &v6.sin6_scope_id)) {
      v6.sin6_scope_id = if_nametoindex(zone.c_str());
    }
    if (v6.sin6_scope_id == 0) return {};
  }
  return Address(reinterpret_cast<const sockaddr*>(&v6), sizeof v6);
}

}  // namespace

absl::Status bad_address(std::string_view text, std::string_view cause) {
  constexpr std::size_t kLongestQuote = 80;
  return absl::InvalidArgumentError("address \"" +
                                    absl::CEscape(std::string(text.substr(0, kLongestQuote))) +
                                    "\": " + std::string(cause));
}

absl::StatusOr<Endpoint> Endpoint::parse(std::string_view text) {
  const auto bad = [&](std::string_view cause) { return bad_address(text, cause); };
  const absl::string_view whole(text.data(), text.size());
  if (whole.size() > kLongestText) return bad("it is too long");
  if (absl::StrContains(whole, '\0')) return bad("it has a NUL byte");
  if (absl::StrContains(whole, "://")) return bad("it is a URL; write HOST:PORT");

  const std::size_t colon = whole.rfind(':');
  const absl::string_view digits =
      colon == absl::string_view::npos ? "" : absl::StripAsciiWhitespace(whole.substr(colon + 1));
  if (digits.empty() || absl::StrContains(digits, ']')) {
    return bad("the port is missing; write HOST:PORT");
  }
  std::uint32_t number = 0;
  if (!is_number(digits) || !absl::SimpleAtoi(digits, &number) || number > UINT16_MAX) {
    return bad("the port must be a number from 0 to 65535");
  }

  Endpoint endpoint;
  endpoint.port = static_cast<std::uint16_t>(number);
  const absl::string_view host = absl::StripAsciiWhitespace(whole.substr(0, colon));
  if (host.size() >= 2 && host.front() == '[' && host.back() == ']') {
    endpoint.numeric =
        ipv6(absl::StripAsciiWhitespace(host.substr(1, host.size() - 2)), endpoint.port);
  } else if (absl::StrContains(host, ':')) {
    return bad("an IPv6 host needs brackets, as in [::1]:80");
  } else if (is_host_name(host)) {
    endpoint.name = std::string(host);
    return endpoint;
  } else {
    endpoint.numeric = ipv4(host, endpoint.port);
  }
  if (!endpoint.numeric)
    return bad("the host is neither a name nor a numeric IPv4 or IPv6 address");
  return endpoint;
}

}  // namespace detail

absl::StatusOr<Address> Address::parse(std::string_view host_and_port) {
  const absl::StatusOr<detail::Endpoint> endpoint = detail::Endpoint::parse(host_and_port);
  if (!endpoint.ok()) return endpoint.status();
  if (const auto& numeric = endpoint->numeric) return *numeric;
  return detail::bad_address(host_and_port, "the host is not a numeric IPv4 or IPv6 address");
}

}  // namespace fiberio
