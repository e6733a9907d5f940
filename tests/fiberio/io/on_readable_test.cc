#include <cerrno>
#include <deque>
#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "support/behaviour.h"
#include "support/descriptors.h"
#include "support/streams.h"

namespace fiberio::test {
namespace {

// A stream of a user's own, which knows nothing of select.
class PassThrough : public Stream {
 public:
  explicit PassThrough(std::unique_ptr<Stream> inner) : inner_(std::move(inner)) {}

  absl::StatusOr<std::size_t> write(std::string_view data) override { return inner_->write(data); }
  absl::Status write_all(std::string_view data) override { return inner_->write_all(data); }
  absl::Status shutdown_write() override { return inner_->shutdown_write(); }
  void close() override { inner_->close(); }

 protected:
  absl::StatusOr<std::size_t> read_some(std::span<char> buffer) override {
    return inner_->read(buffer);
  }

  std::unique_ptr<Stream> inner_;
};

class SelectablePassThrough final : public PassThrough {
 public:
  using PassThrough::PassThrough;

 private:
  absl::StatusOr<bool> check_readable(ReadCheck& check) override {
    return check.is_readable(*inner_);
  }
};

class OnReadableTest : public Behaviour {
 protected:
  using Body = std::function<void(Stream& near, Stream& far)>;

  // Runs the body on each kind of stream, first on this thread and then on a fiber.
  void on_each_stream(const Body& body) {
    const auto on_each = [&] {
      StreamPair tcp = StreamPair::connect();
      body(tcp.client, tcp.server);
      fiberio::Pipe pipe = make_pipe().value();
      body(pipe.reader, pipe.writer);
      auto memory = MemoryStream::pair();
      body(memory.first, memory.second);
      auto local = UnixStream::pair().value();
      SelectablePassThrough own(std::make_unique<UnixStream>(std::move(local.first)));
      body(own, local.second);
    };
    Runtime& fibers = runtime();
    on_each();
    fibers.run(on_each);
  }

  static bool is_ready(auto& source) {
    return select(on_readable(source), otherwise()).value() == 0;
  }

  // Has another fiber call `cause`, usually once the select waits.
  void expect_woken(Stream& stream, const std::function<void()>& cause) {
    Fiber<> causing = runtime().spawn([&] {
      EXPECT_OK(this_fiber::sleep_for(100us));
      cause();
    });
    int calls = 0;
    EXPECT_OK(select(on_readable(stream, [&] { ++calls; }), on_readable(stream, [&] { ++calls; })));
    EXPECT_EQ(calls, 1);
    causing.join();
  }
};
INSTANTIATE_TEST_SUITE_P(, OnReadableTest, ::testing::ValuesIn(configs({2})),
                         ::testing::PrintToStringParamName());

TEST_P(OnReadableTest, ItWaitsForBytesAndConsumesNone) {
  on_each_stream([&](Stream& near, Stream& far) {
    EXPECT_FALSE(is_ready(near));
    {
      const Timeout timeout(100us);
      EXPECT_TIMED_OUT(select(on_readable(near)));
    }
    expect_woken(near, [&] { EXPECT_OK(far.write_all("ab")); });
    EXPECT_EQ(read_some(near, 1).value(), "a");
    EXPECT_TRUE(is_ready(near));
    EXPECT_EQ(read_some(near).value(), "b");
    EXPECT_FALSE(is_ready(near));
  });
}

TEST_P(OnReadableTest, BytesThatWerePutBackOrBufferedCount) {
  on_each_stream([&](Stream& near, Stream& /*far*/) {
    near.unread("one\ntwo\n");
    EXPECT_TRUE(is_ready(near));
    BufferedReader reader(near);
    for (const char* line : {"one", "two"}) {
      EXPECT_TRUE(is_ready(reader));
      EXPECT_EQ(reader.read_line().value(), line);
      EXPECT_FALSE(is_ready(near));
    }
    EXPECT_FALSE(is_ready(reader));
  });
}

TEST_P(OnReadableTest, TheEndCounts) {
  on_each_stream([&](Stream& near, Stream& far) {
    expect_woken(near, [&] { far.close(); });
    EXPECT_EQ(read_some(near).value(), "");
  });
}

TEST_P(OnReadableTest, ACloseCountsAndIsLeftForTheReadToReport) {
  on_each_stream([&](Stream& near, Stream& /*far*/) {
    expect_woken(near, [&] { near.close(); });
    EXPECT_TRUE(is_ready(near));
    EXPECT_ERRNO(read_some(near), EBADF);
  });
}

TEST_P(OnReadableTest, AResetCountsAndIsLeftForTheReadToReport) {
  StreamPair pair = StreamPair::connect();
  runtime().run([&] { expect_woken(pair.client, [&] { abort_connection(pair.server); }); });
  EXPECT_ERRNO(read_some(pair.client), ECONNRESET);
}

TEST_P(OnReadableTest, AListOfSocketsGivesJustThoseThatHaveBytes) {
  runtime().run([] {
    std::deque<std::pair<UnixStream, UnixStream>> pairs;
    std::vector<AnyCase> cases;
    for (int index = 0; index < 12; ++index) {
      Stream& near = pairs.emplace_back(UnixStream::pair().value()).first;
      cases.emplace_back(on_readable(near, [&near] { EXPECT_EQ(read_some(near).value(), "x"); }));
    }
    for (const std::size_t first : {0, 10, 4, 4}) {
      Fiber<> writer = spawn([&] {
        for (const std::size_t each : {first, first + 1}) {
          EXPECT_OK(pairs[each].second.write_all("x"));
        }
      });
      EXPECT_EQ(select(cases).value() + select(cases).value(), 2 * first + 1);
      writer.join();
    }
    cases.emplace_back(otherwise());
    EXPECT_EQ(select(cases).value(), pairs.size());
  });
}

TEST(OnReadableOnAThreadTest, AStreamThatWasMovedFromIsReady) {
  auto local = UnixStream::pair().value();
  auto memory = MemoryStream::pair();
  const auto taken = std::make_pair(std::move(local.first), std::move(memory.first));
  EXPECT_OK(select(on_readable(local.first)));
  EXPECT_OK(select(on_readable(memory.first)));
}

TEST(OnReadableOnAThreadTest, AStreamThatKnowsNothingOfSelectIsRefusedByName) {
  PassThrough own(std::make_unique<MemoryStream>(MemoryStream::pair().first));
  const absl::Status status = select(on_readable(own), otherwise()).status();
  EXPECT_CODE(status, kUnimplemented);
  EXPECT_MENTIONS(status, "check_readable");
  EXPECT_EQ(select(on_readable(own).when(false), otherwise()).value(), 1);
}

TEST(OnReadableOnAThreadTest, OneThatNamesNothingToWaitForFailsAndDoesNotHang) {
  struct Forgetful final : PassThrough {
    using PassThrough::PassThrough;
    absl::StatusOr<bool> check_readable(ReadCheck& /*check*/) override { return false; }
  } own(nullptr);
  EXPECT_CODE(select(on_readable(own)), kFailedPrecondition);
}

}  // namespace
}  // namespace fiberio::test
