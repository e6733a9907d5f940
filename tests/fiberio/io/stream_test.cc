// What every Stream promises, over each kind of stream.

#include <cerrno>
#include <cstddef>
#include <memory>
#include <set>
#include <stdexcept>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "support/behaviour.h"
#include "support/descriptors.h"
#include "support/streams.h"
#include "support/temporary_folder.h"

#ifdef FIBERIO_TEST_TLS
#include "fiberio/tls/authority.h"
#endif

namespace fiberio::test {
namespace {

constexpr std::size_t kMoreThanFits = StreamPair::kMoreThanFits;

struct Ends {
  template <class Kind>
  Ends(Kind first, Kind second)
      : near(std::make_unique<Kind>(std::move(first))),
        far(std::make_unique<Kind>(std::move(second))) {}

  std::unique_ptr<Stream> near;
  std::unique_ptr<Stream> far;
};

struct StreamKind {
  const char* name;
  Ends (*connect)(Runtime&);
  Backend backend = Backend::epoll;
};

std::ostream& operator<<(std::ostream& out, const StreamKind& kind) {
  return out << kind.name << (kind.backend == Backend::io_uring ? "_io_uring" : "");
}

Ends tcp_ends(Runtime& /*runtime*/) {
  StreamPair pair = StreamPair::connect();
  pair.shrink_buffers();
  return {std::move(pair.client), std::move(pair.server)};
}

std::pair<UnixStream, UnixStream> small_unix_pair() {
  auto pair = UnixStream::pair().value();
  EXPECT_OK(pair.first.set_buffer_sizes({.send = 64 * 1024}));
  return pair;
}

Ends unix_ends(Runtime& /*runtime*/) {
  auto pair = small_unix_pair();
  return {std::move(pair.first), std::move(pair.second)};
}

Ends memory_ends(Runtime& /*runtime*/) {
  auto pair = MemoryStream::pair();
  return {std::move(pair.first), std::move(pair.second)};
}

std::vector<StreamKind> kinds() {
  std::vector<StreamKind> all = {{"tcp", tcp_ends}, {"unix", unix_ends}, {"memory", memory_ends}};
#ifdef FIBERIO_TEST_TLS
  all.push_back(
      {"tls", [](Runtime& runtime) {
         const Authority authority;
         TlsEnds ends = shake_hands(
             runtime, tls::Client::create({.ca_file = authority.file()}).value(),
             tls::Server::create({.identities = {authority.issue("a", "DNS:a.test")}}).value(),
             small_unix_pair(), "a.test");
         return Ends(std::move(ends.client).value(), std::move(ends.server).value());
       }});
#endif
  std::vector<StreamKind> on_each_backend;
  for (const Backend backend : backends()) {
    for (const StreamKind& kind : all)
      on_each_backend.push_back({kind.name, kind.connect, backend});
  }
  return on_each_backend;
}

class StreamTest : public ::testing::TestWithParam<StreamKind> {
 protected:
  // A write_all from the near end that has sent some of its bytes and is waiting for room.
  Fiber<absl::Status> start_stalled_write() {
    return start([this] { return near_.write_all(std::string(kMoreThanFits, 'w')); });
  }

  // Returns once the call has finished or is waiting.
  template <class F>
  Fiber<ResultOf<F>> start(F call) {
    auto fiber = runtime_.spawn({.worker = 0}, std::move(call));
    settle();
    return fiber;
  }

  Runtime runtime_{{.workers = 2, .policy = work_stealing(), .backend = GetParam().backend}};
  Ends ends_ = GetParam().connect(runtime_);
  Stream& near_ = *ends_.near;
  Stream& far_ = *ends_.far;
};
INSTANTIATE_TEST_SUITE_P(, StreamTest, ::testing::ValuesIn(kinds()),
                         ::testing::PrintToStringParamName());

TEST_P(StreamTest, AReadWaitsForTheFirstByteAndOnlyAnEmptyReadIsRefused) {
  EXPECT_CODE(far_.read({}), kInvalidArgument);
  auto reader = start([&] { return read_some(far_); });
  EXPECT_OK(near_.write_all(""));
  EXPECT_EQ(near_.write("").value(), 0U);
  EXPECT_OK(far_.read_exact({}));
  EXPECT_EQ(near_.write("x").value(), 1U);
  EXPECT_EQ(reader.join().value(), "x");
}

TEST_P(StreamTest, WriteSendsWhatFitsAndSaysHowMuch) {
  const std::size_t sent = near_.write(std::string(kMoreThanFits, 'x')).value();
  EXPECT_GT(sent, 0U);
  EXPECT_LT(sent, kMoreThanFits);
  auto reader = runtime_.spawn([&] { return read_to_end(far_); });
  near_.close();
  EXPECT_EQ(reader.join().size(), sent);
}

TEST_P(StreamTest, ReadExactGathersPiecesAndTakesNoMore) {
  EXPECT_OK(near_.write_all("ab"));
  auto reader = start([&] { return read_exactly(far_, 4); });
  EXPECT_OK(near_.write_all("cdef"));
  EXPECT_EQ(reader.join().value(), "abcd");
  EXPECT_EQ(read_exactly(far_, 2).value(), "ef");
}

TEST_P(StreamTest, ReadExactLosesNothingToATimeout) {
  EXPECT_OK(near_.write_all("abc"));
  Timeout* limit = nullptr;
  auto reader = start([&] {
    Timeout timeout(1h);
    limit = &timeout;
    return read_exactly(far_, 6);
  });
  runtime_.spawn({.worker = 0}, [&] { limit->reset(0s); }).join();
  EXPECT_TIMED_OUT(reader.join());
  EXPECT_OK(near_.write_all("def"));
  EXPECT_OK(near_.shutdown_write());
  EXPECT_EQ(read_to_end(far_), "abcdef");
}

TEST_P(StreamTest, ReadExactTellsAnEarlyEndFromACleanOneAndLosesNothing) {
  EXPECT_OK(near_.write_all("abc"));
  EXPECT_OK(near_.shutdown_write());
  EXPECT_CODE(read_exactly(far_, 4), kDataLoss);
  EXPECT_EQ(read_exactly(far_, 3).value(), "abc");
  EXPECT_CODE(read_exactly(far_, 1), kOutOfRange);
}

TEST_P(StreamTest, BytesPutBackComeFirstAndTheLatestBeforeTheRest) {
  EXPECT_OK(near_.write_all("ef"));
  far_.unread("-cd");
  EXPECT_EQ(read_some(far_, 1).value(), "-");
  far_.unread("");
  far_.unread("ab");
  EXPECT_CODE(far_.read({}), kInvalidArgument);
  EXPECT_EQ(read_exactly(far_, 6).value(), "abcdef");
}

TEST_P(StreamTest, InterruptedCallsTransferNothingEvenWhenTheyNeedNotWait) {
  EXPECT_OK(near_.write_all("one"));
  EXPECT_EQ(read_some(far_, 1).value(), "o");
  {
    const Timeout timeout(0s);
    EXPECT_TIMED_OUT(read_some(far_));
    far_.unread("o");
    EXPECT_TIMED_OUT(read_some(far_));
    EXPECT_TIMED_OUT(near_.write("lost"));
    EXPECT_TIMED_OUT(near_.write_all("lost"));
    EXPECT_TIMED_OUT(near_.shutdown_write());
  }
  EXPECT_OK(near_.write_all("two"));
  near_.close();
  EXPECT_EQ(read_to_end(far_), "onetwo");
}

TEST_P(StreamTest, AfterAHalfCloseThePeerSeesTheEndAndCanStillReply) {
  EXPECT_OK(near_.write_all("request"));
  EXPECT_OK(near_.shutdown_write());
  EXPECT_ERRNO(near_.write("x"), EPIPE);
  EXPECT_EQ(read_to_end(far_), "request");
  EXPECT_EQ(read_some(far_).value(), "");
  EXPECT_OK(far_.write_all("reply"));
  far_.close();
  EXPECT_EQ(read_to_end(near_), "reply");
}

TEST_P(StreamTest, WritesToAPeerThatHasClosedEndInEpipe) {
  far_.close();
  absl::Status status;
  while (status.ok() || errno_of(status) == ECONNRESET) status = near_.write("x").status();
  EXPECT_ERRNO(status, EPIPE);
}

TEST_P(StreamTest, ConcurrentWriteAllCallsDoNotInterleave) {
  constexpr std::size_t kSize = kMoreThanFits / 2;
  const auto write = [&](char mark) { EXPECT_OK(near_.write_all(std::string(kSize, mark))); };
  std::vector<Fiber<>> fibers;
  for (const char mark : {'a', 'b'}) fibers.push_back(runtime_.spawn([&, mark] { write(mark); }));
  const std::jthread thread(write, 'c');
  settle();
  std::set<char> marks;
  for (int i = 0; i < 3; ++i) {
    const std::string message = read_exactly(far_, kSize).value();
    EXPECT_TRUE(message == std::string(kSize, message[0]));
    marks.insert(message[0]);
  }
  EXPECT_EQ(marks.size(), 3U);
  join_all(fibers);
}

TEST_P(StreamTest, AShutdownWaitsForAWriteUnderWay) {
  auto writer = start_stalled_write();
  auto closer = start([&] { return near_.shutdown_write(); });
  EXPECT_EQ(read_to_end(far_).size(), kMoreThanFits);
  EXPECT_OK(writer.join());
  EXPECT_OK(closer.join());
}

TEST_P(StreamTest, AfterATornWriteQueuedAndLaterWritesFailButReadsGoOn) {
  auto writer = start_stalled_write();
  auto queued = start([&] { return near_.write_all("queued"); });
  writer.cancel();
  EXPECT_CANCELLED(writer.join());
  EXPECT_CODE(queued.join(), kFailedPrecondition);
  EXPECT_CODE(near_.write("x"), kFailedPrecondition);
  EXPECT_OK(far_.write_all("reply"));
  EXPECT_EQ(read_exactly(near_, 5).value(), "reply");
}

TEST_P(StreamTest, FinishWaitsForAWriteUnderWayAndEndsTheStream) {
  auto writer = start_stalled_write();
  auto finisher = start([&] { return near_.finish(); });
  EXPECT_EQ(read_to_end(far_).size(), kMoreThanFits);
  far_.close();
  EXPECT_OK(writer.join());
  EXPECT_OK(finisher.join());
  EXPECT_ERRNO(near_.finish(), EBADF);
}

TEST_P(StreamTest, FinishReportsATornWriteAndStillCloses) {
  auto writer = start_stalled_write();
  writer.cancel();
  EXPECT_CANCELLED(writer.join());
  EXPECT_CODE(near_.finish(), kFailedPrecondition);
  EXPECT_ERRNO(read_some(near_), EBADF);
}

TEST_P(StreamTest, AWriterInterruptedBeforeItsTurnTearsNothing) {
  auto writer = start_stalled_write();
  auto queued = start([&] { return near_.write_all("queued"); });
  queued.cancel();
  EXPECT_CANCELLED(queued.join());
  EXPECT_OK(read_exactly(far_, kMoreThanFits));
  EXPECT_OK(writer.join());
  EXPECT_OK(near_.write_all("!"));
  EXPECT_EQ(read_some(far_).value(), "!");
}

TEST_P(StreamTest, ClosingFailsEveryWaitingCall) {
  EXPECT_OK(far_.write_all("half"));
  auto reader = start([&] { return read_exactly(near_, 8); });
  auto second_reader = start([&] { return read_some(near_); });
  auto writer = start_stalled_write();
  auto queued = start([&] { return near_.write_all("queued"); });
  near_.close();
  EXPECT_ERRNO(reader.join(), EBADF);
  EXPECT_ERRNO(second_reader.join(), EBADF);
  EXPECT_ERRNO(writer.join(), EBADF);
  EXPECT_ERRNO(queued.join(), EBADF);
  EXPECT_ERRNO(read_some(near_), EBADF);
}

TEST_P(StreamTest, ClosingFailsEveryLaterCallEvenWithBytesPutBack) {
  near_.unread("before");
  near_.close();
  near_.close();
  EXPECT_ERRNO(read_some(near_), EBADF);
  EXPECT_ERRNO(near_.write("x"), EBADF);
  EXPECT_ERRNO(near_.write_all("x"), EBADF);
  EXPECT_ERRNO(near_.shutdown_write(), EBADF);
}

TEST_P(StreamTest, DestructionFailsWaitingCalls) {
  auto reader = start([&] { return read_some(near_); });
  auto writer = start_stalled_write();
  start([&] { ends_.near.reset(); }).join();
  EXPECT_ERRNO(reader.join(), EBADF);
  EXPECT_ERRNO(writer.join(), EBADF);
}

TEST_P(StreamTest, CopyPassesEverythingOnReportsProgressAndLeavesItsTargetOpen) {
  const std::string data = noise(kMoreThanFits);
  Ends next = GetParam().connect(runtime_);
  Fiber<> writer = runtime_.spawn([&] {
    EXPECT_OK(near_.write_all(data));
    EXPECT_OK(near_.shutdown_write());
  });
  std::size_t progress = 0;
  auto copier = runtime_.spawn(
      [&] { return copy(far_, *next.near, [&](std::size_t size) { progress += size; }); });
  EXPECT_TRUE(read_exactly(*next.far, data.size()).value() == data);
  EXPECT_EQ(copier.join().value(), data.size());
  EXPECT_EQ(progress, data.size());
  EXPECT_OK(next.near->write_all("more"));
  writer.join();
}

TEST_P(StreamTest, CopyGivesBackWhatItCouldNotWrite) {
  auto narrow = MemoryStream::pair(4);
  EXPECT_OK(near_.write_all("0123456789"));
  EXPECT_OK(near_.shutdown_write());
  auto copier = start([&] { return copy(far_, narrow.first); });
  copier.cancel();
  EXPECT_CANCELLED(copier.join());
  EXPECT_EQ(read_some(narrow.second).value(), "0123");
  EXPECT_EQ(read_to_end(far_), "456789");
}

TEST_P(StreamTest, SendFileSaysHowFarItGotBeforeAnInterruptionAndCanGoOnFromThere) {
  const std::string data = noise(2 * kMoreThanFits);
  const TemporaryFolder folder;
  const File file = File::open(folder.file("f"), File::Mode::create).value();
  ASSERT_OK(file.write_at(0, data));
  auto sender = runtime_.spawn([&] {
    std::uint64_t sent = 0;
    {
      Timeout timeout(1h);
      EXPECT_TIMED_OUT(send_file(file, near_, {}, [&](std::size_t size) {
        sent += size;
        timeout.reset(0s);
      }));
    }
    return sent + send_file(file, near_, {.offset = sent}).value();
  });
  EXPECT_TRUE(read_exactly(far_, data.size()).value() == data);
  EXPECT_EQ(sender.join(), data.size());
}

TEST(MemoryStreamTest, EachDirectionHoldsItsCapacityWhichCannotBeZero) {
  auto [near, far] = MemoryStream::pair(3);
  EXPECT_EQ(near.write("abcd").value(), 3U);
  EXPECT_EQ(far.write("efgh").value(), 3U);
  EXPECT_THROW(MemoryStream::pair(0), std::invalid_argument);
}

TEST(MemoryStreamTest, AssignmentClosesTheFormerEndAndCarriesBytesPutBack) {
  auto [target, former_peer] = MemoryStream::pair();
  auto [source, peer] = MemoryStream::pair();
  target.unread("stale");
  source.unread("ab");
  target = std::move(source);
  EXPECT_EQ(read_to_end(former_peer), "");
  EXPECT_ERRNO(read_some(source), EBADF);
  EXPECT_ERRNO(source.write_all("x"), EBADF);
  EXPECT_OK(peer.write_all("cd"));
  EXPECT_EQ(read_exactly(target, 4).value(), "abcd");
}

}  // namespace
}  // namespace fiberio::test
