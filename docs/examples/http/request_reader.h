#pragma once

#include <charconv>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>

#include <absl/status/statusor.h>
#include <boost/beast/http/chunk_encode.hpp>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/string_body.hpp>

#include <fiberio/io/buffered_reader.h>
#include <fiberio/io/stream.h>

#include "validation.h"

namespace example {

// Reads the requests of one connection. Boost.Beast parses each header. The lines and chunks are
// read here, because Beast accepts some that could be read in two ways, and some of its versions
// put no limit on their size and merge the trailer into the header.
class RequestReader {
 public:
  // The limit for a header, for a trailer, and for the line that starts a chunk.
  static constexpr std::size_t kMaxHeaderBytes = 8 * 1024;
  static constexpr std::uint64_t kMaxBodyBytes = 1024 * 1024;

  // `scheme` is "http" or "https". It and the stream must outlive the reader.
  RequestReader(fiberio::Stream& stream, std::string_view scheme)
      : stream_(stream), reader_(stream, kMaxHeaderBytes), scheme_(scheme) {}

  // Waits for a whole request. Returns ok, the status to refuse it with, or nothing if the client
  // has gone or time is up. After anything but ok, nobody knows where the next request starts, so
  // the connection must be closed.
  std::optional<http::status> next() {
    parser_.emplace();
    refusal_.reset();
    return read_header() && read_body() ? http::status::ok : refusal_;
  }

  // These describe the request for which next() has just returned ok.
  const http::request<http::string_body>& request() const { return parser_->get(); }
  bool keep_alive() const { return parser_->keep_alive(); }

 private:
  static constexpr std::string_view kCrlf = "\r\n";

  // The functions below return whether to go on reading.

  bool refuse(http::status status) {
    refusal_ = status;
    return false;
  }

  bool read_header() {
    std::string line;
    if (!read_line(line, http::status::uri_too_long)) return false;
    // Some old clients send an empty line after a body.
    if (line == kCrlf && !read_line(line, http::status::uri_too_long)) return false;
    if (!has_version(line)) return refuse(http::status::bad_request);
    const bool known_version = line.ends_with("/1.1\r\n") || line.ends_with("/1.0\r\n");
    if (!known_version) return refuse(http::status::http_version_not_supported);

    std::string header = line;
    do {
      if (!read_field_line(line, header.size())) return false;
      header += line;
    } while (line != kCrlf);

    parser_->header_limit(kMaxHeaderBytes);
    parser_->body_limit(kMaxBodyBytes);
    boost::beast::error_code error;
    parser_->put(boost::asio::buffer(header), error);
    if (error == http::error::body_limit) return refuse(http::status::payload_too_large);
    if (error) return refuse(http::status::bad_request);
    const http::status status = check_header(request(), scheme_);
    return status == http::status::ok || refuse(status);
  }

  bool read_body() {
    const bool chunked = request().count(http::field::transfer_encoding) > 0;
    const std::uint64_t length = parser_->content_length().value_or(0);
    if (!chunked && length == 0) return true;
    // An HTTP/1.0 client would take the interim response for the final one.
    const bool client_waits =
        request().version() == 11 &&
        equals_ignoring_case(view(request()[http::field::expect]), "100-continue");
    if (client_waits && !stream_.write_all("HTTP/1.1 100 Continue\r\n\r\n").ok()) return false;
    return chunked ? read_chunks() && skip_trailer() : read_data(length);
  }

  // A chunk is a line with its size in hex and any extensions, then the data, then an empty line.
  bool read_chunks() {
    for (std::string line;;) {
      if (!read_line(line, http::status::payload_too_large)) return false;
      const char* const end = line.data() + line.size() - kCrlf.size();
      std::uint64_t size = 0;
      const auto [rest, bad_size] = std::from_chars(line.data(), end, size, 16);
      boost::beast::error_code bad_extension;
      http::chunk_extensions().parse({rest, static_cast<std::size_t>(end - rest)}, bad_extension);
      if (bad_size != std::errc() || bad_extension) return refuse(http::status::bad_request);

      if (size == 0) return true;
      if (!read_data(size) || !read_line(line, http::status::bad_request)) return false;
      if (line != kCrlf) return refuse(http::status::bad_request);
    }
  }

  bool skip_trailer() {
    std::string line;
    for (std::size_t size = 0; read_field_line(line, size); size += line.size()) {
      if (line == kCrlf) return true;
      if (!is_trailer_field(line)) return refuse(http::status::bad_request);
    }
    return false;
  }

  // Appends `size` bytes to the body.
  bool read_data(std::uint64_t size) {
    std::string& body = parser_->get().body();
    if (size > kMaxBodyBytes - body.size()) return refuse(http::status::payload_too_large);
    const absl::StatusOr<std::string> data = reader_.read_exact(size);
    if (data.ok()) body += *data;
    return data.ok();
  }

  // Reads the next line of a header or trailer that has `size_so_far` bytes.
  bool read_field_line(std::string& line, std::size_t size_so_far) {
    constexpr http::status kTooLarge = http::status::request_header_fields_too_large;
    if (!read_line(line, kTooLarge)) return false;
    return size_so_far + line.size() <= kMaxHeaderBytes || refuse(kTooLarge);
  }

  // Reads a line, with its CRLF. It stops at any LF, so that a lone one is refused at once.
  bool read_line(std::string& line, http::status if_too_long) {
    const absl::StatusOr<std::string> text = reader_.read_until("\n");
    if (absl::IsResourceExhausted(text.status())) return refuse(if_too_long);
    if (!text.ok()) return false;
    line.assign(*text).push_back('\n');
    return is_plain_line(line) || refuse(http::status::bad_request);
  }

  fiberio::Stream& stream_;
  fiberio::BufferedReader reader_;
  std::string_view scheme_;
  std::optional<http::request_parser<http::string_body>> parser_;  // One serves only one request.
  std::optional<http::status> refusal_;
};

}  // namespace example
