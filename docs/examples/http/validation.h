#pragma once

// The rules of RFC 9112 that Boost.Beast leaves to the server. They matter most behind a proxy: if
// the two disagree on where a request ends or whom it is for, a client can smuggle a request past
// the proxy. So whatever could be read in two ways is refused.

#include <arpa/inet.h>

#include <algorithm>
#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include <absl/strings/ascii.h>
#include <boost/beast/http/message.hpp>
#include <boost/beast/http/rfc7230.hpp>
#include <boost/beast/http/status.hpp>

namespace example {

namespace http = boost::beast::http;

// Beast has a string_view of its own, and some versions do not convert it.
inline std::string_view view(boost::beast::string_view text) { return {text.data(), text.size()}; }

inline bool equals_ignoring_case(std::string_view first, std::string_view second) {
  return std::ranges::equal(first, second, {}, absl::ascii_tolower, absl::ascii_tolower);
}

inline bool is_alphanumeric_or(std::string_view punctuation, std::string_view text) {
  return std::ranges::all_of(
      text, [&](char c) { return absl::ascii_isalnum(c) || punctuation.find(c) != text.npos; });
}

// Whether a line outside the body's data is one line to every reader. To some, a lone CR or LF ends
// it, and leading whitespace joins it to the line before.
inline bool is_plain_line(std::string_view line) {
  if (!line.ends_with("\r\n") || absl::ascii_isblank(line.front())) return false;
  line.remove_suffix(2);
  return std::ranges::none_of(line, [](char c) { return absl::ascii_iscntrl(c) && c != '\t'; });
}

// Whether a request line ends in a well-formed version, be it one that this server speaks or not.
inline bool has_version(std::string_view line) {
  const std::string_view word = line.substr(line.rfind(' ') + 1);
  return word.size() == 10 && word.starts_with("HTTP/") && absl::ascii_isdigit(word[5]) &&
         word[6] == '.' && absl::ascii_isdigit(word[7]);
}

// Whether this is a name, an IPv4 address or a bracketed IPv6 address. It may be empty.
inline bool is_host(std::string_view host) {
  if (host.starts_with('[') && host.ends_with(']')) {
    in6_addr address;
    return inet_pton(AF_INET6, std::string(host.substr(1, host.size() - 2)).c_str(), &address) == 1;
  }
  for (std::size_t at = host.find('%'); at != host.npos; at = host.find('%', at + 1)) {
    if (std::ranges::count_if(host.substr(at + 1, 2), absl::ascii_isxdigit) != 2) return false;
  }
  return is_alphanumeric_or("-._~%!$&'()*+,;=", host);
}

inline bool is_host_with_optional_port(std::string_view text) {
  const std::size_t colon = text.rfind(':');
  if (colon == text.npos || text.ends_with(']')) return is_host(text);
  return is_host(text.substr(0, colon)) &&
         std::ranges::all_of(text.substr(colon + 1), absl::ascii_isdigit);
}

// Whether this is a field that may follow the last chunk. The fields that frame or route a request
// may not, since a proxy might merge them into the header.
inline bool is_trailer_field(std::string_view line) {
  const std::size_t colon = line.find(':');
  const std::string_view name = line.substr(0, colon);
  return colon != line.npos && !name.empty() && is_alphanumeric_or("!#$%&'*+-.^_`|~", name) &&
         !equals_ignoring_case(name, "Content-Length") &&
         !equals_ignoring_case(name, "Transfer-Encoding") && !equals_ignoring_case(name, "Host");
}

// Each check returns ok, or the status to refuse the request with.

// Section 3.2: a request has one valid Host, which only HTTP/1.0 may leave out.
inline http::status check_host(const http::request_header<>& header) {
  const std::size_t count = header.count(http::field::host);
  const bool valid = count == 1 ? is_host_with_optional_port(view(header[http::field::host]))
                                : count == 0 && header.version() == 10;
  return valid ? http::status::ok : http::status::bad_request;
}

// Section 3.2: the target is a path, a URL with the connection's `scheme`, or the * of OPTIONS.
// Paths are not held to the URI grammar, because browsers leave characters such as | unescaped.
inline http::status check_target(const http::request_header<>& header, std::string_view scheme) {
  // To CONNECT, a 200 would mean that the connection has become a tunnel.
  if (header.method() == http::verb::connect) return http::status::not_implemented;
  const std::string_view target = view(header.target());
  if (target.find('#') != target.npos) return http::status::bad_request;
  if (target.starts_with('/')) return http::status::ok;
  if (target == "*" && header.method() == http::verb::options) return http::status::ok;

  const std::size_t separator = target.find("://");
  if (separator == target.npos) return http::status::bad_request;
  const std::string_view rest = target.substr(separator + 3);
  const std::string_view host = rest.substr(0, rest.find_first_of("/?"));
  if (host.empty() || host.starts_with(':') || !is_host_with_optional_port(host)) {
    return http::status::bad_request;
  }
  const bool ours = equals_ignoring_case(target.substr(0, separator), scheme);
  return ours ? http::status::ok : http::status::misdirected_request;
}

// Sections 6.1 and 6.3: with a Transfer-Encoding, the body's end is certain only in HTTP/1.1, with
// no Content-Length, and with "chunked" once and last. This server decodes nothing else.
inline http::status check_transfer_encoding(const http::request_header<>& header) {
  const auto [first, last] = header.equal_range(http::field::transfer_encoding);
  if (first == last) return http::status::ok;
  if (header.version() == 10 || header.count(http::field::content_length) > 0) {
    return http::status::bad_request;
  }
  std::vector<std::string_view> codings;
  for (auto field = first; field != last; ++field) {
    const http::opt_token_list list(field->value());
    if (!http::validate_list(list)) return http::status::bad_request;
    for (const auto coding : list) codings.push_back(view(coding));
  }
  const auto chunked = std::ranges::find_if(
      codings, [](std::string_view coding) { return equals_ignoring_case(coding, "chunked"); });
  if (codings.end() - chunked != 1) return http::status::bad_request;
  return codings.size() == 1 ? http::status::ok : http::status::not_implemented;
}

inline http::status check_header(const http::request_header<>& header, std::string_view scheme) {
  for (const http::status status :
       {check_host(header), check_transfer_encoding(header), check_target(header, scheme)}) {
    if (status != http::status::ok) return status;
  }
  return http::status::ok;
}

}  // namespace example
