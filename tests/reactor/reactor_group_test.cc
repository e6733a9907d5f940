#include <poll.h>
#include <sys/resource.h>

#include <chrono>
#include <deque>
#include <optional>
#include <system_error>
#include <vector>

#include <gtest/gtest.h>

#include <fiberio/reactor/detail/reactor.h>

#include "support/behaviour.h"
#include "support/gate.h"

namespace fiberio::test {
namespace {

using detail::Reactor;
using detail::ReactorGroup;

bool has_event(const Reactor& reactor, std::chrono::milliseconds within = 0ms) {
  pollfd entry = {.fd = reactor.fd(), .events = POLLIN, .revents = 0};
  return poll(&entry, 1, static_cast<int>(within.count())) == 1;
}

void take_events(Reactor& reactor) {
  reactor.collect(false);
  reactor.deliver();
  reactor.note_time(now());
}

// The first reactor and the last share a timerfd.
class ReactorGroupTest : public ::testing::Test {
 protected:
  ReactorGroupTest() {
    for (int i = 0; i <= ReactorGroup::kMaxTimers; ++i)
      reactors_.emplace_back(group_, nullptr, true);
  }

  Reactor& first() { return reactors_.front(); }
  Reactor& last() { return reactors_.back(); }

  ReactorGroup group_;
  std::deque<Reactor> reactors_;
};

TEST_F(ReactorGroupTest, EachTickleReachesOneReactorOnce) {
  for (int round = 0; round < 3; ++round) {
    first().tickle();
    for (const Reactor& each : reactors_) EXPECT_EQ(has_event(each), &each == &first());
    take_events(first());
    EXPECT_FALSE(has_event(first()));
  }
}

TEST_F(ReactorGroupTest, AnExpiryThatIsNotYetCollectedSurvivesASharersNextAlarm) {
  for (const bool sharer_has_seen_it : {false, true}) {
    first().set_alarm(now());
    ASSERT_TRUE(has_event(first(), 10s));
    if (sharer_has_seen_it) take_events(last());
    last().set_alarm(now() + 1h);
    EXPECT_TRUE(has_event(first(), 10s));
    take_events(first());
  }
}

TEST_F(ReactorGroupTest, ASharerThatClearsItsAlarmLeavesTheOthers) {
  first().set_alarm(now() + 5ms);
  last().set_alarm(TimePoint::max());
  EXPECT_TRUE(has_event(first(), 10s));
}

TEST_F(ReactorGroupTest, AnAlarmDoesNotDependOnAnEarlierSharerComingBack) {
  const TimePoint deadline = now() + 20ms;
  last().set_alarm(deadline);
  first().set_alarm(now());
  do {
    last().set_alarm(deadline);
    ASSERT_TRUE(has_event(last(), 10s));
    take_events(last());
  } while (now() < deadline);
  last().set_alarm(TimePoint::max());
  EXPECT_FALSE(has_event(last()));
}

using ManyWorkersTest = OnEachBackend;
FIBERIO_ON_EACH_BACKEND(ManyWorkersTest);

TEST_P(ManyWorkersTest, WorkersThatShareATimerAllWakeWhileAnotherSharerIsStuck) {
  constexpr int kStride = ReactorGroup::kMaxTimers;
  std::optional<Runtime> runtime;
  try {
    runtime.emplace(RuntimeOptions{.workers = (3 * kStride) + 1, .backend = GetParam()});
  } catch (const std::system_error& error) {
    GTEST_SKIP() << error.what();  // So many rings may exceed RLIMIT_MEMLOCK.
  }
  const StuckWorker stuck(*runtime, 0);
  std::vector<Fiber<>> sleepers;
  for (int sharer = 1; sharer <= 3; ++sharer) {
    sleepers.push_back(runtime->spawn({.worker = sharer * kStride}, [sharer] {
      for (int i = 0; i < scaled(2000); ++i) {
        EXPECT_OK(this_fiber::sleep_for(i * sharer % 7 * 20us));
      }
    }));
  }
  const Timeout timeout(60s);
  join_all(sleepers);
}

void start_384_workers_under_the_usual_limit() {
  const rlimit limit = {.rlim_cur = 1024, .rlim_max = 1024};
  ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &limit), 0);
  Runtime runtime({.workers = 384});
  EXPECT_OK(runtime.spawn({.worker = 383}, [] { return this_fiber::sleep_for(1ms); }).join());
  EXPECT_LT(open_descriptors().size(), 512U);
}

TEST(ManyWorkersDeathTest, ARuntimeOf384WorkersLeavesOverHalfOfTheUsualDescriptors) {
  EXPECT_PASSES_IN_CHILD(start_384_workers_under_the_usual_limit());
}

}  // namespace
}  // namespace fiberio::test
