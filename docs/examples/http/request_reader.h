#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/core/read_size.hpp>
#include <boost/beast/http/read.hpp>
#include <boost/beast/http/string_body.hpp>
#include <boost/beast/websocket/rfc6455.hpp>

#include <fiberio/asio/asio_stream.h>

#include "validation.h"

namespace example {

// Reads the requests of one connection. A server that trusts its clients needs only http::read.
// This one calls http::read_some, and looks at the text of each step. Beast alone accepts some
// requests that could be read in two ways, goes on waiting after some that can never be valid, and
// puts no limit on a trailer or on the line that starts a chunk.
class RequestReader {
 public:
  // The limit for a header, for a trailer, and for the line that starts a chunk.
  static constexpr std::size_t kMaxHeaderBytes = 8 * 1024;
  static constexpr std::uint64_t kMaxBodyBytes = 1024 * 1024;

  // `scheme` is "http" or "https". It and the stream must outlive the reader.
  RequestReader(fiberio::Stream& stream, std::string_view scheme)
      : stream_(stream), scheme_(scheme) {}

  // Waits for a whole request. Returns ok, the status to refuse it with, or nothing if the client
  // has gone or time is up. After anything but ok, nobody knows where the next request starts, so
  // the connection must be closed.
  std::optional<http::status> next() {
    parser_.emplace();
    parser_->header_limit(kMaxHeaderBytes);
    parser_->body_limit(kMaxBodyBytes);
    refusal_.reset();
    return read_header() && read_body() ? http::status::ok : refusal_;
  }

  // These describe the request for which next() has just returned ok.
  const http::request<http::string_body>& request() const { return parser_->get(); }
  bool keep_alive() const { return keep_alive_; }
  bool is_upgrade() const { return is_upgrade_; }
  std::string_view read_ahead() const { return buffer_.text(); }

 private:
  static constexpr std::string_view kContinue = "HTTP/1.1 100 Continue\r\n\r\n";
  static constexpr http::status kFieldsTooLarge = http::status::request_header_fields_too_large;

  // Keeps a copy of what the parser takes.
  struct Buffer : boost::beast::flat_buffer {
    Buffer() : basic_flat_buffer(2 * kMaxHeaderBytes) {}
    std::string_view text() const { return {static_cast<const char*>(data().data()), size()}; }
    void consume(std::size_t count) {
      taken += text().substr(0, count);
      basic_flat_buffer::consume(count);
    }
    std::string taken;
  };

  // The functions below return whether to go on reading.

  bool check(http::status status) {
    if (status != http::status::ok) refusal_ = status;
    return !refusal_;
  }

  bool read_header() {
    if (!await("\n", http::status::uri_too_long)) return false;
    // Some old clients send an empty line after a body.
    if (buffer_.text().starts_with("\r\n")) buffer_.consume(2);
    if (!check(check_version(buffer_.text()))) return false;
    if (!await("\n\r\n", kFieldsTooLarge) || !step()) return false;
    // Beast adds a trailer's fields to the header, so these are settled now.
    keep_alive_ = parser_->keep_alive();
    is_upgrade_ = parser_->is_done() && boost::beast::websocket::is_upgrade(request());
    return check(check_header(request(), scheme_));
  }

  bool read_body() {
    if (parser_->is_done()) return true;
    buffer_.reserve(buffer_.max_size());
    if (expects_continue(request()) && !stream_.stream().write_all(kContinue).ok()) return false;
    for (std::uint64_t chunk_end = 0; !parser_->is_done();) {
      if (parser_->chunked() && request().body().size() == chunk_end) {
        std::uint64_t size = 0;
        if (!await("\n", http::status::payload_too_large)) return false;
        if (!check(check_chunk_line(buffer_.text(), size))) return false;
        if (size == 0 && !await("\n\r\n", kFieldsTooLarge)) return false;
        chunk_end = size == 0 ? UINT64_MAX : chunk_end + size;
      }
      if (!step()) return false;
    }
    return true;
  }

  // Reads until the buffer has `end`, beyond any CRLF that is left of what came before.
  bool await(std::string_view end, http::status if_too_long) {
    for (boost::beast::error_code error; !error;) {
      const std::size_t found = buffer_.text().find(end, 2);
      if (has_lone_line_feed(buffer_.text().substr(0, std::min(found, buffer_.size()) + 1))) {
        return check(http::status::bad_request);
      }
      if (found <= kMaxHeaderBytes) return true;
      if (buffer_.size() > kMaxHeaderBytes) return check(if_too_long);
      const auto room = buffer_.prepare(boost::beast::read_size(buffer_, kMaxHeaderBytes));
      buffer_.commit(stream_.read_some(room, error));
    }
    return false;
  }

  // Parses the header, some of the body, the line that starts a chunk, or the trailer.
  bool step() {
    const bool in_header = !parser_->is_header_done();
    const std::size_t body_size = request().body().size();
    boost::beast::error_code error;
    buffer_.taken.clear();
    http::read_some(stream_, buffer_, *parser_, error);
    if (error == http::error::body_limit) return check(http::status::payload_too_large);
    if (error == http::error::header_limit) return check(kFieldsTooLarge);
    if (error) return is_malformed(error) && check(http::status::bad_request);
    if (in_header && buffer_.taken.size() > kMaxHeaderBytes) return check(kFieldsTooLarge);
    return request().body().size() > body_size || check(check_lines(buffer_.taken, in_header));
  }

  fiberio::AsioStream stream_;
  std::string_view scheme_;
  Buffer buffer_;
  std::optional<http::request_parser<http::string_body>> parser_;  // One serves only one request.
  std::optional<http::status> refusal_;
  bool keep_alive_ = false;
  bool is_upgrade_ = false;
};

}  // namespace example
