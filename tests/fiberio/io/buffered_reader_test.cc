#include <array>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <random>
#include <string>
#include <utility>

#include "fuzz/reader_model.h"
#include "support/behaviour.h"
#include "support/streams.h"

namespace fiberio::test {
namespace {

class BufferedReaderTest : public ::testing::Test {
 protected:
  void send(std::string_view data) { EXPECT_OK(ends_.first.write_all(data)); }
  void send_last(std::string_view data) {
    send(data);
    ends_.first.close();
  }

  // The call's result if it needs no more input, and otherwise kCancelled.
  template <class F>
  absl::StatusOr<std::string> without_more_input(F call) {
    auto fiber = runtime_.spawn(call);
    settle();
    fiber.cancel();
    return fiber.join();
  }

  Runtime runtime_{{.workers = 1}};
  std::pair<MemoryStream, MemoryStream> ends_ = MemoryStream::pair(std::size_t{256} * 1024);
  Stream& stream_ = ends_.second;
};

TEST_F(BufferedReaderTest, LinesEndInLfOrCrlfAndTheLastNeedsNoEnding) {
  send_last("a\nb\r\n\n\r\nc\rd\r\r\nlast\r");
  BufferedReader reader(stream_);
  for (const char* line : {"a", "b", "", "", "c\rd\r", "last\r"}) {
    EXPECT_EQ(reader.read_line().value(), line);
  }
  EXPECT_CODE(reader.read_line(), kOutOfRange);
}

TEST_F(BufferedReaderTest, ACrlfSplitAcrossReadsEndsALineOfExactlyTheLimit) {
  BufferedReader reader(stream_, 4);
  send("full\r");
  auto line = runtime_.spawn([&] { return reader.read_line(); });
  settle();
  send("\n");
  EXPECT_EQ(line.join().value(), "full");
}

TEST_F(BufferedReaderTest, ALinePastTheLimitIsRefusedWithoutWaitingForItsEnd) {
  BufferedReader reader(stream_, 4);
  const auto read = [&] { return reader.read_line(); };
  send("full");
  EXPECT_CANCELLED(without_more_input(read));
  send("!");
  const absl::Status refusal = without_more_input(read).status();
  EXPECT_CODE(refusal, kResourceExhausted);
  EXPECT_MENTIONS(refusal, "limit of 4");
  EXPECT_EQ(reader.buffered(), "full!");
}

TEST_F(BufferedReaderTest, ARecordIsRefusedOnceItsTailCannotBeTheDelimiter) {
  BufferedReader reader(stream_, 4);
  const auto read = [&] { return reader.read_until("<->"); };
  send("full<-");
  EXPECT_CANCELLED(without_more_input(read));
  send("-");
  EXPECT_CODE(without_more_input(read), kResourceExhausted);
}

TEST_F(BufferedReaderTest, TheDefaultLimitIs64KibAndDoesNotApplyToCounts) {
  const std::string longest(std::size_t{64} * 1024, 'x');
  send_last(longest + "\n" + longest + "x\n");
  BufferedReader reader(stream_);
  EXPECT_TRUE(reader.read_line().value() == longest);
  EXPECT_CODE(reader.read_line(), kResourceExhausted);
  EXPECT_TRUE(reader.read_exact(longest.size() + 2).value() == longest + "x\n");
}

TEST_F(BufferedReaderTest, AnUnfinishedRecordIsDataLossAndAHugeCountReservesNothing) {
  send_last("a;rest");
  BufferedReader reader(stream_);
  EXPECT_EQ(reader.read_until(";").value(), "a");
  EXPECT_CODE(reader.read_until(";"), kDataLoss);
  EXPECT_CODE(reader.read_exact(SIZE_MAX), kDataLoss);
  EXPECT_EQ(reader.read_exact(4).value(), "rest");
  EXPECT_CODE(reader.read_until(";"), kOutOfRange);
  EXPECT_CODE(reader.read_exact(1), kOutOfRange);
}

TEST_F(BufferedReaderTest, ATimeoutKeepsWhatWasBufferedAndPersists) {
  BufferedReader reader(stream_);
  send("one\nhal");
  EXPECT_EQ(reader.fill().value(), 7U);
  {
    const Timeout timeout(0s);
    std::array<char, 1> byte = {};
    EXPECT_TIMED_OUT(reader.read_line());
    EXPECT_TIMED_OUT(reader.read_until("n"));
    EXPECT_TIMED_OUT(reader.read_exact(1));
    EXPECT_TIMED_OUT(reader.read(byte));
  }
  EXPECT_EQ(reader.read_line().value(), "one");
  {
    const Timeout timeout(1ms);
    EXPECT_TIMED_OUT(reader.read_line());
  }
  send("f\n");
  EXPECT_EQ(reader.read_line().value(), "half");
}

TEST_F(BufferedReaderTest, AnEmptyDelimiterOrBufferIsRefused) {
  BufferedReader reader(stream_);
  EXPECT_CODE(reader.read_until(""), kInvalidArgument);
  EXPECT_CODE(reader.read({}), kInvalidArgument);
}

TEST_F(BufferedReaderTest, DestructionGivesTheRestBackToTheStream) {
  send_last("header\nbody");
  EXPECT_EQ(BufferedReader(stream_).read_line().value(), "header");
  EXPECT_EQ(read_to_end(stream_), "body");
}

TEST_F(BufferedReaderTest, AStreamClosedBeforeItsReaderIsDestroyedStaysClosed) {
  send("header\nbody");
  {
    BufferedReader reader(stream_);
    EXPECT_EQ(reader.read_line().value(), "header");
    stream_.close();
  }
  EXPECT_ERRNO(read_some(stream_), EBADF);
}

TEST(BufferedReaderPropertyTest, ItAgreesWithTheReferenceHoweverTheInputIsChopped) {
  for (int seed = 1; seed <= rounds_of(3000); ++seed) {
    std::mt19937 random(seed);
    const Choose choose = [&](std::size_t most) { return random() % (most + 1); };
    // Long runs make the buffer move, grow and shrink.
    const bool is_long = seed % 20 == 0;
    std::string input;
    for (std::size_t i = choose(200); i > 0; --i) {
      input += "aaab\r\r\n"[choose(7)];
      if (is_long && choose(40) == 0) input.append(choose(90'000), '.');
    }
    const std::size_t limit = choose(is_long ? 150'000 : 24);
    ASSERT_EQ(compare_with_reference(input, limit, choose(80), choose), "") << "seed " << seed;
  }
}

}  // namespace
}  // namespace fiberio::test
