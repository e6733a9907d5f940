#include "blocking/blocking_call.h"

#include <poll.h>

#include <memory>

#include "support/behaviour.h"
#include "support/gate.h"

namespace fiberio::test {
namespace {

TEST(BlockingThreadTest, CancellingEndsACallThatIsBlockedInTheKernel) {
  detail::BlockingThread thread("blocked", [] { poll(nullptr, 0, -1); });
  EXPECT_OK(thread.call().started.wait());
  thread.cancel();
  EXPECT_FALSE(thread.call().finished.is_set());
}

TEST(BlockingThreadTest, ACallThatIsLeftBehindRunsOnAndThenFreesWhatItOwns) {
  const auto gate = std::make_shared<Gate>();
  {
    const detail::BlockingThread thread("left behind", [gate] { gate->block_until_open(); });
  }
  EXPECT_EQ(gate.use_count(), 2);
  gate->open();
  EXPECT_TRUE(eventually([&] { return gate.use_count() == 1; }));
}

}  // namespace
}  // namespace fiberio::test
