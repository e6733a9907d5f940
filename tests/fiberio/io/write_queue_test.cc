#include <array>
#include <cerrno>
#include <cstddef>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include <fiberio/testing.h>

#include "runtime/runtime_state.h"
#include "support/behaviour.h"
#include "support/gate.h"
#include "support/streams.h"

namespace fiberio::test {
namespace {

// The stream takes only 10 bytes until they are read, so the test decides how many are unsent.
class WriteQueueTest : public ::testing::Test {
 protected:
  ~WriteQueueTest() override { far_.close(); }

  void fill() {
    EXPECT_OK(queue_->write(std::string(10, 'a')));
    EXPECT_OK(queue_->flush());
    EXPECT_OK(queue_->try_write(std::string(99, 'b')));
    EXPECT_OK(queue_->try_write("c"));
  }

  void drain(std::size_t size) {
    EXPECT_OK(read_exactly(far_, size));
    settle();
  }

  Runtime runtime_{{.workers = 1}};
  std::pair<MemoryStream, MemoryStream> ends_ = MemoryStream::pair(10);
  Stream& far_ = ends_.second;
  std::unique_ptr<WriteQueue> queue_ = runtime_.run([this] {
    return std::make_unique<WriteQueue>(ends_.first, Watermarks{.high = 100, .low = 20});
  });
};

TEST_F(WriteQueueTest, ItRefusesFromTheHighMarkUntilItIsDownToTheLowOne) {
  fill();
  EXPECT_CODE(queue_->try_write("x"), kResourceExhausted);
  EXPECT_EQ(queue_->unsent(), 100U);
  drain(79);
  EXPECT_EQ(queue_->unsent(), 21U);
  EXPECT_CODE(queue_->try_write("x"), kResourceExhausted);
  drain(1);
  EXPECT_OK(queue_->try_write("d"));
  EXPECT_EQ(read_exactly(far_, 31).value(), std::string(29, 'b') + "cd");
}

TEST_F(WriteQueueTest, AProducerWaitsFromTheHighMarkUntilTheLowOne) {
  fill();
  auto producer = runtime_.spawn([&] { return queue_->write("late"); });
  drain(79);
  EXPECT_EQ(queue_->unsent(), 21U);
  drain(1);
  EXPECT_OK(producer.join());
  EXPECT_EQ(queue_->unsent(), 24U);
}

TEST_F(WriteQueueTest, AMessageLargerThanTheHighMarkIsTakenWhole) {
  const std::string message = noise(1000);
  EXPECT_OK(queue_->try_write(message));
  EXPECT_CODE(queue_->try_write("x"), kResourceExhausted);
  EXPECT_EQ(read_exactly(far_, message.size()).value(), message);
}

TEST_F(WriteQueueTest, AnInterruptedWriteQueuesNothingAndTryWriteIgnoresInterruption) {
  {
    const Timeout timeout(0s);
    EXPECT_TIMED_OUT(queue_->write("lost"));
    EXPECT_OK(queue_->try_write("kept"));
    EXPECT_TIMED_OUT(queue_->flush());
  }
  EXPECT_EQ(read_some(far_).value(), "kept");
  fill();
  auto producer = runtime_.spawn([&] { return queue_->write("lost"); });
  settle();
  producer.cancel();
  EXPECT_CANCELLED(producer.join());
  EXPECT_EQ(queue_->unsent(), 100U);
}

TEST_F(WriteQueueTest, FlushWaitsForWhatCameBeforeItAndNothingLater) {
  EXPECT_OK(queue_->write(std::string(30, 'a')));
  Event flushed;
  const Fiber<> flusher = runtime_.spawn([&] {
    EXPECT_OK(queue_->flush());
    flushed.set();
  });
  settle();
  EXPECT_OK(queue_->write(std::string(30, 'b')));
  drain(19);
  EXPECT_FALSE(flushed.is_set());
  drain(1);
  EXPECT_TRUE(flushed.is_set());
}

TEST_F(WriteQueueTest, FlushDoesNotWaitForLaterMessagesThatShareItsBatch) {
  EXPECT_OK(queue_->write(std::string(15, 'a')));
  settle();
  EXPECT_OK(queue_->write(std::string(5, 'b')));
  Event flushed;
  const Fiber<> flusher = runtime_.spawn([&] {
    if (queue_->flush().ok()) flushed.set();
  });
  settle();
  EXPECT_OK(queue_->write(std::string(30, 'c')));
  drain(10);
  EXPECT_EQ(queue_->unsent(), 30U);
  EXPECT_TRUE(flushed.is_set());
}

TEST_F(WriteQueueTest, TheStreamsErrorReachesWaitingAndLaterCalls) {
  fill();
  auto producer = runtime_.spawn([&] { return queue_->write("x"); });
  auto flusher = runtime_.spawn([&] { return queue_->flush(); });
  settle();
  far_.close();
  EXPECT_ERRNO(producer.join(), EPIPE);
  EXPECT_ERRNO(flusher.join(), EPIPE);
  EXPECT_ERRNO(queue_->write("x"), EPIPE);
  EXPECT_ERRNO(queue_->try_write("x"), EPIPE);
  EXPECT_ERRNO(queue_->flush(), EPIPE);
}

TEST_F(WriteQueueTest, DestructionFlushes) {
  const std::string message = noise(500);
  EXPECT_OK(queue_->write(message));
  const Fiber<> owner = runtime_.spawn([&] {
    queue_.reset();
    ends_.first.close();
  });
  settle();
  EXPECT_EQ(read_to_end(far_), message);
}

TEST_F(WriteQueueTest, AnInterruptedDestructionDropsTheRestAndClosesTheStream) {
  fill();
  {
    const Timeout timeout(1ms);
    queue_.reset();
  }
  ASSERT_TRUE(has_errno(ends_.first.write("").status(), EBADF));
  EXPECT_EQ(read_to_end(far_), std::string(10, 'a'));
}

TEST_F(WriteQueueTest, WaitingWritesGoInInArrivalOrderSoABulkWriterStarvesNobody) {
  fill();
  const Fiber<> bulk = runtime_.spawn([&] {
    while (queue_->write(std::string(100, 'x')).ok()) continue;
  });
  settle();
  const auto small = runtime_.spawn([&] { return queue_->write("!"); });
  settle();
  EXPECT_EQ(read_exactly(far_, 400).value().find('!'), 210U);
}

// On a virtual clock. The peer reads a byte after each pause.
std::string read_slowly_during_destruction(Duration pause, std::string_view message) {
  std::string received;
  EXPECT_OK(testing::simulate(1, [&] {
    auto ends = MemoryStream::pair(1);
    Fiber<> reader = spawn([&] {
      char byte = 0;
      while (this_fiber::sleep_for(pause).ok() && ends.second.read({&byte, 1}).value() == 1)
        received += byte;
    });
    EXPECT_OK(WriteQueue(ends.first).write(message));
    ends.first.close();
    reader.join();
    return absl::OkStatus();
  }));
  return received;
}

TEST(WriteQueueLimitTest, DestructionWaitsForASlowPeerAndGivesUpOnAStalledOne) {
  EXPECT_EQ(read_slowly_during_destruction(4s, "all of it"), "all of it");
  ::testing::internal::CaptureStderr();
  EXPECT_EQ(read_slowly_during_destruction(6s, "all of it"), "a");
  EXPECT_MENTIONS(::testing::internal::GetCapturedStderr(), "8 bytes unsent");
}

// Its one write takes a minute, while the bytes ahead of it drain.
class CongestedStream : public Stream {
 public:
  absl::StatusOr<std::size_t> write(std::string_view data) override {
    if (absl::Status status = write_all(data); !status.ok()) return status;
    return data.size();
  }
  absl::Status write_all(std::string_view data) override {
    absl::Status status = this_fiber::sleep_until(drained_at_);
    if (status.ok()) written += data;
    return status;
  }
  absl::Status shutdown_write() override { return absl::OkStatus(); }
  void close() override {}
  [[nodiscard]] std::size_t in_transit() const override { return (drained_at_ - now()) / 1s; }

  std::string written;

 private:
  absl::StatusOr<std::size_t> read_some(std::span<char> /*buffer*/) override { return 0; }

  const TimePoint drained_at_ = now() + 1min;
};

TEST(WriteQueueLimitTest, BytesThatMoveBeyondTheStreamCountAsProgress) {
  EXPECT_OK(testing::simulate(1, [] {
    CongestedStream stream;
    EXPECT_OK(WriteQueue(stream).write("patient"));
    EXPECT_EQ(stream.written, "patient");
    return absl::OkStatus();
  }));
}

TEST_F(WriteQueueTest, TheLowMarkMustBeBelowTheHighOne) {
  runtime_.run([&] {
    EXPECT_THROW(WriteQueue(far_, {.high = 8, .low = 8}), std::invalid_argument);
    EXPECT_THROW(WriteQueue(far_, {.high = 0}), std::invalid_argument);
  });
}

// Hands each write to the test, whole.
class RendezvousStream final : public Stream {
 public:
  absl::StatusOr<std::size_t> write(std::string_view data) override {
    if (absl::Status status = write_all(data); !status.ok()) return status;
    return data.size();
  }
  absl::Status write_all(std::string_view data) override { return writes.send(std::string(data)); }
  absl::Status shutdown_write() override { return absl::OkStatus(); }
  void close() override {}

  Channel<std::string> writes{0};

 private:
  absl::StatusOr<std::size_t> read_some(std::span<char> /*buffer*/) override { return 0; }
};

TEST_F(WriteQueueTest, WhatGathersDuringOneWriteGoesOutInTheNext) {
  RendezvousStream stream;
  const auto queue = runtime_.run([&] { return std::make_unique<WriteQueue>(stream); });
  EXPECT_OK(queue->write("first"));
  settle();
  for (const char* piece : {"a", "", "b", "c"}) EXPECT_OK(queue->write(piece));
  EXPECT_EQ(stream.writes.receive().value(), "first");
  EXPECT_EQ(stream.writes.receive().value(), "abc");
  stream.writes.close();
}

TEST_F(WriteQueueTest, AnEmptyQueueHasNoFiberToHoldUpADrain) {
  EXPECT_OK(queue_->write("sent"));
  EXPECT_OK(runtime_.drain());
  EXPECT_EQ(read_some(far_).value(), "sent");
}

TEST_F(WriteQueueTest, ASenderAvoidsItsMakersWorkerOnceThatIsStuck) {
  Runtime runtime({.workers = 2});
  auto ends = MemoryStream::pair();
  const auto make = [&] { return std::make_unique<WriteQueue>(ends.first); };
  const auto queue = runtime.spawn({.worker = 0}, make).join();
  const StuckWorker stuck(runtime, 0);
  ASSERT_TRUE(eventually(
      [&] { return detail::RuntimeState::of(runtime).worker(0).status().is_stuck.get(); }));
  EXPECT_OK(queue->write("x"));
  EXPECT_EQ(read_some(ends.second).value(), "x");
}

TEST_F(WriteQueueTest, WritesFromAThreadThatRaceWithTheRuntimesEndAreSentOrRefused) {
  for (int round = 0; round < scaled(100); ++round) {
    auto ends = MemoryStream::pair(std::size_t{1} << 30);
    std::optional<Runtime> runtime(std::in_place, RuntimeOptions{.workers = 1});
    const auto queue = runtime->run([&] { return std::make_unique<WriteQueue>(ends.first); });
    const std::jthread writer([&] {
      while (queue->write("x").ok() && queue->flush().ok()) continue;
      EXPECT_CANCELLED(queue->write("x"));
    });
    EXPECT_OK(read_some(ends.second));
    runtime.reset();
  }
}

TEST_F(WriteQueueTest, TheSenderHasThePriorityOfTheQueuesMakerAndNotOfAWriter) {
  struct Witness final : CongestedStream {
    absl::Status write_all(std::string_view /*data*/) override {
      written = std::to_string(detail::Waiter::current().priority());
      return absl::OkStatus();
    }
  } stream;
  const auto queue =
      runtime_.spawn({.priority = 3}, [&] { return std::make_unique<WriteQueue>(stream); }).join();
  EXPECT_OK(runtime_.spawn({.priority = 5}, [&] { return queue->write("x"); }).join());
  EXPECT_OK(queue->flush());
  EXPECT_EQ(stream.written, "3");
}

FIBERIO_SUITE_WITH_WORKERS(WriteQueueProducersTest, 4);

TEST_P(WriteQueueProducersTest, MessagesFromFibersAndAThreadArriveWholeInOrderAndBounded) {
  constexpr int kEach = scaled(2000);
  auto ends = MemoryStream::pair(50);
  const auto queue = runtime().run(
      [&] { return std::make_unique<WriteQueue>(ends.first, Watermarks{.high = 64}); });
  const auto produce = [&](char mark) {
    for (int i = 0; i < kEach; ++i) {
      EXPECT_OK(queue->write(mark + std::to_string(i) + "\n"));
      EXPECT_LT(queue->unsent(), 64U + 6);
    }
  };
  std::vector<Fiber<>> fibers;
  for (const char mark : {'a', 'b', 'c'}) {
    fibers.push_back(runtime().spawn([&, mark] { produce(mark); }));
  }
  const std::jthread thread(produce, 'd');

  BufferedReader reader(ends.second);
  std::array<int, 4> next = {};
  for (int i = 0; i < 4 * kEach; ++i) {
    const std::string line = reader.read_line().value();
    EXPECT_EQ(line.substr(1), std::to_string(next.at(line[0] - 'a')++));
  }
  join_all(fibers);
}

}  // namespace
}  // namespace fiberio::test
