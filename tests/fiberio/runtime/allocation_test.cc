#include <malloc.h>

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdlib>
#include <iterator>
#include <new>
#include <string>
#include <vector>

#include "support/behaviour.h"
#include "support/descriptors.h"
#include "worker/worker.h"

namespace {

std::atomic<long> allocations = 0;
std::atomic<std::size_t> live_bytes = 0;  // It is not counted under a sanitizer.

}  // namespace

// Sanitizers bring their own operator new, and call a hook from it.
#ifdef FIBERIO_TEST_SANITIZED

// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" void __sanitizer_malloc_hook(const volatile void* /*memory*/, std::size_t /*size*/) {
  allocations.fetch_add(1, std::memory_order_relaxed);
}

#else

void* operator new(std::size_t size, std::align_val_t alignment) {
  ++allocations;
  void* memory = nullptr;
  if (posix_memalign(&memory, std::max(std::size_t(alignment), sizeof memory), size) != 0) {
    throw std::bad_alloc();
  }
  live_bytes += malloc_usable_size(memory);
  return memory;
}
void* operator new(std::size_t size) {
  return operator new(size, std::align_val_t{alignof(std::max_align_t)});
}
void operator delete(void* memory) noexcept {
  live_bytes -= malloc_usable_size(memory);
  std::free(memory);
}
void operator delete(void* memory, std::size_t /*size*/) noexcept { operator delete(memory); }
void operator delete(void* memory, std::align_val_t /*alignment*/) noexcept {
  operator delete(memory);
}
void operator delete(void* memory, std::size_t /*size*/, std::align_val_t /*alignment*/) noexcept {
  operator delete(memory);
}

#endif

namespace fiberio::test {
namespace {

class AllocationTest : public Behaviour {
 protected:
  // How often the whole process allocates while a fiber repeats `round`, after a warm-up.
  template <class Round>
  long allocations_in(Round round) {
    Runtime& started = runtime();
    // Under a sanitizer, a worker allocates at its first switch.
    for (int i = 0; i < workers(); ++i) started.spawn({.worker = i}, [] {}).join();
    settle();
    return started.run([&] {
      for (int i = 0; i < 20; ++i) round();
      const long before = allocations;
      for (int i = 0; i < scaled(500); ++i) round();
      return allocations - before;
    });
  }
};
INSTANTIATE_TEST_SUITE_P(, AllocationTest, ::testing::ValuesIn(configs({1, 2, 8})),
                         ::testing::PrintToStringParamName());

TEST_P(AllocationTest, TheCounterSeesAnAllocation) {
  EXPECT_GT(allocations_in([] { ::operator delete(::operator new(1)); }), 0);
}

TEST_P(AllocationTest, YieldsAndSleepsAllocateNothing) {
  const auto round = [] {
    this_fiber::yield();
    EXPECT_OK(this_fiber::sleep_for(10us));
  };
  EXPECT_EQ(allocations_in(round), 0);
}

TEST_P(AllocationTest, WaitingOnAPrimitiveUnderATimeoutAllocatesNothing) {
  Semaphore ping(0);
  Event pong;
  const Fiber<> partner = runtime().spawn([&] {
    while (ping.acquire().ok()) pong.set();
  });
  const auto round = [&] {
    const Timeout timeout(1h);
    ping.release();
    EXPECT_OK(pong.wait());
    pong.reset();
  };
  EXPECT_EQ(allocations_in(round), 0);
}

TEST_P(AllocationTest, AnEchoAllocatesNothing) {
  StreamPair pair = StreamPair::connect();
  const Fiber<> echo = runtime().spawn([&] {
    char byte = 0;
    while (pair.server.read({&byte, 1}).ok()) EXPECT_OK(pair.server.write_all({&byte, 1}));
  });
  const auto round = [&] {
    char byte = 'x';
    EXPECT_OK(pair.client.write_all({&byte, 1}));
    EXPECT_OK(wait_readable(pair.client.fd()));
    EXPECT_OK(pair.client.read({&byte, 1}));
  };
  EXPECT_EQ(allocations_in(round), 0);
}

TEST_P(AllocationTest, NeitherSelectNorAChannelRoundTripAllocates) {
  Channel<int> ping(0);
  Channel<int> pong(1);
  Event never;
  const auto ignore = [](const auto& /*result*/) {};
  const Fiber<> echo = runtime().spawn([&] {
    for (const int item : ping) EXPECT_OK(pong.send(item));
  });
  const auto round = [&] {
    EXPECT_OK(ping.send(1));
    EXPECT_OK(pong.receive());
    EXPECT_FALSE(pong.try_receive().ok());
    EXPECT_OK(select(on_send(ping, 2, ignore), on_event(never)));
    EXPECT_OK(select(on_receive(pong, ignore), on_event(never), on_timer(1h)));
  };
  EXPECT_EQ(allocations_in(round), 0);
}

class IdleConnectionTest : public OnEachBackend {
 protected:
  // Has each of many connections echo a large message by `echo`, and returns what each then holds.
  static std::size_t bytes_held_by(void (*echo)(Stream&)) {
    constexpr std::size_t kConnections = 40;
    const std::string message = std::string(100'000, 'x') + "\n";
    Runtime runtime({.workers = 1, .backend = GetParam()});
    std::vector<StreamPair> pairs;
    std::generate_n(std::back_inserter(pairs), kConnections, StreamPair::connect);
    std::vector<Fiber<>> fibers;
    const std::size_t before = live_bytes;
    for (StreamPair& pair : pairs) {
      fibers.push_back(runtime.spawn([&] { echo(pair.server); }));
      EXPECT_OK(pair.client.write_all(message));
      EXPECT_OK(read_exactly(pair.client, message.size()));
    }
    settle();
    runtime.run([] { detail::Worker::current()->buffers().empty_out(); });
    return (live_bytes - before) / kConnections;
  }

  void SetUp() override {
    OnEachBackend::SetUp();
    if (kSanitized) GTEST_SKIP() << "it brings its own operator new";
  }
};
FIBERIO_ON_EACH_BACKEND(IdleConnectionTest);

TEST_P(IdleConnectionTest, CopyHoldsNoBuffer) {
  EXPECT_LT(bytes_held_by([](Stream& stream) { copy(stream, stream).IgnoreError(); }), 1024U);
}

TEST_P(IdleConnectionTest, NeitherDoesABufferedReaderOrAWriteQueue) {
  const auto echo_lines = [](Stream& stream) {
    BufferedReader reader(stream, std::size_t{1} << 20);
    WriteQueue queue(stream);
    for (;;) {
      const absl::StatusOr<std::string> line = reader.read_line();
      if (!line.ok() || !queue.write(*line + "\n").ok()) return;
    }
  };
  EXPECT_LT(bytes_held_by(echo_lines), 2048U);
}

}  // namespace
}  // namespace fiberio::test
