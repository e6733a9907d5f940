// The http example's greeting on Beast's asynchronous calls, with callbacks on one thread, a named
// executor type and Asio's locks turned off. It shares the example's response and its checks of the
// header's fields, and leaves out those of the raw lines.

#include <chrono>
#include <iostream>
#include <memory>
#include <optional>
#include <utility>

#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/read.hpp>
#include <boost/beast/http/write.hpp>

#include "http/response.h"
#include "http/validation.h"

namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using asio::ip::tcp;
using Clock = std::chrono::steady_clock;
using Error = boost::system::error_code;

using Executor = asio::io_context::executor_type;
using Acceptor = asio::basic_socket_acceptor<tcp, Executor>;
using Socket = asio::basic_stream_socket<tcp, Executor>;
using Timer = asio::basic_waitable_timer<Clock, asio::wait_traits<Clock>, Executor>;

constexpr std::chrono::minutes kIdleTimeout{1};

class Connection : public std::enable_shared_from_this<Connection> {
 public:
  explicit Connection(Socket socket) : socket_(std::move(socket)), timer_(socket_.get_executor()) {
    socket_.set_option(tcp::no_delay(true));
  }

  void read() {
    deadline_ = Clock::now() + kIdleTimeout;
    parser_.emplace();
    http::async_read(socket_, buffer_, *parser_,
                     [self = shared_from_this()](Error error, std::size_t) {
                       if (!error) self->write();
                     });
  }

  // A request only moves the deadline. beast::tcp_stream would arm a timer for each read and write.
  void watch_deadline() {
    timer_.expires_at(deadline_);
    timer_.async_wait([weak = weak_from_this()](Error error) {
      const std::shared_ptr<Connection> self = weak.lock();
      if (error || self == nullptr) return;
      Clock::now() < self->deadline_ ? self->watch_deadline() : self->socket_.close();
    });
  }

 private:
  void write() {
    const http::status status = example::check_header(parser_->get(), "http");
    const bool keep_alive = status == http::status::ok && parser_->keep_alive();
    response_ = example::make_response(status, parser_->get(), keep_alive);
    http::async_write(socket_, response_,
                      [self = shared_from_this(), keep_alive](Error error, std::size_t) {
                        if (!error && keep_alive) self->read();
                      });
  }

  Socket socket_;
  Timer timer_;
  Clock::time_point deadline_;
  boost::beast::flat_buffer buffer_;
  std::optional<http::request_parser<http::string_body>> parser_;
  http::response<http::string_body> response_;
};

void accept(Acceptor& acceptor) {
  acceptor.async_accept([&acceptor](Error error, Socket socket) {
    if (error) throw boost::system::system_error(error, "accept");
    const auto connection = std::make_shared<Connection>(std::move(socket));
    connection->read();
    connection->watch_deadline();
    accept(acceptor);
  });
}

}  // namespace

int main() {
  asio::io_context context(BOOST_ASIO_CONCURRENCY_HINT_UNSAFE);
  Acceptor acceptor(context, tcp::endpoint(asio::ip::address_v4::loopback(), 0));
  std::cout << "listening on " << acceptor.local_endpoint() << '\n' << std::flush;
  accept(acceptor);
  context.run();
}
