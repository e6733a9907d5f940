// This program defines operator new, so that it can make every allocation fail.

#include <sys/socket.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <cstdlib>
#include <new>
#include <optional>
#include <string>
#include <vector>

#include <absl/cleanup/cleanup.h>

#include "support/behaviour.h"
#include "support/coroutines.h"
#include "support/descriptors.h"
#include "support/waits.h"

namespace {

std::atomic<bool> memory_has_run_out = false;

}  // namespace

#ifndef FIBERIO_TEST_SANITIZED  // Sanitizers bring their own.
void* operator new(std::size_t size) {
  void* memory = memory_has_run_out ? nullptr : std::malloc(size);
  if (memory == nullptr) throw std::bad_alloc();
  return memory;
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t /*size*/) noexcept { std::free(memory); }
#endif

namespace fiberio::test {
namespace {

// GoogleTest allocates, so results are looked at afterwards.
template <class F>
auto without_memory(F call) {
  memory_has_run_out = true;
  const absl::Cleanup restore = [] { memory_has_run_out = false; };
  return call();
}

class OutOfMemory : public OnEachBackend {
 protected:
  void SetUp() override {
    if (kSanitized) GTEST_SKIP() << "operator new is the sanitizer's";
  }

  std::optional<Runtime> runtime_{RuntimeOptions{.workers = 1, .backend = GetParam()}};
  StreamPair pair_ = StreamPair::connect();
};
FIBERIO_ON_EACH_BACKEND(OutOfMemory);

TEST_P(OutOfMemory, EachKindOfWaitCanBeCancelled) {
  for (const Wait& wait : endless_waits()) {
    Fiber<absl::Status> fiber = runtime_->spawn(wait.run);
    settle();
    EXPECT_CANCELLED(without_memory([&] {
      fiber.cancel();
      return fiber.join();
    })) << wait.name;
  }
}

TEST_P(OutOfMemory, ATimeoutAndAnErrnoKeepTheirMeaning) {
  std::array<char, 1> byte = {};
  const auto read = [&] { return without_memory([&] { return pair_.server.read(byte); }); };
  runtime_->run([&] {
    const Timeout timeout(1ms);
    EXPECT_TIMED_OUT(read());
  });
  abort_connection(pair_.client);
  EXPECT_ERRNO(runtime_->run(read), ECONNRESET);
}

TEST_P(OutOfMemory, ARuntimeIsDestroyedWithAllThatWaitsInIt) {
  TcpListener listener = loopback_listener();
  const TcpStream client = TcpStream::connect(listener.local_address()).value();
  absl::Status served;
  const auto converse = [](TcpStream& stream) {
    WriteQueue queue(stream);
    return BufferedReader(stream).read_line().status();
  };
  runtime_->spawn([&] { served = serve(listener, converse).status(); }).detach();
  runtime_->spawn([] { (void)Channel<int>(0).receive().value(); }).detach();
  call_every(*runtime_, 1h, [] {}).detach();
  settle();
  without_memory([&] { runtime_.reset(); });
  EXPECT_CANCELLED(served);
}

TEST_P(OutOfMemory, ACoroutineGoesOnOnceThereIsMemoryForItsFiber) {
  const auto body = [](Future<int>& future, int& got) -> Eager {
    got = (co_await future).value_or(-1);
  };
  Promise<int> promise;
  Future<int> future = promise.get_future();
  int got = 0;
  runtime_->run([&] { body(future, got); });
  without_memory([&] { promise.set_value(1); });
  ASSERT_OK(runtime_->drain());
  EXPECT_EQ(got, 1);
}

TEST_P(OutOfMemory, ACallbackIsToldOfTheShutdownOnceThereIsMemoryForItsFiber) {
  const Pipe pipe;
  absl::Status told;
  EXPECT_OK(add_event(*runtime_, pipe.reader.get(), Interest::read,
                      [&](absl::Status status) { told = std::move(status); }));
  const Fiber<> bringer = runtime_->spawn([] {
    sleep_for_ever().IgnoreError();
    const Shield shield;
    this_fiber::sleep_for(30ms).IgnoreError();
    memory_has_run_out = false;
  });
  settle();
  without_memory([&] { runtime_.reset(); });
  EXPECT_CANCELLED(told);
}

TEST_P(OutOfMemory, AReaderThatIsDestroyedStillGivesItsBytesBack) {
  EXPECT_OK(pair_.client.write_all("line\nrest"));
  std::optional<BufferedReader> reader(std::in_place, pair_.server);
  EXPECT_EQ(reader->read_line().value(), "line");
  without_memory([&] { reader.reset(); });
  EXPECT_EQ(read_some(pair_.server).value(), "rest");
}

TEST_P(OutOfMemory, BytesThatCannotBePutBackAreNotSilentlyMissed) {
  EXPECT_OK(pair_.client.write_all("half"));
  std::array<char, 8> buffer = {};
  runtime_->run([&] {
    const Timeout timeout(20ms);
    EXPECT_TIMED_OUT(without_memory([&] { return pair_.server.read_exact(buffer); }));
  });
  EXPECT_OK(pair_.client.write_all("more"));
  EXPECT_CODE(pair_.server.read(buffer), kDataLoss);
  EXPECT_CODE(pair_.server.try_read(buffer), kDataLoss);
}

TEST_P(OutOfMemory, ACloseStillDelivers) {
  pair_.shrink_buffers();
  EXPECT_OK(pair_.server.write_all("unread"));
  const std::size_t sent = pair_.client.write(noise(StreamPair::kMoreThanFits)).value();
  Event go;
  Fiber<> closer = runtime_->spawn([&] {
    if (go.wait().ok()) pair_.client.close();
  });
  Fiber<std::size_t> reader = runtime_->spawn([&] {
    std::array<char, 4096> buffer = {};
    std::size_t total = 0;
    go.wait().IgnoreError();
    while (const std::size_t size = pair_.server.read(buffer).value_or(0)) total += size;
    pair_.server.close();
    return total;
  });
  settle();
  EXPECT_EQ(without_memory([&] {
              go.set();
              closer.join();
              return reader.join();
            }),
            sent);
}

TEST_P(OutOfMemory, AWriteQueueRefusesOneMessageAndGoesOn) {
  const std::string message(1000, 'x');
  runtime_->run([&] {
    WriteQueue queue(pair_.client);
    EXPECT_ERRNO(without_memory([&] { return queue.write(message); }), ENOMEM);
    EXPECT_OK(queue.write("next"));
    EXPECT_OK(without_memory([&] { return queue.flush(); }));
    EXPECT_EQ(read_some(pair_.server).value(), "next");

    abort_connection(pair_.server);
    EXPECT_OK(queue.write("lost"));
    EXPECT_ERRNO(without_memory([&] { return queue.flush(); }), ECONNRESET);
  });
}

TEST_P(OutOfMemory, AWatcherStillHearsOfAnError) {
  Event told;
  int error = 0;
  const auto on_error = [&](const absl::Status& status) {
    error = errno_of(status);
    told.set();
  };
  Watcher watcher =
      Watcher::create(*runtime_, pair_.server.fd(), {.on_read = [] {}, .on_error = on_error})
          .value();
  EXPECT_OK(watcher.enable(Interest::read));
  settle();
  // Its callback has no fiber until there is memory again.
  without_memory([&] {
    abort_connection(pair_.client);
    const Timeout timeout(30ms);
    told.wait().IgnoreError();
  });
  EXPECT_OK(told.wait());
  EXPECT_EQ(error, ECONNRESET);
}

TEST_P(OutOfMemory, AServerLosesOnlyTheConnectionsThatNeededMemory) {
  TcpListener listener = loopback_listener();
  const Address address = listener.local_address();
  Semaphore reports(0);
  std::vector<std::string> log;
  const auto echo = [](TcpStream& stream) {
    for (char byte = 0; stream.read({&byte, 1}).value_or(0) == 1;) {
      stream.write_all(std::string(byte == '+' ? 100 : 1, byte)).IgnoreError();
    }
  };
  const auto on_error = [&](const absl::Status& error) {
    reports.release();
    log.push_back(error.ToString());  // This needs memory too.
  };
  const auto server =
      runtime_->spawn([&] { return serve(listener, echo, {.on_error = on_error}); });
  const auto expect_echo = [](TcpStream& client) {
    EXPECT_OK(client.write_all("x"));
    EXPECT_EQ(read_some(client).value(), "x");
  };
  TcpStream bystander = TcpStream::connect(address).value();
  TcpStream greedy = TcpStream::connect(address).value();
  expect_echo(bystander);
  expect_echo(greedy);

  const Fd newcomer(socket(AF_INET, SOCK_STREAM, 0));
  EXPECT_TRUE(without_memory([&] {
    return greedy.write_all("+").ok() && reports.acquire().ok() &&
           connect(newcomer.get(), address.data(), address.size()) == 0 && reports.acquire().ok();
  }));
  EXPECT_EQ(read_some(greedy).value(), "");
  expect_echo(bystander);
  TcpStream later = TcpStream::connect(address).value();
  expect_echo(later);
}

}  // namespace
}  // namespace fiberio::test
