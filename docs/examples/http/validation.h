#pragma once

// The rules of RFC 9112 that Boost.Beast leaves to the server. They matter most behind a proxy: if
// the two disagree on where a request ends or whom it is for, a client can smuggle a request past
// the proxy. So whatever could be read in two ways is refused.

#include <arpa/inet.h>

#include <algorithm>
#include <charconv>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <boost/beast/http/chunk_encode.hpp>
#include <boost/beast/http/error.hpp>
#include <boost/beast/http/message.hpp>
#include <boost/beast/http/rfc7230.hpp>
#include <boost/beast/http/status.hpp>

namespace example {

namespace http = boost::beast::http;
using boost::beast::iequals;

// Beast has a string_view of its own, and some versions do not convert it.
inline std::string_view view(boost::beast::string_view text) { return {text.data(), text.size()}; }

inline bool starts_with_any_case(std::string_view text, std::string_view start) {
  return absl::StartsWithIgnoreCase({text.data(), text.size()}, {start.data(), start.size()});
}

// Whether the parser has failed, and not the connection.
inline bool is_malformed(boost::beast::error_code error) {
  const boost::beast::error_code cut_short = http::error::partial_message;
  return error.category() == cut_short.category() && error != cut_short;
}

// An HTTP/1.0 client would take the interim response for the final one.
inline bool expects_continue(const http::request_header<>& header) {
  return header.version() == 11 && iequals(header[http::field::expect], "100-continue");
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
  constexpr std::string_view kMarks = "-._~%!$&'()*+,;=";
  return std::ranges::all_of(
      host, [&](char c) { return absl::ascii_isalnum(c) || kMarks.find(c) != kMarks.npos; });
}

inline bool is_host_with_optional_port(std::string_view text) {
  const std::size_t colon = text.rfind(':');
  if (colon == text.npos || text.ends_with(']')) return is_host(text);
  return is_host(text.substr(0, colon)) &&
         std::ranges::all_of(text.substr(colon + 1), absl::ascii_isdigit);
}

inline bool has_lone_line_feed(std::string_view text) {
  for (auto at = text.find('\n'); at != text.npos; at = text.find('\n', at + 1)) {
    if (at == 0 || text[at - 1] != '\r') return true;
  }
  return false;
}

// Each check returns ok, or the status to refuse the request with.

// Section 2.3, for the request line at the start of the text.
inline http::status check_version(std::string_view text) {
  const std::string_view line = text.substr(0, text.find('\n'));
  const std::string_view word = line.substr(line.rfind(' ') + 1);
  if (word == "HTTP/1.1\r" || word == "HTTP/1.0\r") return http::status::ok;
  const bool well_formed = word.size() == 9 && word.starts_with("HTTP/") && word.ends_with('\r') &&
                           absl::ascii_isdigit(word[5]) && word[6] == '.' &&
                           absl::ascii_isdigit(word[7]);
  return well_formed ? http::status::http_version_not_supported : http::status::bad_request;
}

// Section 7.1, for the line at the start of the text, which may follow the previous chunk's CRLF.
inline http::status check_chunk_line(std::string_view text, std::uint64_t& size) {
  if (text.starts_with("\r\n")) text.remove_prefix(2);
  const std::string_view line = text.substr(0, text.find_first_of("\r\n"));
  const char* const end = line.data() + line.size();
  const auto [rest, bad_size] = std::from_chars(line.data(), line.data() + line.size(), size, 16);
  const auto is_control = [](char each) { return absl::ascii_iscntrl(each) && each != '\t'; };
  if (std::ranges::any_of(line, is_control)) return http::status::bad_request;
  boost::beast::error_code bad_extension;
  http::chunk_extensions().parse({rest, static_cast<std::size_t>(end - rest)}, bad_extension);
  return bad_size == std::errc() && !bad_extension ? http::status::ok : http::status::bad_request;
}

// Sections 2.2, 5.2 and 7.1.2, for lines outside the body's data. To some readers a lone CR or LF
// ends a line, and leading whitespace joins it to the line before. A trailer must not frame or
// route the request, since a proxy might merge it into the header.
inline http::status check_lines(std::string_view text, bool in_header) {
  for (std::size_t end = 0; !text.empty(); text.remove_prefix(end + 2)) {
    end = text.find('\r');
    if (end == text.npos || end + 1 != text.find('\n') || absl::ascii_isblank(text.front())) {
      return http::status::bad_request;
    }
    for (const std::string_view name : {"Content-Length:", "Transfer-Encoding:", "Host:"}) {
      if (!in_header && starts_with_any_case(text, name)) return http::status::bad_request;
    }
  }
  return http::status::ok;
}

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
  const bool ours = separator == scheme.size() && starts_with_any_case(target, scheme);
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
  std::vector<boost::beast::string_view> codings;
  for (auto field = first; field != last; ++field) {
    const http::opt_token_list list(field->value());
    if (!http::validate_list(list)) return http::status::bad_request;
    for (const auto coding : list) codings.push_back(coding);
  }
  const auto chunked =
      std::ranges::find_if(codings, [](auto coding) { return iequals(coding, "chunked"); });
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
