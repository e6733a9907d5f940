#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <memory>
#include <stdexcept>
#include <string>
#include <thread>
#include <tuple>

#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/local/connect_pair.hpp>
#include <boost/asio/local/stream_protocol.hpp>
#include <boost/asio/read.hpp>
#include <boost/asio/redirect_error.hpp>

#include <fiberio/asio.h>
#include <fiberio/testing.h>

#include "support/behaviour.h"

namespace fiberio::test {
namespace {

namespace asio = boost::asio;
using boost::system::error_code;
using Socket = asio::local::stream_protocol::socket;

// An operation with no executor of its own, whose handler goes to `start`.
template <class Signature, class Token, class Start>
auto initiate(const Token& token, Start start) {
  return asio::async_initiate<const Token&, Signature>(start, token);
}

// The io_context has two threads, and the runtime one worker, which a call must not block.
class UseFiberTest : public ::testing::Test {
 protected:
  UseFiberTest() { reconnect(); }
  ~UseFiberTest() override { work_.reset(); }

  void reconnect() {
    socket_.close();
    peer_.close();
    asio::local::connect_pair(socket_, peer_);
  }
  void send(const std::string& text) { peer_.write_some(asio::buffer(text)); }

  // Reads eight bytes. Where Boost cannot cancel that, an interruption closes the socket.
  absl::StatusOr<std::size_t> read_eight() {
#if BOOST_VERSION >= 107700
    return asio::async_read(socket_, asio::buffer(bytes_, 8), use_fiber);
#else
    return asio::async_read(socket_, asio::buffer(bytes_, 8),
                            use_fiber.on_interrupt([this] { socket_.close(); }));
#endif
  }

  // Sends some of the eight bytes, and returns once the read has taken them.
  void send_part(const std::string& text, int fd) {
    send(text);
    for (char byte = 0; recv(fd, &byte, 1, MSG_PEEK | MSG_DONTWAIT) == 1;) this_fiber::yield();
  }

  asio::io_context context_;
  asio::executor_work_guard<asio::io_context::executor_type> work_{context_.get_executor()};
  std::jthread first_thread_{[this] { context_.run(); }};
  std::jthread second_thread_{[this] { context_.run(); }};
  Socket socket_{context_};
  Socket peer_{context_};
  std::array<char, 9> bytes_ = {};
  Runtime runtime_{{.workers = 1}};
};

TEST_F(UseFiberTest, ParksAFiberOrBlocksAThreadUntilTheResult) {
  auto reader = runtime_.spawn([&] { return read_eight(); });
  runtime_.run([&] { send("a fiber!"); });
  EXPECT_EQ(reader.join().value(), 8);
  EXPECT_STREQ(bytes_.data(), "a fiber!");

  send("a thread");
  EXPECT_EQ(read_eight().value(), 8);
  EXPECT_STREQ(bytes_.data(), "a thread");
}

TEST_F(UseFiberTest, AFailedTransferKeepsItsCount) {
  send("abc");
  peer_.close();
  const absl::Status cut_short = read_eight().status();
  EXPECT_CODE(cut_short, kDataLoss);
  EXPECT_MENTIONS(cut_short, "after 3 bytes");
  EXPECT_EQ(bytes_transferred(cut_short), 3);
  reconnect();  // Asio may never complete a second read at the end of a stream.
  peer_.close();
  const absl::Status ended = read_eight().status();
  EXPECT_CODE(ended, kOutOfRange);
  EXPECT_EQ(bytes_transferred(ended), 0);
  socket_.close();
  EXPECT_ERRNO(read_eight(), EBADF);
}

TEST_F(UseFiberTest, ACancellationEndsATransferAndKeepsItsCount) {
  const int fd = socket_.native_handle();
  auto reader = runtime_.spawn([&] { return read_eight(); });
  send_part("abc", fd);
  reader.cancel();
  const absl::Status status = reader.join().status();
  EXPECT_CANCELLED(status);
  EXPECT_EQ(bytes_transferred(status), 3);
  EXPECT_STREQ(bytes_.data(), "abc");
}

TEST_F(UseFiberTest, ATimeoutThatRacesWithTheBytesLosesNone) {
  runtime_.run([&] {
    for (int round = 0; round < 200; ++round) {
      reconnect();
      const int same_socket = dup(socket_.native_handle());
      auto sender = spawn([&] {
        for (int i = 0; i < 8; ++i) send("x");
      });
      const absl::StatusOr<std::size_t> size = [&] {
        const Timeout timeout(round * 1us);
        return read_eight();
      }();
      sender.join();
      if (!size.ok()) {
        EXPECT_TIMED_OUT(size);
      }
      const auto left = std::max<ssize_t>(recv(same_socket, bytes_.data(), 8, MSG_DONTWAIT), 0);
      EXPECT_EQ(size.value_or(bytes_transferred(size.status())) + left, 8);
      close(same_socket);
    }
  });
}

TEST_F(UseFiberTest, StartsOnTheNamedExecutorAndWaitsOnForAnOperationThatIgnoresCancellation) {
  const auto strand = asio::make_strand(context_);
  Event started;
  Event interrupted;
  absl::AnyInvocable<void(error_code, std::unique_ptr<int>)> handler;
  auto caller = runtime_.spawn([&] {
    const auto token = use_fiber.on(strand).on_interrupt([&] {
      EXPECT_TRUE(strand.running_in_this_thread());
      interrupted.set();
    });
    return initiate<void(error_code, std::unique_ptr<int>)>(token, [&](auto given) {
      EXPECT_TRUE(strand.running_in_this_thread());
      handler = std::move(given);
      started.set();
    });
  });
  ASSERT_OK(started.wait());
  caller.cancel();
  ASSERT_OK(interrupted.wait());
  handler({}, std::make_unique<int>(7));
  EXPECT_EQ(*caller.join().value(), 7);
}

TEST(UseFiber, AnInterruptedCallerStartsNothing) {
  const Timeout timeout(0s);
  EXPECT_TIMED_OUT(initiate<void()>(use_fiber, [](auto) { ADD_FAILURE(); }));
}

TEST(UseFiber, ATimeoutWithdrawsAnOperationWhoseContextIsNotRunning) {
  asio::io_context context;
  {
    const Timeout timeout(2ms);
    EXPECT_TIMED_OUT(
        initiate<void()>(use_fiber.on(context.get_executor()), [](auto) { ADD_FAILURE(); }));
  }
  context.run();
}

TEST(UseFiber, AContextThatIsDestroyedAbortsTheCall) {
  auto context = std::make_unique<asio::io_context>();
  Runtime runtime({.workers = 1});
  auto caller = runtime.spawn([&] { return asio::post(*context, use_fiber); });
  {
    const auto work = asio::make_work_guard(*context);
    context->run_one();  // It starts the post, and leaves its handler queued.
  }
  context.reset();
  EXPECT_CODE(caller.join(), kAborted);
}

TEST(UseFiber, WithNoExecutorOnInterruptRunsOnTheCaller) {
  Timeout timeout(1h);
  absl::AnyInvocable<void(error_code)> handler;
  const auto token = use_fiber.on_interrupt([&] { handler(asio::error::operation_aborted); });
  EXPECT_TIMED_OUT(initiate<void(error_code)>(token, [&](auto given) {
    handler = std::move(given);
    timeout.reset(0s);
  }));
}

TEST(UseFiber, SeveralValuesMakeATupleAndRedirectErrorGivesTheCodeItself) {
  error_code error;
  auto token = asio::redirect_error(use_fiber, error);
  const auto values = asio::async_initiate<decltype(token), void(error_code, int, const char&)>(
      [](auto handler) { handler(error_code(asio::error::eof), 1, 'a'); }, token);
  EXPECT_TRUE(values.value() == std::tuple(1, 'a'));
  EXPECT_EQ(error, asio::error::eof);
}

TEST(UseFiber, ExceptionsOfTheOperationAndOfItsStartReachTheCaller) {
  const auto run = [](bool at_start) {
    return what_is_thrown<std::logic_error>([&] {
      initiate<void(std::exception_ptr)>(use_fiber, [&](auto handler) {
        if (at_start) throw std::logic_error("early");
        handler(std::make_exception_ptr(std::logic_error("late")));
      }).IgnoreError();
    });
  };
  EXPECT_EQ(run(true), "early");
  EXPECT_EQ(run(false), "late");
}

TEST(UseFiber, IsRefusedInASimulation) {
  const absl::Status status =
      testing::simulate(1, [] { return initiate<void()>(use_fiber, [](auto) { ADD_FAILURE(); }); });
  EXPECT_CODE(status, kFailedPrecondition);
  EXPECT_MENTIONS(status, "use_fiber");
}

}  // namespace
}  // namespace fiberio::test
