#include <chrono>
#include <limits>

#include <gtest/gtest.h>

#include <fiberio/reactor/detail/timespec.h>

#include "support/behaviour.h"

namespace fiberio::test {
namespace {

TEST(TimespecTest, ATimeSurvivesTheRoundTripAndANegativeOneBecomesZero) {
  EXPECT_EQ(detail::to_duration(detail::to_timespec(3s + 1999ns)), 3s + 1999ns);
  EXPECT_EQ(detail::to_duration(detail::to_timeval(3s + 1999ns)), 3s + 1us);
  EXPECT_EQ(detail::to_duration(detail::to_timespec(-1ns)), 0ns);
}

TEST(TimespecTest, ATimeTooLongToFitSaturates) {
  constexpr auto kLongest = std::chrono::nanoseconds::max();
  timespec time = detail::to_timespec(kLongest);
  ++time.tv_nsec;
  EXPECT_EQ(detail::to_duration(time), kLongest);
  time.tv_sec = std::numeric_limits<time_t>::max();
  EXPECT_EQ(detail::to_duration(time), kLongest);
}

}  // namespace
}  // namespace fiberio::test
