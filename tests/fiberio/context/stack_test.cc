#include <sys/mman.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <fstream>
#include <functional>
#include <memory>
#include <string>
#include <system_error>
#include <thread>
#include <vector>

#include "support/behaviour.h"
#include "support/refuse_syscall.h"

namespace fiberio::test {
namespace {

constexpr std::size_t kKiB = 1024;
constexpr std::size_t kMiB = 1024 * kKiB;

// Recurses, a page at a time, until it has touched this much stack.
[[gnu::noinline]] std::size_t use_stack(std::size_t bytes) {
  // Unlike an array, this stays on the real stack under ASan.
  auto* page = static_cast<volatile char*>(__builtin_alloca(4 * kKiB));
  page[0] = 1;
  return (bytes > 4 * kKiB ? use_stack(bytes - 4 * kKiB) : 0) + page[0] * 4 * kKiB;
}

void overflow() { use_stack(SIZE_MAX); }

// Without stack probes this would land far beyond the guard.
void overflow_in_one_frame() {
  volatile char frame[4 * kMiB];
  frame[0] = 1;
  frame[1] = frame[0];
}

class OverflowDeathTest : public ::testing::TestWithParam<const char*> {
 protected:
  // Runs `body` in a fiber named "digger" that has parked neighbours, and a stack that may be used.
  static void dig(RuntimeOptions options, SpawnOptions spawn_options, void (*body)()) {
    if (GetParam() == std::string_view("mprotect")) imitate_an_old_kernel();
    Runtime runtime(std::move(options));
    for (int i = 0; i < 10; ++i) runtime.spawn({.name = "bystander"}, sleep_for_ever).detach();
    runtime.run([] {});
    spawn_options.name = "digger";
    runtime.spawn(std::move(spawn_options), body).join();
  }
};
INSTANTIATE_TEST_SUITE_P(, OverflowDeathTest, ::testing::Values("native", "mprotect"),
                         [](const auto& each) { return std::string(each.param); });

TEST_P(OverflowDeathTest, AnOverflowNamesTheFiberAndItsStackSize) {
  EXPECT_DEATH(dig({.workers = 1}, {}, overflow), "fiberio: .*digger.* 1024 KiB");
}

TEST_P(OverflowDeathTest, OneHugeFrameCannotJumpTheGuard) {
  EXPECT_DEATH(dig({.workers = 1}, {}, overflow_in_one_frame), "fiberio: .*digger.* 1024 KiB");
}

// Takes a signal every 256 bytes, so that the first thing not to fit is a signal's frame.
[[gnu::noinline]] void overflow_in_a_signal() {
  std::signal(SIGUSR1, [](int) {});
  for (volatile bool deeper = true; deeper;) {
    static_cast<volatile char*>(__builtin_alloca(256))[0] = 1;
    std::raise(SIGUSR1);
  }
}

TEST_P(OverflowDeathTest, ASignalWhoseFrameDoesNotFitIsAnOverflowToo) {
  if (kSanitized) GTEST_SKIP() << "sanitizers deliver signals in their own way";
  EXPECT_DEATH(dig({.workers = 1}, {}, overflow_in_a_signal), "fiberio: .*digger.* 1024 KiB");
}

TEST_P(OverflowDeathTest, StacksOfOtherSizesAreGuarded) {
  EXPECT_DEATH(dig({.workers = 1, .stack_size = 128 * kKiB}, {}, overflow), "digger.* 128 KiB");
  EXPECT_DEATH(dig({.workers = 1}, {.stack_size = 64 * kKiB}, overflow), "digger.* 64 KiB");
}

TEST_P(OverflowDeathTest, EveryWorkerReportsAnOverflowTheCallerIncluded) {
  EXPECT_DEATH(dig({.workers = 3}, {.worker = 2}, overflow), "digger");
  EXPECT_DEATH(dig({.workers = 2, .use_caller = true}, {.worker = 0}, overflow), "digger");
}

TEST_P(OverflowDeathTest, AnOverflowIsStillReportedAfterAnotherRuntimeHasGone) {
  const auto body = [] {
    {
      const Runtime passing({.workers = 1});
    }
    overflow();
  };
  EXPECT_DEATH(dig({.workers = 1}, {}, body), "digger");
}

// Parks this many fibers at once, each having used this much stack, and lets them end.
void burst(Runtime& runtime, int fibers, std::size_t bytes, const std::function<void()>& at_peak) {
  Event go;
  Semaphore parked(0);
  for (int i = 0; i < fibers; ++i) {
    const auto body = [&] {
      use_stack(bytes);
      parked.release();
      EXPECT_OK(go.wait());
    };
    runtime.spawn(body).detach();
  }
  for (int i = 0; i < fibers; ++i) EXPECT_OK(parked.acquire());
  at_peak();
  go.set();
  EXPECT_OK(runtime.drain());
}

TEST_P(OverflowDeathTest, AStackThatWentBackToTheKernelIsStillGuarded) {
  const auto body = [] {
    Runtime runtime({.workers = 1});
    const auto nothing = [] {};
    burst(runtime, 500, 4 * kKiB, nothing);
    burst(runtime, 400, 4 * kKiB, [&] { runtime.spawn({.name = "latecomer"}, overflow).join(); });
  };
  EXPECT_DEATH(dig({.workers = 1}, {}, body), "latecomer.* 1024 KiB");
}

TEST(StackTest, AFiberCanUseNearlyAllOfTheSizeItAskedFor) {
  Runtime runtime({.workers = 1, .stack_size = kMiB});
  const auto use = [&](std::size_t stack_size, std::size_t bytes) {
    return runtime.spawn({.stack_size = stack_size}, [bytes] { return use_stack(bytes); }).join();
  };
  EXPECT_EQ(use(0, 900 * kKiB), 900 * kKiB);
  EXPECT_EQ(use(8 * kMiB, 7 * kMiB), 7 * kMiB);
  EXPECT_EQ(use(100 * kKiB + 1, 80 * kKiB), 80 * kKiB);
  EXPECT_EQ(use(kMaxStackSize, kMiB), kMiB);
}

TEST(StackTest, TheSmallestStackIsEnoughToWaitAndToThrow) {
  Runtime runtime({.workers = 1, .stack_size = kMinStackSize});
  const auto body = [] {
    const Timeout timeout(1h);
    spawn([] { return this_fiber::sleep_for(100us); }).join().IgnoreError();
    throw 7;
  };
  EXPECT_THROW(runtime.run(body), int);
}

TEST(StackTest, TheDefaultIsAMebibyte) {
  EXPECT_GE(Runtime({.workers = 1}).run([] { return use_stack(900 * kKiB); }), 900 * kKiB);
}

TEST(SignalStackDeathTest, ItHasAThreadsRoomAndAGuard) {
  if (kSanitized) GTEST_SKIP() << "sanitizers bring their own";
  const auto on_a_worker = [] {
    struct sigaction action = {};
    action.sa_handler = [](int /*signal*/) { use_stack(6 * kMiB); };
    action.sa_flags = SA_ONSTACK;
    ASSERT_EQ(sigaction(SIGUSR1, &action, nullptr), 0);
    EXPECT_EQ(raise(SIGUSR1), 0);

    stack_t stack = {};
    ASSERT_EQ(sigaltstack(nullptr, &stack), 0);
    for (const std::size_t below : {4 * kKiB, 64 * kKiB}) {
      EXPECT_EQ(getrandom(static_cast<char*>(stack.ss_sp) - below, 1, 0), -1) << "it is writable";
    }
  };
  EXPECT_PASSES_IN_CHILD(Runtime({.workers = 1}).run(on_a_worker));
}

TEST(StackTest, TwentyThousandFibersParkAtOnce) {
  Runtime runtime({.workers = 2});
  bool peaked = false;
  burst(runtime, scaled(20'000), 1, [&] { peaked = true; });
  EXPECT_TRUE(peaked);
}

TEST(StackTest, MemoryGoesBackToTheKernelAfterABurst) {
  if (kSanitized) GTEST_SKIP() << "shadow memory stays resident";
  // An emulator keeps memory for each page that was ever mapped, so the stacks are small.
  Runtime runtime({.workers = 2, .stack_size = 128 * kKiB});
  const std::int64_t before = memory_bytes("VmRSS");
  std::int64_t growth = 0;
  burst(runtime, 4000, 32 * kKiB, [&] { growth = memory_bytes("VmRSS") - before; });
  EXPECT_GT(growth, std::int64_t{100 * kMiB});
  EXPECT_TRUE(eventually([&] { return memory_bytes("VmRSS") - before < growth / 20; }));
}

// Spawns until it cannot, and checks that the runtime and the process carry on.
void exhaust_stacks(Runtime& runtime, std::string_view limit) {
  Event go;
  std::atomic<int> finished = 0;
  int spawned = 0;
  const auto spawn_for_ever = [&] {
    for (;; ++spawned) runtime.spawn([&] { finished += go.wait().ok() ? 1 : 0; }).detach();
  };
  EXPECT_MENTIONS(what_is_thrown<std::system_error>(spawn_for_ever), limit);
  EXPECT_GT(spawned, 100);

  go.set();
  EXPECT_OK(runtime.drain());
  EXPECT_EQ(finished, spawned);
  settle();
  EXPECT_EQ(runtime.run([] { return 1; }), 1);
}

TEST(StackExhaustionDeathTest, SpawnNamesTheAddressSpaceLimitAndRunningFibersGoOn) {
  if (kSanitized) GTEST_SKIP() << "sanitizers need unlimited address space";
  const auto child = [] {
    Runtime runtime({.workers = 2});
    settle();
    const rlim_t bytes = memory_bytes("VmSize") + 500 * kMiB;
    const rlimit limit = {.rlim_cur = bytes, .rlim_max = bytes};
    ASSERT_EQ(setrlimit(RLIMIT_AS, &limit), 0);
    exhaust_stacks(runtime, "RLIMIT_AS");
  };
  EXPECT_PASSES_IN_CHILD(child());
}

bool mappings_run_out_soon() {
  int most = 0;
  std::ifstream("/proc/sys/vm/max_map_count") >> most;
  return !kSanitized && most < 300'000;
}

TEST(StackExhaustionDeathTest, OnAnOldKernelSpawnNamesTheMappingLimitAndRunningFibersGoOn) {
  if (!mappings_run_out_soon()) GTEST_SKIP() << "too many fibers for this build or machine";
  const auto child = [] {
    imitate_an_old_kernel();
    Runtime runtime({.workers = 2});
    exhaust_stacks(runtime, "vm.max_map_count");
  };
  EXPECT_PASSES_IN_CHILD(child());
}

TEST(StackExhaustionDeathTest, OnAnOldKernelTheProgramKeepsRoomForItsOwnMappings) {
  if (!mappings_run_out_soon()) GTEST_SKIP() << "too many fibers for this build or machine";
  const auto child = [] {
    imitate_an_old_kernel();
    Runtime runtime({.workers = 1});
    const auto spawn_for_ever = [&] {
      for (;;) runtime.spawn(sleep_for_ever).detach();
    };
    EXPECT_THROW(spawn_for_ever(), std::system_error);
    std::array<std::jthread, 20> threads;
    for (std::jthread& thread : threads) EXPECT_NO_THROW(thread = std::jthread([] {}));
  };
  EXPECT_PASSES_IN_CHILD(child());
}

struct sigaction segv_disposition() {
  struct sigaction current = {};
  sigaction(SIGSEGV, nullptr, &current);
  return current;
}

void set_segv_handler(void (*handler)(int, siginfo_t*, void*)) {
  struct sigaction action = {};
  action.sa_sigaction = handler;
  action.sa_flags = SA_SIGINFO;
  sigaction(SIGSEGV, &action, nullptr);
}

char* forbidden_page() {
  return static_cast<char*>(mmap(nullptr, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
}

void touch_a_forbidden_page() { *static_cast<volatile char*>(forbidden_page()) = 1; }

TEST(ForeignFaultDeathTest, AFormerHandlerMayRepairTheFaultAndOverflowsAreStillReported) {
  const auto child = [] {
    set_segv_handler([](int /*signal*/, siginfo_t* fault, void* /*context*/) {
      mprotect(fault->si_addr, 1, PROT_READ | PROT_WRITE);
    });
    Runtime runtime({.workers = 1});
    runtime.run(touch_a_forbidden_page);
    touch_a_forbidden_page();
    runtime.spawn({.name = "survivor"}, overflow).join();
  };
  EXPECT_DEATH(child(), "survivor");
}

void fault_under(void (*disposition)(int), void (*fault)()) {
  std::signal(SIGSEGV, disposition);
  Runtime({.workers = 1}).run(fault);
}

TEST(ForeignFaultDeathTest, APlainFormerHandlerIsCalled) {
  EXPECT_EXIT(fault_under([](int signal) { std::_Exit(signal); }, touch_a_forbidden_page),
              ::testing::ExitedWithCode(SIGSEGV), "^$");
}

TEST(ForeignFaultDeathTest, WithNoFormerHandlerTheSignalKillsTheProcess) {
  EXPECT_EXIT(fault_under(SIG_DFL, touch_a_forbidden_page), ::testing::KilledBySignal(SIGSEGV),
              "^$");
  EXPECT_EXIT(fault_under(SIG_DFL, [] { std::raise(SIGSEGV); }), ::testing::KilledBySignal(SIGSEGV),
              "^$");
}

TEST(GoodGuestTest, TheDispositionIsRestoredAfterTheLastRuntime) {
  const auto original = segv_disposition().sa_sigaction;
  auto first = std::make_unique<Runtime>(RuntimeOptions{.workers = 1});
  auto second = std::make_unique<Runtime>(RuntimeOptions{.workers = 1});
  first.reset();
  EXPECT_NE(segv_disposition().sa_sigaction, original);
  second.reset();
  EXPECT_EQ(segv_disposition().sa_sigaction, original);
}

TEST(GoodGuestTest, TheCallerGetsItsSignalStackBack) {
  const auto signal_stack = [] {
    stack_t stack = {};
    sigaltstack(nullptr, &stack);
    return stack.ss_sp;
  };
  const void* original = signal_stack();
  Runtime({.workers = 1, .use_caller = true}).run([] {});
  EXPECT_EQ(signal_stack(), original);
}

TEST(GoodGuestDeathTest, AHandlerInstalledAfterTheRuntimeOutlivesIt) {
  const auto child = [] {
    const auto handler = +[](int /*signal*/, siginfo_t* /*fault*/, void* /*context*/) {};
    {
      const Runtime runtime({.workers = 1});
      set_segv_handler(handler);
    }
    EXPECT_EQ(segv_disposition().sa_sigaction, handler);
  };
  EXPECT_PASSES_IN_CHILD(child());
}

TEST(GoodGuestDeathTest, LinkingTheLibraryStartsNoThreadAndInstallsNoHandler) {
  if (kSanitized) GTEST_SKIP() << "sanitizers do both";
  const auto child = [] {
    EXPECT_EQ(threads().size(), 1U);
    EXPECT_EQ(segv_disposition().sa_handler, SIG_DFL);
  };
  EXPECT_PASSES_IN_CHILD(child());
}

}  // namespace
}  // namespace fiberio::test
