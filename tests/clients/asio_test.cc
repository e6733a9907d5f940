// Asio's synchronous calls work on the hooks. Its asynchronous ones need an io_context with a
// thread of its own, because io_context::run keeps a list of its callers in a thread_local.

#include <chrono>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>
#include <gtest/gtest.h>

#include <fiberio/asio/use_fiber.h>
#include <fiberio/fiberio.h>

#include "clients/one_worker.h"

namespace fiberio::test {
namespace {

using namespace std::chrono_literals;
namespace asio = boost::asio;
using asio::ip::tcp;
using AsioError = boost::system::error_code;

// The default executor is polymorphic, and slow to compile.
using AsioExecutor = asio::io_context::executor_type;
using AsioSocket = asio::basic_stream_socket<tcp, AsioExecutor>;
using AsioTimer =
    asio::basic_waitable_timer<std::chrono::steady_clock,
                               asio::wait_traits<std::chrono::steady_clock>, AsioExecutor>;

class Asio : public OneWorkerTest, public ::testing::WithParamInterface<std::string> {
 protected:
  static constexpr int kFibers = 50;

  void SetUp() override { use_backend(GetParam()); }

  // Connects, and sends the byte that answer_all will send back.
  AsioSocket send_request(char byte) {
    AsioSocket socket(context_);
    socket.connect(
        tcp::endpoint(asio::ip::address_v4::loopback(), listener_.local_address().port()));
    socket.write_some(asio::buffer(&byte, 1));
    return socket;
  }

  // Answers none until all have connected.
  void answer_all(std::size_t requests) {
    std::vector<TcpStream> clients;
    while (clients.size() < requests) clients.push_back(listener_.accept().value());
    for (TcpStream& client : clients) {
      EXPECT_EQ(client.write_all(BufferedReader(client).read_exact(1).value()), kOk);
    }
  }

  asio::io_context context_;

 private:
  TcpListener listener_ = TcpListener::bind("127.0.0.1:0").value();
};

INSTANTIATE_TEST_SUITE_P(, Asio, each_backend(), [](const auto& test) { return test.param; });

TEST_P(Asio, SynchronousReadsParkTheirFibers) {
  on_one_worker([&] {
    auto fibers = spawn_each(kFibers, [&](int i) {
      char reply = -1;
      send_request(static_cast<char>(i)).read_some(asio::buffer(&reply, 1));
      EXPECT_EQ(reply, i);
    });
    answer_all(kFibers);
    join_all(std::move(fibers));
  });
}

TEST_P(Asio, ASynchronousReadFailsAtATimeout) {
  on_one_worker([&] {
    AsioSocket socket = send_request('?');
    const Timeout timeout(5ms);
    char reply = 0;
    AsioError error;
    socket.read_some(asio::buffer(&reply, 1), error);
    EXPECT_EQ(error.value(), ETIMEDOUT);
  });
}

TEST_P(Asio, SynchronousTimersParkUntilTheyExpireOrAreCancelled) {
  on_one_worker([&] {
    auto sleepers = spawn_each(kFibers, [&](int) {
      AsioError error;
      AsioTimer(context_, 1h).wait(error);
      EXPECT_EQ(error.value(), ECANCELED);
    });
    AsioTimer timer(context_, 5ms);
    timer.wait();
    EXPECT_GE(std::chrono::steady_clock::now(), timer.expiry());
    for (Fiber<>& sleeper : sleepers) sleeper.cancel();
    join_all(std::move(sleepers));
  });
}

absl::StatusOr<char> read_byte_asynchronously(AsioSocket& socket) {
  char byte = 0;
  const absl::StatusOr<std::size_t> size = socket.async_read_some(
      asio::buffer(&byte, 1), use_fiber.on_interrupt([&] { socket.cancel(); }));
  if (!size.ok()) return size.status();
  return byte;
}

TEST_P(Asio, AsynchronousReadsOnAThreadOfTheirOwnReachFibersThroughUseFiber) {
  auto work = asio::make_work_guard(context_);
  std::thread thread([&] { context_.run(); });
  on_one_worker([&] {
    auto fibers = spawn_each(kFibers, [&](int i) {
      AsioSocket socket = send_request(static_cast<char>(i));
      EXPECT_EQ(read_byte_asynchronously(socket).value(), i);
    });
    answer_all(kFibers);
    join_all(std::move(fibers));

    AsioSocket unanswered = send_request('?');
    const Timeout timeout(5ms);
    EXPECT_TRUE(absl::IsDeadlineExceeded(read_byte_asynchronously(unanswered).status()));
  });
  work.reset();
  thread.join();
}

// So dispatch would run a handler on the spot, and a post might not wake the io_context.
TEST_P(Asio, RunParksItsFiberButTakesEveryFiberOfTheWorkerForAHandler) {
  auto work = asio::make_work_guard(context_);
  const AsioTimer timer(context_);  // With this, run waits in epoll_wait.
  on_one_worker([&] {
    Event running;
    asio::post(context_, [&] { running.set(); });
    Fiber<> runner = spawn([&] { context_.run(); });
    EXPECT_EQ(running.wait(), kOk);
    EXPECT_TRUE(context_.get_executor().running_in_this_thread());
    work.reset();
    runner.join();
  });
}

// The second to return leaves the list pointing into the first one's stack, so nothing may use Asio
// on that worker afterwards.
TEST_P(Asio, TwoRunsOnOneWorkerCorruptItsListOfCallers) {
  asio::io_context second_context;
  auto work = asio::make_work_guard(context_);
  on_one_worker([&] {
    Event running;
    asio::post(context_, [&] { running.set(); });
    Fiber<> first = spawn([&] { context_.run(); });
    EXPECT_EQ(running.wait(), kOk);
    asio::post(second_context, [&] {
      EXPECT_TRUE(second_context.get_executor().running_in_this_thread());
      work.reset();
      first.join();
      EXPECT_FALSE(second_context.get_executor().running_in_this_thread());
    });
    EXPECT_EQ(second_context.run(), 1);
  });
}

}  // namespace
}  // namespace fiberio::test
