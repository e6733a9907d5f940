// Planted bugs with their mended forms, and then fiberio's own primitives under many schedules.

#include <algorithm>
#include <cerrno>
#include <mutex>
#include <set>
#include <shared_mutex>
#include <string>
#include <vector>

#include <absl/strings/str_cat.h>
#include <gtest/gtest.h>

#include <fiberio/fiberio.h>
#include <fiberio/testing.h>

#include "support/expect.h"
#include "support/scale.h"

namespace fiberio::test {
namespace {

using namespace std::chrono_literals;
using testing::explore;
using testing::random_below;

constexpr int kRuns = scaled(1000);

absl::Status holds(bool condition, const char* otherwise) {
  return condition ? absl::OkStatus() : absl::InternalError(otherwise);
}

// Runs job(0) to job(count - 1) as fibers.
absl::Status together(int count, absl::FunctionRef<void(int)> job) {
  return with_scope([&](Scope& scope) {
    for (int index = 0; index < count; ++index) scope.spawn([job, index] { job(index); });
  });
}

// So few lengths that deadlines often fall on the same instant as events.
Duration a_while() { return 1ms * random_below(3); }
void dawdle() { this_fiber::sleep_for(a_while()).IgnoreError(); }

enum class Code : bool { buggy, mended };

void expect_found_and_mended(absl::Status (*program)(Code), std::string_view symptom) {
  std::uint64_t seed = 0;
  const auto buggy = [&] {
    seed = testing::current_seed();
    return program(Code::buggy);
  };
  const absl::Status found = explore(1000, buggy);
  EXPECT_MENTIONS(found, symptom);
  EXPECT_MENTIONS(found, absl::StrCat("FIBERIO_SEED=", seed, ")"));
  const absl::Status replayed = testing::simulate(seed, buggy);
  EXPECT_EQ(replayed.code(), found.code());
  EXPECT_MENTIONS(found, std::string(replayed.message()));
  EXPECT_OK(explore(kRuns, [&] { return program(Code::mended); }));
}

absl::Status sell_the_last_seat(Code code) {
  Mutex mutex;
  int seats = 1;
  EXPECT_OK(together(2, [&](int) {
    std::unique_lock lock(mutex);
    if (seats == 0) return;
    if (code == Code::buggy) {
      lock.unlock();
      lock.lock();
    }
    --seats;
  }));
  return holds(seats == 0, "sold twice");
}

TEST(PlantedBug, CheckThenAct) { expect_found_and_mended(sell_the_last_seat, "sold twice"); }

absl::Status transfer_both_ways(Code code) {
  Mutex accounts[2];
  const auto transfer = [&](int from) {
    const int first = code == Code::buggy ? from : 0;
    const std::lock_guard outer(accounts[first]);
    const std::lock_guard inner(accounts[1 - first]);
  };
  auto there = spawn([&] { transfer(0); });
  auto back = spawn([&] { transfer(1); });
  there.join();
  back.join();
  return absl::OkStatus();
}

TEST(PlantedBug, LockOrderInversion) {
  expect_found_and_mended(transfer_both_ways,
                          "#2: lock a Mutex, held by #3\n  #3: lock a Mutex, held by #2");
}

absl::Status announce_readiness(Code code) {
  Mutex mutex;
  ConditionVariable changed;
  bool ready = false;
  const auto announcer = spawn([&] {
    std::unique_lock lock(mutex, std::defer_lock);
    if (code == Code::mended) lock.lock();
    ready = true;
    changed.notify_one();
  });
  std::unique_lock lock(mutex);
  return changed.wait(lock, [&] { return ready; });
}

TEST(PlantedBug, MissedNotification) {
  expect_found_and_mended(announce_readiness, "\"main\": wait on a ConditionVariable");
}

absl::Status retry_a_flaky_call(Code code) {
  const TimePoint deadline = now() + 1min;
  const Timeout overall(code == Code::mended ? deadline : TimePoint::max());
  for (auto pause = 1s; random_below(2) == 0; pause *= 2) {
    if (!this_fiber::sleep_for(pause).ok()) break;
  }
  return holds(now() <= deadline, "overran its deadline");
}

TEST(PlantedBug, RetryThatIgnoresItsDeadline) {
  expect_found_and_mended(retry_a_flaky_call, "overran its deadline");
}

absl::Status publish_a_result(Code code) {
  Event done;
  int result = 0;
  const auto producer = spawn([&] {
    if (code == Code::mended) result = 42;
    done.set();
    if (code == Code::buggy) result = 42;
  });
  EXPECT_OK(done.wait());
  return holds(result == 42, "signalled too soon");
}

TEST(PlantedBug, SignalBeforeTheWrite) {
  expect_found_and_mended(publish_a_result, "signalled too soon");
}

// A random walk would have to pick the same fiber two hundred times running.
TEST(PlantedBug, OneFiberFarAheadOfAnother) {
  const absl::Status found = explore(100, [] {
    Event event;
    bool started = false;
    const auto laggard = spawn([&] { started = true; });
    for (int count = 0; count < 100; ++count) event.set();
    return holds(started, "had not started");
  });
  EXPECT_MENTIONS(found, "had not started");
}

// Sends a message, and returns what one read brought.
absl::StatusOr<std::string> send_and_read_once() {
  auto [near, far] = MemoryStream::pair();
  if (absl::Status sent = near.write_all("hello"); !sent.ok()) return sent;
  std::string buffer(16, '\0');
  const absl::StatusOr<std::size_t> size = far.read(buffer);
  if (!size.ok()) return size.status();
  return buffer.substr(0, *size);
}

TEST(Streams, SplitAndDelayUnlessToldNotTo) {
  std::set<std::string> reads;
  std::set<TimePoint> times;
  const auto body = [&] {
    reads.insert(send_and_read_once().value());
    times.insert(now());
    return absl::OkStatus();
  };
  EXPECT_OK(explore(50, {.streams = {.split = false, .longest_delay = 0s}}, body));
  EXPECT_EQ(reads.size(), 1);
  EXPECT_EQ(times.size(), 1);
  EXPECT_OK(explore(200, body));
  EXPECT_EQ(reads, (std::set<std::string>{"h", "he", "hel", "hell", "hello"}));
  EXPECT_GT(times.size(), 1);
}

TEST(Streams, AResetFailsBothEndsForGood) {
  const testing::Options options = {.streams = {.reset_chance = 0.2}};
  EXPECT_ERRNO(explore(100, options, [] { return send_and_read_once().status(); }), ECONNRESET);
  EXPECT_OK(explore(100, options, [] {
    auto [near, far] = MemoryStream::pair();
    char buffer[1];
    auto reader = spawn([&] { return near.read(buffer); });
    while (near.write("x").ok()) continue;
    EXPECT_ERRNO(reader.join(), ECONNRESET);
    EXPECT_ERRNO(far.read(buffer), ECONNRESET);
    EXPECT_ERRNO(far.write("x"), ECONNRESET);
    far.close();
    EXPECT_ERRNO(far.write("x"), EBADF);
    return absl::OkStatus();
  }));
}

TEST(Primitives, MutexAndSharedMutexExclude) {
  EXPECT_OK(explore(kRuns, [] {
    Mutex mutex;
    SharedMutex shared;
    int holders = 0;
    int readers = 0;
    int writers = 0;
    const auto visit = [](int& count, const auto& is_right) {
      ++count;
      this_fiber::yield();
      EXPECT_TRUE(is_right());
      --count;
    };
    return together(4, [&](int index) {
      for (int round = 0; round < 2; ++round) {
        if (std::unique_lock lock(mutex, std::defer_lock); index > 0 || lock.try_lock()) {
          if (!lock) lock.lock();
          visit(holders, [&] { return holders == 1; });
        }
        if (random_below(2) == 0) {
          const std::shared_lock lock(shared);
          visit(readers, [&] { return writers == 0; });
        } else {
          const std::lock_guard lock(shared);
          visit(writers, [&] { return writers == 1 && readers == 0; });
        }
      }
    });
  }));
}

TEST(Primitives, AnInterruptedLockLosesNeitherTheMutexNorAWakeup) {
  std::set<absl::StatusCode> codes;
  EXPECT_OK(explore(kRuns, [&] {
    Mutex mutex;
    int holders = 0;
    const auto hold_and_unlock = [&] {
      EXPECT_EQ(++holders, 1);
      dawdle();
      --holders;
      mutex.unlock();
    };
    const auto attempt = [&] {
      const Timeout timeout(a_while());
      const absl::Status status = mutex.lock_interruptibly();
      codes.insert(status.code());
      if (status.ok()) hold_and_unlock();
    };
    Fiber<> cancelled = spawn(attempt);
    EXPECT_OK(together(4, [&](int index) {
      for (int round = 0; round < 2; ++round) {
        if (index == 0) cancelled.cancel();
        index < 2 ? attempt() : (mutex.lock(), hold_and_unlock());
      }
    }));
    cancelled.join();
    const std::unique_lock last(mutex, std::try_to_lock);
    return holds(last.owns_lock(), "the lock was lost");
  }));
  EXPECT_EQ(codes, (std::set{absl::StatusCode::kOk, absl::StatusCode::kCancelled,
                             absl::StatusCode::kDeadlineExceeded}));
}

TEST(Primitives, AConditionWaitThatTimesOutTakesNoNotification) {
  EXPECT_OK(explore(kRuns, [] {
    Mutex mutex;
    ConditionVariable changed;
    int tokens = 0;
    const auto give = [&] {
      const std::lock_guard lock(mutex);
      ++tokens;
      changed.notify_one();
    };
    // The one token goes round, and a lost notification would strand a patient fiber.
    return together(4, [&](int index) {
      if (index == 0) {
        dawdle();
        return give();
      }
      const Timeout timeout(index == 1 ? a_while() : std::chrono::hours::max());
      std::unique_lock lock(mutex);
      if (!changed.wait(lock, [&] { return tokens > 0; }).ok()) return;
      --tokens;
      lock.unlock();
      give();
    });
  }));
}

TEST(Primitives, ASemaphoreKeepsItsPermitsThroughTimeoutsAndCancellation) {
  EXPECT_OK(explore(kRuns, [] {
    Semaphore semaphore(2);
    int inside = 0;
    auto users = spawn([&] {
      return together(4, [&](int) {
        const Timeout timeout(a_while());
        const auto permit = semaphore.acquire_permit();
        if (!permit.ok()) return;
        EXPECT_LE(++inside, 2);
        dawdle();
        --inside;
      });
    });
    dawdle();
    users.cancel();
    users.join().IgnoreError();
    return holds(semaphore.try_acquire() && semaphore.try_acquire() && !semaphore.try_acquire(),
                 "the count has changed");
  }));
}

TEST(Primitives, ChannelsAndSelectMoveAnItemOnlyIfBothSidesSucceed) {
  EXPECT_OK(explore(kRuns, [] {
    Channel<int> first(random_below(2));
    Channel<int> second(random_below(2));
    std::multiset<int> sent;
    std::multiset<int> received;
    const auto take = [&](absl::StatusOr<int> item) {
      if (item.ok()) received.insert(*item);
    };
    EXPECT_OK(together(5, [&](int index) {
      for (int item = index * 2; item < (index + 1) * 2; ++item) {
        const auto gave = [&](const absl::Status& status) {
          if (status.ok()) sent.insert(item);
        };
        dawdle();
        const Timeout timeout(a_while());
        if (index == 0) gave(first.send(item));
        if (index == 1) take(second.receive());
        if (index == 2) select(on_send(first, item, gave), on_receive(second, take)).IgnoreError();
        if (index == 3) {
          select(on_send(second, item, gave), on_receive(first, take), on_timer(a_while()))
              .IgnoreError();
        }
        if (index == 4 && random_below(4) == 0) first.close();
      }
    }));
    take(first.try_receive());
    take(second.try_receive());
    return holds(sent == received, "an item was lost or doubled");
  }));
}

TEST(Primitives, AScopeReturnsItsFirstFailureAfterAllItsDescendants) {
  EXPECT_OK(explore(kRuns, [] {
    int running = 0;
    const auto wait_for_ever = [&](int) {
      ++running;
      EXPECT_FALSE(Event().wait().ok());
      const Shield shield;
      dawdle();
      --running;
    };
    const Timeout timeout(a_while());
    bool failed = false;
    const absl::Status status = with_scope([&](Scope& scope) {
      scope.spawn([&] { return together(2, wait_for_ever); });
      scope.spawn([&] {
        dawdle();
        failed = this_fiber::check().ok();
        return failed ? absl::DataLossError("planned") : absl::OkStatus();
      });
    });
    EXPECT_EQ(running, 0);
    return holds(failed ? absl::IsDataLoss(status) : absl::IsDeadlineExceeded(status),
                 "the wrong status");
  }));
}

TEST(Primitives, AWaitFollowsItsTimeoutsReset) {
  EXPECT_OK(explore(kRuns, [] {
    TimePoint deadline = now() + 1ms;
    const TimePoint first_deadline = deadline;
    Timeout timeout(deadline);
    auto resetter = spawn([&] {
      dawdle();
      const Duration more = a_while();
      if (now() < first_deadline) deadline = more.after(now());
      if (now() < first_deadline) timeout.reset(more);
    });
    EXPECT_TIMED_OUT(Event().wait());
    return holds(now() == deadline, "it ended at the wrong time");
  }));
}

TEST(Primitives, ATimerIsEitherCancelledOrCalledAndItsDestructorWaits) {
  EXPECT_OK(explore(kRuns, [] {
    int started = 0;
    int finished = 0;
    bool cancelled = false;
    {
      Timer timer = call_after(Runtime::current(), a_while(), [&] {
        ++started;
        dawdle();
        ++finished;
      });
      dawdle();
      cancelled = timer.cancel();
    }
    EXPECT_EQ(started, finished);
    EXPECT_OK(this_fiber::sleep_for(1s));
    return holds(started == (cancelled ? 0 : 1), "cancel told a lie");
  }));
}

TEST(Primitives, BarrierFutureAndOnceAgreeOnOneValue) {
  EXPECT_OK(explore(kRuns, [] {
    Barrier barrier(3);
    OnceFlag once;
    Promise<int> promise;
    Future<int> future = promise.get_future();
    std::vector<int> winners;
    int calls = 0;
    EXPECT_OK(together(3, [&](int index) {
      call_once(once, [&] { dawdle(), ++calls; });
      if (promise.set_value(index)) winners.push_back(index);
      EXPECT_OK(barrier.arrive_and_wait());
      EXPECT_EQ(winners.size(), 1);
    }));
    return holds(calls == 1 && future.get().value() == winners.front(), "they disagree");
  }));
}

TEST(Primitives, LinesCrossAWriteQueueAndABufferedReaderWholeAndInOrder) {
  EXPECT_OK(explore(kRuns / 4, [] {
    auto [near, far] = MemoryStream::pair(1 + random_below(16));
    auto writers = spawn([&] {
      WriteQueue queue(near, {.high = 12});
      EXPECT_OK(together(2, [&](int writer) {
        for (int line = 0; line < 3;) {
          const Timeout timeout(a_while());
          if (queue.write(absl::StrCat(writer, " says ", line, "\r\n")).ok()) ++line;
        }
      }));
      EXPECT_OK(queue.flush());
      EXPECT_OK(near.shutdown_write());
    });
    BufferedReader reader(far);
    int next[2] = {};
    for (absl::StatusOr<std::string> line; !absl::IsOutOfRange(line.status());) {
      const Timeout timeout(a_while());
      line = reader.read_line();
      if (!line.ok()) continue;
      const int writer = line->starts_with("1") ? 1 : 0;
      EXPECT_EQ(*line, absl::StrCat(writer, " says ", next[writer]++));
    }
    writers.join();
    return holds(next[0] == 3 && next[1] == 3, "a line was lost");
  }));
}

}  // namespace
}  // namespace fiberio::test
