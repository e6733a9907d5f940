// Asio as a peer program, with callbacks on one thread and its locks turned off.

#include <array>
#include <cstddef>
#include <deque>
#include <iostream>
#include <span>
#include <string_view>
#include <utility>

#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/write.hpp>

#include "peers/job.h"
#include "program/fresh_process.h"
#include "support/require.h"
#include "workloads/timer_driver.h"

namespace fiberio::bench {
namespace {

namespace asio = boost::asio;
using asio::ip::tcp;
using Error = boost::system::error_code;

// Naming the executor saves the virtual calls of the default one.
using Executor = asio::io_context::executor_type;
using Socket = asio::basic_stream_socket<tcp, Executor>;
using Timer = asio::basic_waitable_timer<Clock, asio::wait_traits<Clock>, Executor>;

class Connection {
 public:
  explicit Connection(Socket socket) : socket_(std::move(socket)) {
    socket_.set_option(tcp::no_delay(true));
  }

  void read() {
    socket_.async_read_some(asio::buffer(buffer_), [this](Error error, std::size_t size) {
      if (!error) write(size);
    });
  }

 private:
  void write(std::size_t size) {
    asio::async_write(socket_, asio::buffer(buffer_, size), [this](Error error, std::size_t) {
      if (!error) read();
    });
  }

  Socket socket_;
  std::array<char, 1024> buffer_ = {};
};

void serve_echo(int count) {
  asio::io_context context(BOOST_ASIO_CONCURRENCY_HINT_UNSAFE);
  tcp::acceptor acceptor(context, {asio::ip::address_v4::loopback(), 0});
  announce_port(acceptor.local_endpoint().port());
  std::deque<Connection> connections;
  for (int i = 0; i < count; ++i) connections.emplace_back(acceptor.accept(context)).read();
  context.run();
}

// One timer serves every arming. A cancelled wait still has its handler called, in batches here.
class AsioTimers {
 public:
  void add_pending(Delay delay) { start(pending_.emplace_back(context_), delay); }

  void arm_and_cancel(Delay delay) {
    constexpr int kBatchSize = 64;
    start(reused_, delay);
    reused_.cancel();
    if (++cancelled_ % kBatchSize == 0) context_.poll();
  }

 private:
  static void start(Timer& timer, Delay delay) {
    timer.expires_after(delay);
    timer.async_wait([](Error error) { require(error.failed(), "a timer fired during the run"); });
  }

  asio::io_context context_{BOOST_ASIO_CONCURRENCY_HINT_UNSAFE};
  std::deque<Timer> pending_;
  Timer reused_{context_};
  int cancelled_ = 0;
};

void perform(const Job& job) {
  if (job.work == "echo") {
    serve_echo(job.size);
  } else if (job.work == "timer") {
    print_figures({{kTime, TimerLoad<AsioTimers>(job.operations).time_armings(job.size)}});
  } else {
    fail("Asio has no work named " + job.work);
  }
}

}  // namespace
}  // namespace fiberio::bench

int main(int argc, char** argv) {
  if (argc == 2 && std::string_view(argv[1]) == "list") {
    std::cout << "asio 1 echo timer\n";
  } else {
    fiberio::bench::perform(fiberio::bench::Job::from(std::span(argv, argc).subspan(1)));
  }
}
