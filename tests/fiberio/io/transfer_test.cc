// What copy and send_file promise when the bytes stay in the kernel. stream_test.cc tries both on
// every kind of stream.

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>

#include <csignal>
#include <string>
#include <vector>

#include "file/file_handle.h"
#include "io/descriptor_stream.h"
#include "io/socket_option.h"
#include "support/behaviour.h"
#include "support/descriptors.h"
#include "support/gate.h"
#include "support/temporary_folder.h"

namespace fiberio::test {
namespace {

constexpr std::size_t kBulk = std::size_t{3} << 20;

// SIGPIPE has its default action here, so one that got through would end the program.
class TransferTest : public OnEachBackend {
 protected:
  TransferTest() : former_action_(std::signal(SIGPIPE, SIG_DFL)) {}
  ~TransferTest() override { std::signal(SIGPIPE, former_action_); }

  // Writes `data` into in_, and ends that stream.
  Fiber<> feed(std::string_view data) {
    return runtime_.spawn([this, data] {
      if (in_.client.write_all(data).ok()) in_.client.shutdown_write().IgnoreError();
    });
  }
  absl::StatusOr<std::uint64_t> copy_through() {
    return copy(in_.server, out_.client, [&](std::size_t size) { moved_ += size; });
  }

  Runtime runtime_{{.workers = 1, .backend = GetParam(), .offload_threads = 1}};
  const std::string data_ = noise(kBulk);
  StreamPair in_ = StreamPair::connect();
  StreamPair out_ = StreamPair::connect();
  std::size_t moved_ = 0;

 private:
  const sighandler_t former_action_;
};
FIBERIO_ON_EACH_BACKEND(TransferTest);

TEST_P(TransferTest, BulkBetweenSocketsGoesInPiecesThatNoBufferOfCopyCouldHold) {
  EXPECT_OK(in_.server.set_buffer_sizes({.receive = 1 << 20}));
  const Fiber<> feeder = feed(data_);
  std::size_t largest = 0;
  auto copier = runtime_.spawn([&] {
    const auto note = [&](std::size_t size) { largest = std::max(largest, size); };
    return copy(in_.server, out_.client, note);
  });
  EXPECT_TRUE(read_exactly(out_.server, kBulk).value() == data_);
  EXPECT_EQ(copier.join().value(), kBulk);
  EXPECT_GT(largest, 64U * 1024);
}

TEST_P(TransferTest, ACopyThatTimesOutHasSentOrPutBackEveryByte) {
  out_.shrink_buffers();
  const Fiber<> feeder = feed(data_);
  auto copier = runtime_.spawn([&] {
    Timeout timeout(1h);
    return copy(in_.server, out_.client, [&](std::size_t size) {
      if ((moved_ += size) > kBulk / 3) timeout.reset(0s);
    });
  });
  auto reader = runtime_.spawn([&] { return read_to_end(out_.server); });
  EXPECT_TIMED_OUT(copier.join());
  EXPECT_OK(out_.client.shutdown_write());
  const std::string sent = reader.join();
  EXPECT_EQ(sent.size(), moved_);
  EXPECT_TRUE(sent + read_to_end(in_.server) == data_);
}

TEST_P(TransferTest, ACopyToAPeerThatHasGoneFailsWithoutASignalAndKeepsTheRest) {
  const Fiber<> feeder = feed(data_);
  auto copier = runtime_.spawn([&] {
    return copy(in_.server, out_.client, [&](std::size_t size) {
      if ((moved_ += size) > kBulk / 3) ::shutdown(out_.client.fd(), SHUT_WR);
    });
  });
  const std::string sent = read_to_end(out_.server);
  EXPECT_ERRNO(copier.join(), EPIPE);
  EXPECT_TRUE(sent + read_to_end(in_.server) == data_);
}

TEST_P(TransferTest, AResetAfterBulkIsNoCleanEnd) {
  auto copier = runtime_.spawn([&] { return copy_through(); });
  const Fiber<> feeder = runtime_.spawn([&] { EXPECT_OK(in_.client.write_all(data_)); });
  EXPECT_OK(read_exactly(out_.server, kBulk));
  abort_connection(in_.client);
  EXPECT_ERRNO(copier.join(), ECONNRESET);
}

TEST_P(TransferTest, NorIsOneThatASpliceTakesFromItsSocketWithoutSaying) {
  const auto send_one_of_two_and_meet_a_reset = [&] {
    abort_connection(out_.server);
    pollfd polled = {.fd = out_.client.fd(), .events = 0, .revents = 0};
    ::poll(&polled, 1, -1);
    EXPECT_EQ(detail::socket_option(polled.fd, SO_ERROR), ECONNRESET);
    return detail::IoResult{.value = 1};
  };
  EXPECT_EQ(detail::write_by(out_.client, 2, send_one_of_two_and_meet_a_reset).value(), 1U);
  EXPECT_ERRNO(read_some(out_.client), ECONNRESET);
}

TEST_P(TransferTest, UrgentDataDoesNotStopACopy) {
  const Fiber<> feeder = runtime_.spawn([&] {
    EXPECT_OK(in_.client.write_all(data_));
    while (::send(in_.client.fd(), "!", 1, MSG_OOB) != 1) EXPECT_OK(wait_writable(in_.client.fd()));
    EXPECT_OK(in_.client.write_all("after"));
  });
  const auto copier = runtime_.spawn([&] { return copy_through(); });
  EXPECT_TRUE(read_exactly(out_.server, kBulk + 5).value() == data_ + "after");
}

TEST_P(TransferTest, InputStopsWakingTheWorkerWhileACopyWaitsToWrite) {
  auto narrow = MemoryStream::pair(1);
  auto copier = runtime_.spawn([&] { return copy(in_.server, narrow.first); });
  const std::string sent = "each byte in a packet";
  const detail::FdContext& context = *in_.server.descriptor().ref().context;
  const std::uint32_t before = context.edges(Interest::read);
  for (const char& byte : sent) {
    settle();
    EXPECT_OK(in_.client.write_all({&byte, 1}));
  }
  EXPECT_LT(context.edges(Interest::read) - before, 10U);
  EXPECT_EQ(read_exactly(narrow.second, sent.size()).value(), sent);
  settle();
  EXPECT_OK(in_.client.shutdown_write());
  EXPECT_EQ(copier.join().value(), sent.size());
}

TEST_P(TransferTest, BytesThatWerePutBackComeBeforeAnyThatAreSpliced) {
  in_.server.unread(data_);
  const Fiber<> feeder = feed("the rest");
  auto copier = runtime_.spawn([&] { return copy_through(); });
  EXPECT_TRUE(read_exactly(out_.server, kBulk + 8).value() == data_ + "the rest");
  EXPECT_EQ(copier.join().value(), kBulk + 8);
}

TEST_P(TransferTest, MoreStalledCopiesThanThereArePipesAllArrive) {
  const std::string_view data = std::string_view(data_).substr(0, StreamPair::kMoreThanFits);
  std::vector<StreamPair> pairs;
  pairs.reserve(40);
  std::vector<Fiber<>> fibers;
  while (pairs.size() < 40) {
    StreamPair& in = pairs.emplace_back(StreamPair::connect());
    StreamPair& out = pairs.emplace_back(StreamPair::connect());
    out.shrink_buffers();
    fibers.push_back(runtime_.spawn([&] { EXPECT_OK(in.client.write_all(data)); }));
    fibers.push_back(runtime_.spawn([&] { copy(in.server, out.client).IgnoreError(); }));
  }
  settle();
  for (std::size_t i = 1; i < pairs.size(); i += 2) {
    EXPECT_TRUE(read_exactly(pairs[i].server, data.size()).value() == data);
  }
}

TEST_P(TransferTest, ABlockingSocketDoesNotBlockTheWorker) {
  out_.shrink_buffers();
  for (TcpStream* stream : {&in_.server, &out_.client}) {
    const int fd = stream->release().value();
    ASSERT_EQ(fcntl(fd, F_SETFL, 0), 0);
    *stream = TcpStream::adopt(fd).value();
  }
  const Fiber<> feeder = feed(data_);
  const auto copier = runtime_.spawn([&] { return copy_through(); });
  EXPECT_TRUE(runtime_.run([&] { return read_exactly(out_.server, kBulk); }).value() == data_);
}

class SendFileTest : public TransferTest {
 protected:
  SendFileTest() { EXPECT_OK(file_.write_at(0, data_)); }

  void drop_from_cache() const {
    EXPECT_OK(file_.sync());
    EXPECT_EQ(posix_fadvise(file_.fd(), 0, 0, POSIX_FADV_DONTNEED), 0);
  }
  std::string send_and_receive(const File& file, FileRange range = {}) {
    StreamPair pair = StreamPair::connect();
    auto sender = runtime_.spawn([&] {
      moved_ = 0;
      auto sent = send_file(file, pair.client, range, [&](std::size_t size) { moved_ += size; });
      pair.client.close();
      return sent;
    });
    std::string received = read_to_end(pair.server);
    EXPECT_EQ(sender.join().value(), received.size());
    EXPECT_EQ(moved_, received.size());
    return received;
  }

  const TemporaryFolder folder_;
  File file_ = File::open(folder_.file("sent"), File::Mode::create).value();
};
FIBERIO_ON_EACH_BACKEND(SendFileTest);

TEST_P(SendFileTest, ARangeEndsWhereItOrTheFileDoesWhetherOrNotThatIsCached) {
  for (const FileRange range : {FileRange(),
                                {.offset = 7, .size = 100},
                                {.offset = 5000, .size = 2'000'001},
                                {.offset = kBulk - 40'000, .size = 50'000},
                                {.size = 0},
                                {.offset = kBulk}}) {
    const std::string expected = data_.substr(range.offset, range.size);
    EXPECT_TRUE(send_and_receive(file_, range) == expected) << range.offset;
    drop_from_cache();
    EXPECT_TRUE(send_and_receive(file_, range) == expected) << range.offset;
  }
  EXPECT_EQ(send_and_receive(file_, {.offset = kBulk + 1}), "");
}

TEST_P(SendFileTest, AFileThatIsOnlyPartlyCachedIsReadAndSentWhole) {
  const auto drop_the_middle = [&] {
    EXPECT_OK(file_.sync());
    EXPECT_EQ(posix_fadvise(file_.fd(), kBulk / 3 + 8192, kBulk / 3, POSIX_FADV_DONTNEED), 0);
  };
  drop_the_middle();
  std::string bytes(kBulk + 1, '\0');
  bytes.resize(runtime_.run([&] { return file_.read_at(0, bytes); }).value());
  EXPECT_TRUE(bytes == data_);
  drop_the_middle();
  EXPECT_TRUE(send_and_receive(file_) == data_);
}

TEST_P(SendFileTest, AFileIsSentWhateverSizeItClaims) {
  EXPECT_MENTIONS(send_and_receive(File::open("/proc/self/maps").value()), "[stack]");
  EXPECT_TRUE(send_and_receive(File::open("/dev/zero").value(), {.size = kBulk}) ==
              std::string(kBulk, '\0'));
}

TEST_P(SendFileTest, AFileThatShrinksMeanwhileEndsEarly) {
  out_.shrink_buffers();
  auto sender = runtime_.spawn([&] {
    auto sent = send_file(file_, out_.client);
    out_.client.close();
    return sent;
  });
  EXPECT_OK(read_exactly(out_.server, 1));
  ASSERT_EQ(ftruncate(file_.fd(), kBulk / 2), 0);
  EXPECT_TRUE(read_to_end(out_.server) == data_.substr(1, kBulk / 2 - 1));
  EXPECT_EQ(sender.join().value(), kBulk / 2);
}

TEST_P(SendFileTest, ItsErrorsNameTheirSideAndRaiseNoSignal) {
  runtime_.run([&] {
    EXPECT_MENTIONS(send_file(file_, out_.client, {.offset = ~0ULL}).status(), "offset -1");
    EXPECT_OK(out_.client.shutdown_write());
    for (int round = 0; round < 2; ++round, drop_from_cache()) {
      const absl::Status status = send_file(file_, out_.client).status();
      EXPECT_ERRNO(status, EPIPE);
      EXPECT_MENTIONS(status, "write to 127.0.0.1");
    }
    EXPECT_OK(file_.close());
    EXPECT_MENTIONS(send_file(file_, in_.client).status(), folder_.file("sent"));
  });
}

// With its one offload thread kept busy, a call that needs another thread runs into its Timeout.
class CachedFileTest : public SendFileTest {
 protected:
  void SetUp() override {
    SendFileTest::SetUp();
    if (!has_page_cache_calls()) GTEST_SKIP() << "the kernel or the file system cannot tell";
    hog_ = runtime_.spawn([&] { offload([&] { gate_.block_until_open(); }); });
    settle();
  }
  ~CachedFileTest() override { gate_.open(); }

 private:
  [[nodiscard]] bool has_page_cache_calls() const {
    drop_from_cache();
    const bool was_dropped = !is_cached();
    EXPECT_OK(file_.read_all());
    return was_dropped && is_cached() && detail::open_cached(folder_.file("sent").c_str()).fd;
  }
  [[nodiscard]] bool is_cached() const {
    return detail::is_cached(file_.fd(), file_.handle().storage(), 0, kBulk);
  }

  Gate gate_;
  Fiber<> hog_;
};
FIBERIO_ON_EACH_BACKEND(CachedFileTest);

TEST_P(CachedFileTest, WhatIsCachedNeedsNoOtherThread) {
  runtime_.run([&] {
    EXPECT_TRUE(read_file(folder_.file("sent")).value() == data_);
    const File file = File::open(folder_.file("sent")).value();
    EXPECT_EQ(fcntl(file.fd(), F_GETFL) & O_NONBLOCK, 0);
    std::string tail(10, '.');
    EXPECT_EQ(file.read_at(kBulk - 3, tail).value(), 3U);
    EXPECT_EQ(tail, data_.substr(kBulk - 3) + ".......");
  });
  EXPECT_TRUE(send_and_receive(file_) == data_);
}

TEST_P(CachedFileTest, WhatIsNotCachedIsNeverReadByTheWorker) {
  drop_from_cache();
  runtime_.run([&] {
    Timeout timeout(20ms);
    EXPECT_TIMED_OUT(send_file(file_, out_.client));
    timeout.reset(20ms);
    EXPECT_TIMED_OUT(read_file("/proc/self/maps"));
    timeout.reset(20ms);
    EXPECT_TIMED_OUT(read_file(folder_.file("never looked up")));
  });
}

}  // namespace
}  // namespace fiberio::test
