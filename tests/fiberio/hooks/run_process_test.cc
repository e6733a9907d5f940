#include <csignal>
#include <string>

#include "support/behaviour.h"

namespace fiberio::test {
namespace {

TEST(RunProcessOnHooksTest, ChildrenRunFailAndAreKilledAsWithoutThem) {
  Runtime({.workers = 1, .hooks = true}).run([] {
    const Signals caught = Signals::catch_these({SIGTERM}).value();
    Process child = Process::start({"sleep", "1000"}).value();
    auto waiter = spawn([&] { return child.wait(); });
    const RunProcessOptions options = {.input = std::string(300'000, 'x')};
    EXPECT_TRUE(run_process({"cat"}, options).value().out == options.input);
    EXPECT_ERRNO(run_process({"no-such-program"}), ENOENT);
    EXPECT_OK(child.signal(SIGTERM));
    EXPECT_EQ(waiter.join().value().signal, SIGTERM);
    const Timeout timeout(5ms);
    EXPECT_TIMED_OUT(run_process({"sleep", "1000"}));
  });
}

}  // namespace
}  // namespace fiberio::test
