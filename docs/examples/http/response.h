#pragma once

#include <boost/beast/http/message.hpp>
#include <boost/beast/http/string_body.hpp>

namespace example {

namespace http = boost::beast::http;

// A greeting, or a refusal. That has no body, because a request that could not be parsed may have
// been a HEAD.
inline http::response<http::string_body> make_response(http::status status,
                                                       const http::request_header<>& request,
                                                       bool keep_alive) {
  http::response<http::string_body> response(status, /*version=*/11);
  if (status == http::status::ok) response.body() = "Hello, world!\n";
  response.set(http::field::content_type, "text/plain");
  response.content_length(response.body().size());
  response.set(http::field::connection, keep_alive ? "keep-alive" : "close");
  if (request.method() == http::verb::head) response.body().clear();
  return response;
}

}  // namespace example
