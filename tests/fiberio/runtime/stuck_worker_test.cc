#include "support/behaviour.h"
#include "support/descriptors.h"
#include "support/gate.h"

namespace fiberio::test {
namespace {

// Two workers, of which the first is stuck and has the descriptors and timers.
class StuckWorkerTest : public Behaviour {
 protected:
  // Has `wait` park on worker 0, and gets that worker stuck.
  template <class Wait>
  Fiber<ResultOf<Wait>> park_and_get_stuck(Wait wait) {
    const StuckWorker elsewhere(runtime(), 1);
    auto fiber = runtime().spawn(std::move(wait));
    settle();
    stuck_.emplace(runtime(), 0);
    return fiber;
  }

  std::optional<StuckWorker> stuck_;
};
INSTANTIATE_TEST_SUITE_P(, StuckWorkerTest,
                         ::testing::Values(Config{"fifo", fifo, 2},
                                           Config{"work_stealing", work_stealing, 2}),
                         ::testing::PrintToStringParamName());

TEST_P(StuckWorkerTest, ItsDescriptorsAreServedByAnIdleOne) {
  StreamPair pair = StreamPair::connect();
  auto echo = park_and_get_stuck([&] { return copy(pair.server, pair.server); });
  for (const char* word : {"one", "two", "three"}) {
    ASSERT_OK(pair.client.write_all(word));
    EXPECT_EQ(read_some(pair.client).value(), word);
  }
  pair.client.close();
  EXPECT_OK(echo.join());
}

TEST_P(StuckWorkerTest, ItsTimersAreFiredByAnIdleOneAndLaterOnesStillWakeIt) {
  auto sleeper = park_and_get_stuck([] {
    const int before = this_fiber::worker();
    EXPECT_OK(this_fiber::sleep_for(100ms));
    return before;
  });
  EXPECT_EQ(sleeper.join(), 0);
  stuck_.reset();
  // The other worker has taken the event of this one's alarm.
  EXPECT_OK(runtime().spawn({.worker = 0}, [] { return this_fiber::sleep_for(1ms); }).join());
}

}  // namespace
}  // namespace fiberio::test
