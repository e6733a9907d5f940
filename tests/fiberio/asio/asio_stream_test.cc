// The http example's tests cover AsioStream under Beast, which is slow to compile.

#include <array>
#include <cerrno>
#include <string>
#include <vector>

#include <boost/asio/error.hpp>

#include <fiberio/asio.h>
#include <fiberio/testing.h>

#include "support/behaviour.h"
#include "support/streams.h"

namespace fiberio::test {
namespace {

namespace asio = boost::asio;
using boost::beast::role_type;
using boost::system::error_code;
using Pieces = std::vector<asio::const_buffer>;

class AsioStreamTest : public ::testing::Test {
 protected:
  error_code read_error() {
    error_code error;
    EXPECT_EQ(stream_.read_some(asio::buffer(bytes_), error), 0);
    return error;
  }

  std::pair<MemoryStream, MemoryStream> ends_ = MemoryStream::pair(1000);
  MemoryStream& peer_ = ends_.second;
  AsioStream stream_{ends_.first};
  std::array<char, 16> bytes_ = {};
};

// Takes every write whole, and fails every read without an errno.
struct RecordingStream final : Stream {
  absl::StatusOr<std::size_t> read_some(std::span<char>) override {
    return absl::DataLossError("cut short");
  }
  absl::StatusOr<std::size_t> write(std::string_view data) override {
    return writes.emplace_back(data).size();
  }
  absl::Status write_all(std::string_view data) override { return write(data).status(); }
  absl::Status shutdown_write() override { return absl::OkStatus(); }
  void close() override {}

  std::vector<std::string> writes;
};

TEST_F(AsioStreamTest, ReadsIntoTheFirstBufferWithRoomAndThenReportsTheEnd) {
  ASSERT_OK(peer_.write_all("hello"));
  peer_.close();
  error_code error = asio::error::fault;
  const std::array<asio::mutable_buffer, 2> buffers = {{{}, asio::buffer(bytes_)}};
  EXPECT_EQ(stream_.read_some(buffers, error), 5);
  EXPECT_FALSE(error);
  EXPECT_STREQ(bytes_.data(), "hello");
  EXPECT_EQ(read_error(), asio::error::eof);
  EXPECT_CODE(from_asio(read_error()), kOutOfRange);
  EXPECT_THROW(stream_.read_some(buffers), boost::system::system_error);
}

TEST_F(AsioStreamTest, EmptyBuffersTransferNothingAtOnce) {
  EXPECT_EQ(stream_.read_some(asio::mutable_buffer()), 0);
  EXPECT_EQ(stream_.write_some(Pieces(3)), 0);
}

TEST_F(AsioStreamTest, GathersPiecesIntoOneWriteUpTo64KiB) {
  RecordingStream recording;
  AsioStream stream(recording);
  const std::string large = noise(100'000);
  EXPECT_EQ(stream.write_some(Pieces{{"ab", 2}, {}, {"cd", 2}}), 4);
  EXPECT_EQ(stream.write_some(Pieces(5000, {"x", 1})), 5000);
  EXPECT_EQ(stream.write_some(Pieces{{"ab", 2}, asio::buffer(large)}), 65'536);
  EXPECT_EQ(stream.write_some(Pieces{asio::buffer(large), {"ab", 2}}), large.size());
  EXPECT_TRUE(recording.writes ==
              (std::vector<std::string>{"abcd", std::string(5000, 'x'),
                                        "ab" + large.substr(0, 65'534), large}));
}

TEST_F(AsioStreamTest, AWriteThatTimesOutCanBeResumedFromItsCount) {
  const std::string data = noise(1500);
  const Pieces halves = {asio::buffer(data, 750), asio::buffer(data) + 750};
  ASSERT_EQ(stream_.write_some(halves), 1000);
  const Pieces rest = {halves[1] + 250};
  {
    const Timeout timeout(1ms);
    error_code error;
    EXPECT_EQ(stream_.write_some(rest, error), 0);
    EXPECT_EQ(error, asio::error::timed_out);
    EXPECT_TIMED_OUT(from_asio(error));
  }
  const std::string first = read_exactly(peer_, 1000).value();
  ASSERT_EQ(stream_.write_some(rest), 500);
  EXPECT_TRUE(first + read_exactly(peer_, 500).value() == data);
}

TEST_F(AsioStreamTest, ACancellationIsOperationAborted) {
  Runtime runtime({.workers = 1});
  auto reader = runtime.spawn([&] {
    EXPECT_EQ(read_error(), asio::error::operation_aborted);
    EXPECT_CANCELLED(from_asio(read_error()));
    EXPECT_ERRNO(from_asio(asio::error::timed_out), ETIMEDOUT);
  });
  reader.cancel();
  reader.join();
  EXPECT_ERRNO(from_asio(asio::error::operation_aborted), ECANCELED);
}

TEST_F(AsioStreamTest, AnErrorKeepsItsErrno) {
  peer_.close();
  error_code error;
  stream_.write_some(asio::buffer(bytes_), error);
  EXPECT_EQ(error, asio::error::broken_pipe);
  EXPECT_ERRNO(from_asio(error), EPIPE);
  EXPECT_OK(from_asio({}));
}

TEST_F(AsioStreamTest, AnErrorWithoutAnErrnoKeepsItsCodeAndIsThrownWithItsMessage) {
  RecordingStream recording;
  stream_ = AsioStream(recording);
  EXPECT_CODE(from_asio(read_error()), kDataLoss);
  EXPECT_MENTIONS(
      what_is_thrown<boost::system::system_error>([&] { stream_.read_some(asio::buffer(bytes_)); }),
      "cut short");
}

// This also shows that an AsioStream works in a simulation.
TEST(AsioStreamTeardown, AServerClosesAtOnceAndAClientWaitsForThatOrFiveSeconds) {
  EXPECT_OK(testing::simulate(1, [] {
    const auto time_teardown = [](role_type role, Stream& end) {
      const TimePoint start = now();
      AsioStream stream(end);
      error_code error = asio::error::fault;
      teardown(role, stream, error);
      EXPECT_FALSE(error);
      EXPECT_ERRNO(read_some(end), EBADF);
      return (now() - start) / 1s;
    };
    auto [server, client] = MemoryStream::pair();
    EXPECT_OK(server.write_all("late"));
    EXPECT_EQ(time_teardown(role_type::server, server), 0);
    EXPECT_EQ(time_teardown(role_type::client, client), 0);
    auto [silent, patient] = MemoryStream::pair();
    EXPECT_EQ(time_teardown(role_type::client, patient), 5);
    return absl::OkStatus();
  }));
}

}  // namespace
}  // namespace fiberio::test
