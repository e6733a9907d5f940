#include <atomic>
#include <cstddef>
#include <memory>
#include <set>
#include <stdexcept>
#include <thread>
#include <utility>
#include <vector>

#include "support/behaviour.h"
#include "support/heap.h"

namespace fiberio::test {
namespace {

class ScopeTest : public Behaviour {
 protected:
  absl::Status run_scope(absl::FunctionRef<absl::Status(Scope&)> body) {
    return runtime().run([&] { return with_scope(body); });
  }
};
INSTANTIATE_TEST_SUITE_P(, ScopeTest, ::testing::ValuesIn(configs({1, 4})),
                         ::testing::PrintToStringParamName());

void boom() { throw std::runtime_error("boom"); }
absl::Status not_found() { return absl::NotFoundError("no parcel"); }
void expect_cancellation() { EXPECT_CANCELLED(sleep_for_ever()); }
void expect_timeout() { EXPECT_TIMED_OUT(sleep_for_ever()); }
void expect_no_report(const absl::Status& status) { ADD_FAILURE() << status; }

TEST_P(ScopeTest, TheBodyRunsOnTheCallerAndEveryChildIsWaitedFor) {
  runtime().run([] {
    FiberLocal<int> mark;
    *mark = 7;
    std::vector<int> results(3);
    EXPECT_OK(with_scope([&](Scope& scope) {
      EXPECT_EQ(*mark, 7);
      scope.spawn([&] { results[0] = 1; });
      scope.spawn({.worker = workers() - 1}, [&] {
        EXPECT_EQ(this_fiber::worker(), workers() - 1);
        results[1] = 2;
        scope.spawn([&] {
          absl::Status status = this_fiber::sleep_for(1ms);
          results[2] = 3;
          return status;
        });
      });
      EXPECT_THROW(scope.spawn({.worker = workers()}, [] {}), std::invalid_argument);
    }));
    EXPECT_EQ(results, (std::vector{1, 2, 3}));
  });
}

TEST_P(ScopeTest, TheFirstFailureCancelsTheRestAndLaterOnesAreDropped) {
  const absl::Status status = run_scope([](Scope& scope) {
    scope.spawn([] {
      expect_cancellation();
      boom();
    });
    scope.spawn(not_found);
    expect_cancellation();
    return absl::InternalError("later");
  });
  EXPECT_EQ(status, not_found());
}

TEST_P(ScopeTest, AnExceptionFromTheBodyOrAChildIsRethrownOnceAllHaveEnded) {
  for (const bool from_child : {false, true}) {
    runtime().run([&] {
      bool ended = false;
      const auto body = [&](Scope& scope) {
        scope.spawn([&] {
          expect_cancellation();
          ended = true;
          return not_found();
        });
        from_child ? scope.spawn(boom) : boom();
      };
      EXPECT_THROW(with_scope(body).IgnoreError(), std::runtime_error);
      EXPECT_TRUE(ended);
      EXPECT_OK(this_fiber::check());
    });
  }
}

TEST_P(ScopeTest, CancelReachesTheBodyAndAllChildrenButIsNoFailureAndStaysInside) {
  runtime().run([] {
    Fiber<absl::Status> outsider;
    Event go;
    EXPECT_OK(with_scope([&](Scope& scope) {
      outsider = spawn([&] { return go.wait(); });
      scope.spawn(sleep_for_ever);
      scope.spawn([] { (void)Channel<int>(0).receive().value(); });
      scope.spawn([&] { scope.cancel(); });
      expect_cancellation();
      scope.spawn(expect_cancellation);
      return sleep_for_ever();
    }));
    EXPECT_OK(this_fiber::check());
    go.set();
    EXPECT_OK(outsider.join());
  });
}

TEST_P(ScopeTest, AFailureAfterCancelIsStillReturned) {
  const absl::Status status = run_scope([](Scope& scope) {
    scope.cancel();
    scope.spawn(not_found);
    return absl::OkStatus();
  });
  EXPECT_EQ(status, not_found());
}

TEST_P(ScopeTest, AForeignCancellationIsAFailureThoughTheScopeIsInterrupted) {
  const absl::Status foreign = absl::CancelledError("from a server");
  const auto cancel_and_fail = [&](Scope& scope) {
    scope.cancel();
    scope.spawn([&] { return absl::Status(foreign); });
  };
  runtime().run([&] {
    EXPECT_EQ(with_scope(cancel_and_fail), foreign);
    absl::Status told;
    EXPECT_OK(with_scope(cancel_and_fail, [&](absl::Status error) { told = std::move(error); }));
    EXPECT_EQ(told, foreign);
    const Timeout timeout(0s);
    EXPECT_EQ(with_scope([&](Scope& /*scope*/) { return absl::Status(foreign); }), foreign);
  });
}

TEST_P(ScopeTest, AChildsOwnTimeoutIsAFailure) {
  EXPECT_TIMED_OUT(run_scope([](Scope& scope) {
    scope.spawn([] {
      const Timeout timeout(100us);
      return sleep_for_ever();
    });
    expect_cancellation();
    return absl::OkStatus();
  }));
}

TEST_P(ScopeTest, CancellationFromOutsideReachesEveryMemberAndIsReturned) {
  auto owner = runtime().spawn([] {
    return with_scope([](Scope& scope) {
      scope.spawn(expect_cancellation);
      scope.spawn(expect_cancellation);
    });
  });
  settle();
  owner.cancel();
  EXPECT_CANCELLED(owner.join());
}

TEST_P(ScopeTest, ATimeoutFromOutsideEndsEveryMemberAsATimeout) {
  runtime().run([] {
    const TimePoint deadline = now() + 1ms;
    const Timeout timeout(deadline);
    EXPECT_TIMED_OUT(with_scope([&](Scope& scope) {
      scope.spawn([&] { EXPECT_EQ(this_fiber::deadline(), deadline); });
      scope.spawn(expect_timeout);
      expect_timeout();
    }));
    EXPECT_TIMED_OUT(with_scope([](Scope& scope) {
      scope.spawn(sleep_for_ever);
      scope.spawn(expect_timeout);
    }));
  });
}

TEST_P(ScopeTest, WaitingChildrenFollowATimeoutThatIsResetShorter) {
  std::atomic<Timeout*> shared = nullptr;
  Event reset_returned;
  Fiber<> owner = runtime().spawn([&] {
    Timeout timeout(2h);
    shared = &timeout;
    EXPECT_TIMED_OUT(with_scope([](Scope& scope) {
      scope.spawn(expect_timeout);
      scope.spawn([] { return with_scope([](Scope& inner) { inner.spawn(expect_timeout); }); });
    }));
    const Shield shield;
    EXPECT_OK(reset_returned.wait());
  });
  settle();
  shared.load()->reset(100us);
  reset_returned.set();
  owner.join();
}

TEST_P(ScopeTest, ATimeoutThatHasEndedAMemberEndsTheScopeEvenIfItIsResetLonger) {
  Event member_ended;
  runtime().run([&] {
    Timeout timeout(0s);
    // A member's FiberLocals go after its outcome has been counted.
    const FiberLocal<std::shared_ptr<Event>> farewell(
        [&] { return std::shared_ptr<Event>(&member_ended, [](Event* event) { event->set(); }); });
    EXPECT_TIMED_OUT(with_scope([&](Scope& scope) {
      scope.spawn([&] {
        farewell.get();
        return sleep_for_ever();
      });
      {
        const Shield shield;
        EXPECT_OK(member_ended.wait());
      }
      timeout.reset(1h);
      scope.spawn(expect_timeout);
      expect_timeout();
    }));
    EXPECT_OK(this_fiber::check());
  });
}

TEST_P(ScopeTest, AShieldAroundItLetsChildrenCleanUpAtShutdown) {
  std::atomic<int> cleaned = 0;
  const auto clean = [&] {
    EXPECT_OK(this_fiber::sleep_for(1ms));
    ++cleaned;
  };
  Event shutting_down;
  const auto begun_before = [&] {
    const Shield shield;
    EXPECT_OK(with_scope([&](Scope& scope) {
      scope.spawn([&] {
        EXPECT_OK(shutting_down.wait());
        clean();
      });
    }));
  };
  const auto begun_after = [&] {
    expect_cancellation();
    shutting_down.set();
    const Shield shield;
    EXPECT_OK(with_scope([&](Scope& scope) {
      scope.spawn(clean);
      clean();
    }));
    EXPECT_OK(with_scope([](Scope& scope) {
      scope.spawn(expect_cancellation);
      scope.cancel();
    }));
  };
  runtime().spawn(begun_before).detach();
  runtime().spawn(begun_after).detach();
  settle();
  destroy_runtime();
  EXPECT_EQ(cleaned, 3);
}

absl::Status nest(int depth, Event& at_bottom) {
  if (depth > 0) {
    return with_scope(
        [&](Scope& scope) { scope.spawn([&] { return nest(depth - 1, at_bottom); }); });
  }
  at_bottom.set();
  return sleep_for_ever();
}

TEST(ScopeDepthTest, CancellationReachesTheBottomOfTwoThousandNestedScopes) {
  Event at_bottom;
  Runtime runtime({.workers = 2});
  auto owner = runtime.spawn([&] { return nest(scaled(2000), at_bottom); });
  EXPECT_OK(at_bottom.wait());
  settle();
  owner.cancel();
  EXPECT_CANCELLED(owner.join());
}

TEST_P(ScopeTest, OtherFibersThreadsAndRuntimesMaySpawnIntoItAndCancelIt) {
  std::atomic<int> ran = 0;
  Promise<Scope*> promise;
  Runtime& home = runtime();
  auto owner = home.spawn([&] {
    return with_scope([&](Scope& scope) {
      scope.spawn(sleep_for_ever);
      promise.set_value(&scope);
    });
  });
  Scope& scope = *promise.get_future().get().value();
  const auto spawn_many = [&] {
    for (int child = 0; child < scaled(200); ++child) {
      scope.spawn([&] {
        EXPECT_EQ(&Runtime::current(), &home);
        ++ran;
      });
    }
  };
  {
    Runtime other({.workers = 1});
    const Fiber<> stranger = other.spawn(spawn_many);
    const Fiber<> neighbour = home.spawn(spawn_many);
    const std::jthread thread(spawn_many);
  }
  scope.cancel();
  EXPECT_OK(owner.join());
  EXPECT_EQ(ran, 3 * scaled(200));
}

TEST_P(ScopeTest, CapturesAndFiberLocalsAreDestroyedBeforeItReturns) {
  runtime().run([] {
    int destroyed = 0;
    const auto slow_to_destroy = [&] {
      return std::shared_ptr<void>(nullptr, [&](void* /*none*/) {
        this_fiber::yield();
        ++destroyed;
      });
    };
    const FiberLocal<std::shared_ptr<void>> local(slow_to_destroy);
    for (int round = 1; round <= scaled(500); ++round) {
      EXPECT_OK(with_scope([&](Scope& scope) {
        scope.spawn([&, capture = slow_to_destroy()] { local.get(); });
        for (int turn = 0; turn < round % 4; ++turn) this_fiber::yield();
      }));
      ASSERT_EQ(destroyed, 2 * round);
    }
  });
}

TEST_P(ScopeTest, EveryChildEndsOnceWhenFailureRacesWithTimeoutAndCancel) {
  runtime().run([] {
    for (int round = 0; round < scaled(1000); ++round) {
      std::atomic<int> ended = 0;
      const auto child = [&] {
        absl::Status status = sleep_for_ever();
        ++ended;
        return status;
      };
      auto owner = spawn([&] {
        const Timeout timeout(round % 7 * 10us);
        absl::Status status = with_scope([&](Scope& scope) {
          scope.spawn(child);
          if (round % 2 == 0) scope.spawn(not_found);
          scope.spawn(child);
        });
        EXPECT_EQ(ended, 2);
        return status;
      });
      for (int turn = 0; turn < round % 5; ++turn) this_fiber::yield();
      owner.cancel();
      const absl::Status status = owner.join();
      if (round % 2 == 0) {
        ASSERT_EQ(status, not_found());
      } else {
        ASSERT_TRUE(absl::IsCancelled(status) || absl::IsDeadlineExceeded(status)) << status;
      }
    }
  });
}

TEST_P(ScopeTest, WithAHandlerEachFailureIsReportedOnItsChildOneAtATimeAndCancelsNobody) {
  runtime().run([] {
    FiberLocal<bool> is_owner;
    *is_owner = true;
    std::multiset<absl::StatusCode> codes;
    bool reporting = false;
    WaitGroup reports(3);
    const auto on_error = [&](const absl::Status& status) {
      EXPECT_FALSE(*is_owner);
      EXPECT_FALSE(std::exchange(reporting, true));
      EXPECT_OK(this_fiber::sleep_for(100us));
      EXPECT_MENTIONS(status, absl::IsUnknown(status) ? "boom" : "no parcel");
      codes.insert(status.code());
      reporting = false;
      reports.done();
    };
    const auto body = [&](Scope& scope) {
      scope.spawn(not_found);
      scope.spawn(boom);
      scope.spawn([] { (void)absl::StatusOr<int>(not_found()).value(); });
      scope.spawn([&] { EXPECT_OK(reports.wait()); });
      return reports.wait();
    };
    EXPECT_OK(with_scope(body, on_error));
    EXPECT_EQ(codes.count(absl::StatusCode::kNotFound), 2);
    EXPECT_EQ(codes.count(absl::StatusCode::kUnknown), 1);
  });
}

TEST_P(ScopeTest, TheHandlerIsNotToldOfTheScopesOwnInterruptionOrOfTheBodysFailure) {
  runtime().run([] {
    const auto with_a_sleeper = [](absl::FunctionRef<absl::Status(Scope&)> rest) {
      const auto body = [&](Scope& scope) {
        scope.spawn(sleep_for_ever);
        return rest(scope);
      };
      return with_scope(body, expect_no_report);
    };
    EXPECT_EQ(with_a_sleeper([](Scope& /*scope*/) { return not_found(); }), not_found());
    EXPECT_OK(with_a_sleeper([](Scope& scope) {
      scope.cancel();
      return absl::OkStatus();
    }));
    const Timeout timeout(100us);
    EXPECT_TIMED_OUT(with_a_sleeper([](Scope& /*scope*/) { return absl::OkStatus(); }));
  });
}

TEST_P(ScopeTest, AHandlerThatThrowsFailsTheScope) {
  const auto body = [](Scope& scope) {
    scope.spawn(expect_cancellation);
    scope.spawn(not_found);
  };
  const auto owner = [&] { return with_scope(body, [](const absl::Status&) { boom(); }); };
  EXPECT_THROW(runtime().run(owner).IgnoreError(), std::runtime_error);
}

TEST(ScopeGrowthTest, AMillionShortChildrenLeaveTheHeapAsItWas) {
  constexpr int kChildren = kSanitized ? 20'000 : 1'000'000;
  Runtime({.workers = 2}).run([] {
    Semaphore room(16);
    EXPECT_OK(with_scope([&](Scope& scope) {
      // The oldest child outlives the others, and must not keep them.
      scope.spawn(sleep_for_ever);
      const auto heap_after = [&](int children) {
        for (int child = 0; child < children; ++child) {
          scope.spawn([permit = room.acquire_permit().value()] {});
        }
        return live_heap_bytes();
      };
      const std::int64_t warm = heap_after(1000);
      // Each worker may cache 4 MiB, except under a sanitizer. A child that was kept would cost
      // hundreds of bytes.
      EXPECT_LT(heap_after(kChildren), warm + (std::int64_t{kSanitized ? 3 : 10} << 20));
      scope.cancel();
    }));
  });
}

TEST(ScopeDeathTest, ItNeedsAFiber) {
  EXPECT_DEATH(with_scope([](Scope& /*scope*/) {}).IgnoreError(),
               "fiberio: .*with_scope.*outside a fiber");
}

// Each level has a Timeout of its own and a child, and the last waits for ever.
absl::Status descend(int levels, Event& at_bottom, std::atomic<int>& timed_out) {
  const Timeout own(1h);
  const absl::Status status = with_scope([&](Scope& scope) {
    if (levels == 1) at_bottom.set();
    if (levels > 1) scope.spawn([&] { return descend(levels - 1, at_bottom, timed_out); });
    return sleep_for_ever();
  });
  if (absl::IsDeadlineExceeded(status)) ++timed_out;
  return status;
}

TEST(DeepScopeTest, ACancellationOrAShortenedTimeoutAtTheTopReachesEveryLevel) {
  const int levels = scaled(5000);
  Runtime runtime({.workers = 2, .stack_size = 64 << 10});
  for (const bool times_out : {false, true}) {
    Event at_bottom;
    std::atomic<int> timed_out = 0;
    const absl::Status status = runtime.run([&] {
      Timeout outermost(2h);
      return with_scope([&](Scope& scope) {
        scope.spawn([&] { return descend(levels, at_bottom, timed_out); });
        EXPECT_OK(at_bottom.wait());
        times_out ? outermost.reset(0s) : scope.cancel();
      });
    });
    EXPECT_EQ(status.ok(), !times_out) << status;
    EXPECT_EQ(timed_out, times_out ? levels : 0);
  }
}

TEST(SharedTimeoutTest, ChildrenThatRaceToRenewItWakeNobody) {
  const int sleepers = scaled(2000);
  Runtime runtime({.workers = 2});
  const auto switches = [&] { return runtime.stats()[0].switches + runtime.stats()[1].switches; };
  EXPECT_OK(runtime.run([&] {
    Timeout shared(1h);
    return with_scope([&](Scope& scope) {
      for (int index = 0; index < sleepers; ++index) scope.spawn(sleep_for_ever);
      const std::uint64_t before = switches();
      const auto renew = [&] {
        for (int round = 0; round < scaled(100'000); ++round) shared.reset(1h);
      };
      Fiber<> other = spawn({.worker = 1 - this_fiber::worker()}, renew);
      renew();
      other.join();
      // Each sleeper parks once, and once more if it is trimmed.
      EXPECT_LT(switches() - before, 3U * sleepers);
      scope.cancel();
    });
  }));
}

// A policy that notes the priority of each fiber that is woken.
class WakeupTap final : public Policy {
 public:
  explicit WakeupTap(std::vector<int>& priorities) : woken_(priorities) {}
  void start(Workers /*workers*/) override {}
  int enqueue(Runnable& fiber, Wakeup wakeup) override {
    if (wakeup.reason == Wakeup::Reason::notify) woken_.push_back(fiber.priority());
    queue_.push(fiber);
    return kAnyWorker;
  }
  Runnable* dequeue(int /*worker*/) override { return queue_.pop(); }

 private:
  std::vector<int>& woken_;
  SharedQueue queue_;
};

// Otherwise a child that closes a channel on its way out could end its owner's wait first.
TEST(CancelOrderTest, AnOwnersWaitIsCancelledBeforeItsChildrenHearOfIt) {
  std::vector<int> woken;
  Runtime runtime({.workers = 1, .policy = std::make_unique<WakeupTap>(woken)});
  const auto with_child = [](int priority, auto child) {
    return with_scope([&](Scope& scope) {
      scope.spawn({.priority = priority}, child);
      return sleep_for_ever();
    });
  };
  Fiber<absl::Status> top = runtime.spawn({.priority = 1}, [&] {
    return with_child(2, [&] { return with_child(3, sleep_for_ever); });
  });
  settle();
  runtime.run([&] {
    top.cancel();
    EXPECT_EQ(woken, (std::vector{1, 2, 3}));
  });
}

}  // namespace
}  // namespace fiberio::test
