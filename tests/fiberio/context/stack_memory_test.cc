// How much memory stacks keep: all of it while a load lasts, and only what is in use afterwards.

#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <set>
#include <thread>
#include <vector>

#include "support/behaviour.h"

namespace fiberio::test {
namespace {

constexpr std::size_t kDepth = std::size_t{64} << 10;

// Dirties kDepth bytes of the caller's stack, and returns the lowest of them.
[[gnu::noinline]] char* dirty_the_stack() {
  auto* bytes = static_cast<volatile char*>(__builtin_alloca(kDepth));
  for (std::size_t offset = 0; offset < kDepth; offset += 1024) bytes[offset] = 1;
  const auto lowest = reinterpret_cast<std::uintptr_t>(bytes);
  return reinterpret_cast<char*>(lowest / getpagesize() * getpagesize());
}

// False also once the address has been unmapped.
bool is_resident(char* page) {
  unsigned char state = 0;
  return mincore(page, 1, &state) == 0 && (state & 1) != 0;
}

// Has this many fibers alive at once, and returns the pages that they dirtied.
std::set<char*> run_wave(int fibers, std::size_t stack_size) {
  std::vector<char*> pages(fibers);
  Barrier all_alive(fibers);
  EXPECT_OK(with_scope([&](Scope& scope) {
    for (char*& page : pages) {
      scope.spawn({.stack_size = stack_size}, [&] {
        page = dirty_the_stack();
        return all_alive.arrive_and_wait();
      });
    }
  }));
  return {pages.begin(), pages.end()};
}

TEST(StackMemoryTest, AWaveLeavesItsStacksWarmWhateverTheirSize) {
  Runtime runtime({.workers = 1});
  for (const std::size_t stack_size : {std::size_t{0}, 4 * kDepth}) {
    runtime.run([&] {
      const TimePoint first_release =
          now() + 500ms;  // No stack goes before it has idled that long.
      const auto warm = std::ranges::count_if(run_wave(200, stack_size), is_resident);
      EXPECT_TRUE(warm == 200 || now() > first_release) << warm;
    });
  }
}

TEST(StackMemoryTest, StacksOfEverySizeGoBackAfterTheLoadAndTheRuntimeIsThenSilent) {
  Runtime runtime({.workers = 2});
  std::set<char*> pages = runtime.run([] { return run_wave(300, 0); });
  pages.merge(runtime.run([] { return run_wave(300, 4 * kDepth); }));
  EXPECT_TRUE(eventually([&] { return std::ranges::none_of(pages, is_resident); }));

  const auto polls = [&] { return runtime.stats()[0].polls + runtime.stats()[1].polls; };
  EXPECT_TRUE(eventually([&] {
    const std::uint64_t before = polls();
    std::this_thread::sleep_for(600ms);
    return polls() == before;
  }));
}

TEST(StackMemoryTest, ALongLivedFiberDoesNotKeepWhatAnotherDirtiedAndStillWaitsAsItDid) {
  std::vector<std::unique_ptr<Runtime>> runtimes;
  std::vector<Fiber<bool>> fibers;
  std::vector<char*> pages;
  Event go;
  for (const Config& config : configs({1})) {
    Runtime& runtime = *runtimes.emplace_back(std::make_unique<Runtime>(config.options()));
    runtime.run([&] {
      pages.push_back(spawn(dirty_the_stack).join());
      fibers.push_back(spawn([&go, page = pages.back()] {
        const volatile int kept = 7;
        const bool is_on_that_stack =
            static_cast<std::size_t>(static_cast<char*>(__builtin_frame_address(0)) - page) <
            2 * kDepth;
        return go.wait().ok() && kept == 7 && is_on_that_stack;
      }));
      this_fiber::yield();
    });
  }
  EXPECT_TRUE(eventually([&] { return std::ranges::none_of(pages, is_resident); }));
  go.set();
  for (Fiber<bool>& fiber : fibers) EXPECT_TRUE(fiber.join());
}

// The nudge to trim must lose no wakeup that comes meanwhile, nor the trim any live frame.
TEST(StackMemoryTest, FibersThatAreBusyWaitingForEachOtherSurviveBeingTrimmed) {
  Runtime runtime({.workers = 3, .policy = work_stealing()});
  Channel<int> tokens(0);
  std::atomic<std::int64_t> balance = 0;
  const absl::Status status = runtime.run([&] {
    const Timeout timeout(1700ms);
    return with_scope([&](Scope& scope) {
      for (int index = 0; index < scaled(400); ++index) {
        scope.spawn([&, index] {
          while (index % 2 == 0 ? tokens.send(1).ok() : tokens.receive().ok()) {
            balance += index % 2 == 0 ? 1 : -1;
            dirty_the_stack();
          }
        });
      }
      while (this_fiber::sleep_for(100ms).ok()) spawn([] {}).join();  // It keeps the sweeps going.
    });
  });
  EXPECT_TRUE(absl::IsDeadlineExceeded(status)) << status;
  EXPECT_EQ(balance, 0);
}

TEST(StackMemoryTest, AFiberThatWaitsOnAStackCarvedOutOfItsOwnKeepsItsFrames) {
  if (kSanitized) GTEST_SKIP() << "sanitizers are not told of such a switch";
  Runtime runtime({.workers = 1});
  static Event* go = nullptr;
  Event event;
  go = &event;
  Fiber<int> carver = runtime.spawn([] {
    std::array<char, 64 << 10> carved;
    ucontext_t inner;
    getcontext(&inner);
    inner.uc_stack = {.ss_sp = carved.data(), .ss_flags = 0, .ss_size = carved.size()};
    return [&]() __attribute__((noinline)) {
      const volatile int kept = 7;  // This frame lies below the carved stack.
      ucontext_t outer;
      inner.uc_link = &outer;
      makecontext(&inner, [] { go->wait().IgnoreError(); }, 0);
      swapcontext(&outer, &inner);
      return kept;
    }();
  });
  // A younger fiber shows when the sweeps have been.
  std::atomic<char*> page = nullptr;
  const Fiber<> witness = runtime.spawn([&] {
    page = dirty_the_stack();
    sleep_for_ever().IgnoreError();
  });
  EXPECT_TRUE(eventually([&] { return page != nullptr && !is_resident(page); }));
  settle();
  event.set();
  EXPECT_EQ(carver.join(), 7);
}

// The turn outlasts a period, so that its alarm is fired by a spinning worker, or by a peer.
TEST(StackMemoryTest, StacksGoBackEvenIfTheLoadEndsWithALongTurn) {
  Runtime alone({.workers = 1});
  Runtime pair({.workers = 2, .policy = work_stealing()});
  std::set<char*> pages;
  std::vector<Fiber<>> turns;
  for (Runtime* runtime : {&alone, &pair}) {
    pages.merge(runtime->spawn({.worker = 0}, [] { return run_wave(100, 0); }).join());
    settle();
    turns.push_back(runtime->spawn({.worker = 0}, [] {
      for (int turn = 0; turn < 2000; ++turn) this_fiber::yield();
      std::this_thread::sleep_for(600ms);
    }));
  }
  join_all(turns);
  EXPECT_TRUE(eventually([&] { return std::ranges::none_of(pages, is_resident); }));
}

}  // namespace
}  // namespace fiberio::test
