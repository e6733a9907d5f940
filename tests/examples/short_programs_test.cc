#include <filesystem>
#include <iterator>
#include <string>
#include <vector>

#include <gtest/gtest.h>

#include <fiberio/runtime/backend.h>

#include "child_process.h"
#include "support/scale.h"

namespace fiberio::test {
namespace {

void expect_output(const std::string& example, const std::string& expected,
                   const std::vector<std::string>& flags = {}) {
  const ChildProcess::Outcome outcome = ChildProcess(example, flags).wait();
  EXPECT_EQ(outcome.status, 0);
  EXPECT_EQ(outcome.out, expected);
  EXPECT_EQ(outcome.err, "");
}

TEST(HelloExample, JoinsAFiberAndTimesOut) {
  expect_output("hello",
                "the answer is 42\n"
                "an hour was too long to wait\n");
}

TEST(PriorityExample, RunsTheHighestFirstAndEqualsInArrivalOrder) {
  expect_output("priority",
                "9: send a heartbeat\n"
                "5: answer the first request\n"
                "5: answer the second request\n"
                "1: compact the log\n");
}

TEST(DeadlineExample, RunsTheEarliestDeadlineFirst) {
  expect_output("deadline",
                "1 min: send a heartbeat\n"
                "5 min: renew the lease\n"
                "15 min: write a snapshot\n"
                "60 min: compact the log\n");
}

TEST(PipelineExample, PassesEveryNumberThroughItsStages) {
  expect_output("pipeline", "1229 primes below 10000; the largest is 9973\n");
}

TEST(ExploreExample, FindsTheRaceReplaysItAndPassesTheMendedCode) {
  expect_output("explore",
                "racy: seed 5 fails (replay it with FIBERIO_SEED=5): overdrawn\n"
                "replayed: overdrawn\n"
                "mended: OK\n");
}

class ExampleOn : public ::testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    const absl::Status usable = check_backend(parse_backend(GetParam()).value());
    if (!usable.ok()) GTEST_SKIP() << usable;
  }

  static std::vector<std::string> flags() { return {"--backend=" + GetParam()}; }
};

INSTANTIATE_TEST_SUITE_P(, ExampleOn, ::testing::Values("epoll", "io_uring"),
                         [](const auto& test) { return test.param; });

TEST_P(ExampleOn, FanoutHedgesRetriesAndGivesUpAtTheOverallDeadline) {
  expect_output("fanout",
                "healthy: primary answered 'ping'\n"
                "hedged: backup answered 'ping'\n"
                "retried: primary answered 'ping'\n"
                "down: no answer\n"
                "overall: DEADLINE_EXCEEDED\n",
                flags());
}

TEST_P(ExampleOn, LibuvRunsBothKindsOfTimerAndSocketOnOneThreadWithoutSpinning) {
  ChildProcess example("libuv", flags());
  EXPECT_EQ(example.read_line(), "libuv: timer fired, sending 1");
  const std::filesystem::directory_iterator threads("/proc/" + std::to_string(example.pid()) +
                                                    "/task");
  EXPECT_LE(std::distance(begin(threads), end(threads)), kSanitized ? 2 : 1);  // TSan has one.

  const std::string expected =
      "fiber: slept, returning 1\n"
      "libuv: got 1 back\n"
      "libuv: timer fired, sending 2\n"
      "fiber: slept, returning 2\n"
      "libuv: got 2 back\n"
      "libuv: timer fired, sending 3\n"
      "fiber: slept, returning 3\n"
      "libuv: got 3 back\n"
      "calls to poll_once: ";
  const ChildProcess::Outcome outcome = example.wait();
  EXPECT_EQ(outcome.status, 0);
  EXPECT_EQ(outcome.err, "");
  ASSERT_EQ(outcome.out.substr(0, expected.size()), expected);
  // A few for each of the fiber's waits. Spinning through the pauses would make thousands.
  EXPECT_LT(std::stoi(outcome.out.substr(expected.size())), 100);
}

}  // namespace
}  // namespace fiberio::test
