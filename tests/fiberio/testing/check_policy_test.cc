#include "testing/check_policy.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>
#include <deque>
#include <memory>
#include <mutex>
#include <set>
#include <stdexcept>
#include <string_view>
#include <thread>
#include <vector>

#include <fiberio/testing.h>

#include "deadline/deadline_policy.h"
#include "priority/priority_policy.h"
#include "support/behaviour.h"
#include "support/gate.h"

namespace fiberio::test {
namespace {

using testing::check_policy;

template <class P>
std::unique_ptr<Policy> make_a() {
  return std::make_unique<P>();
}

// A sound policy with one queue, for the others to break.
class OneQueue : public Policy {
 public:
  void start(Workers workers) override { workers_ = workers; }

  int enqueue(Runnable& fiber, Wakeup /*wakeup*/) override {
    const std::lock_guard lock(mutex_);
    queue_.push_back(&fiber);
    return kAnyWorker;
  }

  Runnable* dequeue(int /*worker*/) override {
    const std::lock_guard lock(mutex_);
    if (queue_.empty()) return nullptr;
    Runnable* fiber = queue_.front();
    queue_.pop_front();
    return fiber;
  }

 protected:
  Workers workers_;
  std::mutex mutex_;
  std::deque<Runnable*> queue_;
};

// A sound policy that deals new fibers to the workers in turn, and never moves one.
class QueuePerWorker : public Policy {
 public:
  void start(Workers workers) override { queues_ = std::vector<SharedQueue>(workers.count()); }

  int enqueue(Runnable& fiber, Wakeup /*wakeup*/) override {
    return push(fiber, fiber.started() ? fiber.worker() : next_++);
  }
  Runnable* dequeue(int worker) override { return queues_[worker].pop(); }
  [[nodiscard]] bool has_spare_work() const override { return false; }
  [[nodiscard]] bool moves_fibers() const override { return false; }

 protected:
  int wrapped(int worker) { return worker % static_cast<int>(queues_.size()); }
  int push(Runnable& fiber, int worker) {
    queues_[wrapped(worker)].push(fiber);
    return wrapped(worker);
  }

  std::vector<SharedQueue> queues_;
  std::atomic<int> next_ = 0;
};

// For tests that need every workload to run, however slow the machine is.
constexpr detail::PolicyCheckLimits kNoHurry = {.trial = 1h, .all_trials = 1h};

template <class P>
void expect_to_break(std::string_view rule, std::string_view detail = "") {
  std::thread([] {}).join();  // A sanitizer may start a thread of its own beside the first.
  const std::set<pid_t> threads_before = threads();
  const std::set<int> descriptors_before = open_descriptors();
  const absl::Status status = detail::check_policy(make_a<P>, kNoHurry);
  EXPECT_CODE(status, kInternal);
  EXPECT_MENTIONS(status, rule);
  EXPECT_MENTIONS(status, detail);
  EXPECT_TRUE(eventually([&] { return std::ranges::includes(threads_before, threads()); }));
  EXPECT_EQ(open_descriptors(), descriptors_before);
}

TEST(CheckPolicyTest, TheBuiltInPoliciesPass) {
  for (const std::string_view name : policy_names()) {
    EXPECT_OK(check_policy([&] { return make_policy(name).value(); })) << name;
  }
  EXPECT_OK(check_policy([] { return fair_share({3, 1}); }));
}

TEST(CheckPolicyTest, TheExamplesPass) {
  EXPECT_OK(check_policy(make_a<example::PriorityPolicy>));
  EXPECT_OK(check_policy(make_a<example::DeadlinePolicy>));
}

TEST(CheckPolicyTest, ThePoliciesThatTheseTestsBreakPassWhenWhole) {
  EXPECT_OK(check_policy(make_a<OneQueue>));
  EXPECT_OK(check_policy(make_a<QueuePerWorker>));
}

TEST(CheckPolicyTest, AnUnfairPolicyThatIgnoresThePinsItSeesPasses) {
  class NewestFirst : public OneQueue {
    int enqueue(Runnable& fiber, Wakeup /*wakeup*/) override {
      const std::lock_guard lock(mutex_);
      queue_.push_front(&fiber);
      return kAnyWorker;
    }
    [[nodiscard]] bool sees_pinned() const override { return true; }
  };
  EXPECT_OK(check_policy(make_a<NewestFirst>));
}

// Gives out so many fibers in each period.
class Throttle : public OneQueue {
 public:
  Throttle(int quota, std::chrono::nanoseconds period) : quota_(quota), period_(period) {}

  Runnable* dequeue(int worker) override {
    const std::lock_guard lock(quota_mutex_);
    if (now() >= refill_) {
      refill_ = now() + period_;
      left_ = quota_;
    }
    Runnable* fiber = left_ > 0 ? OneQueue::dequeue(worker) : nullptr;
    if (fiber != nullptr) --left_;
    return fiber;
  }

  TimePoint next_release(int /*worker*/) override {
    const std::scoped_lock lock(quota_mutex_, mutex_);
    if (queue_.empty()) return TimePoint::max();
    return left_ > 0 ? now() : refill_;
  }

 private:
  const int quota_;
  const std::chrono::nanoseconds period_;
  std::mutex quota_mutex_;
  TimePoint refill_;
  int left_ = 0;
};

TEST(CheckPolicyTest, AThrottlePasses) {
  EXPECT_OK(check_policy([] { return std::make_unique<Throttle>(200, 3ms); }));
}

TEST(CheckPolicyTest, OneThatIsTooSlowToFinishPassesAsFarAsTheTimeAllows) {
  const auto make = [] { return std::make_unique<Throttle>(1, 20ms); };
  EXPECT_OK(detail::check_policy(make, {.trial = 50ms}));
}

TEST(CheckPolicyTest, OneThatHoldsEverythingBackGetsNoVerdict) {
  const auto make = [] { return std::make_unique<Throttle>(0, 1ms); };
  const absl::Status status = detail::check_policy(make, {.silence = 50ms});
  EXPECT_CODE(status, kDeadlineExceeded);
  EXPECT_MENTIONS(status, "cannot be checked");
}

TEST(CheckPolicyTest, ThePolicyMeetsEveryCallAndEveryKindOfFiber) {
  struct Seen {
    std::mutex mutex;
    std::set<std::string_view> what;
  };
  class Witness : public OneQueue {
   public:
    explicit Witness(Seen& seen) : seen_(seen) {}

   private:
    void note(std::string_view what, bool is_so = true) const {
      const std::lock_guard lock(seen_.mutex);
      if (is_so) seen_.what.insert(what);
    }
    int enqueue(Runnable& fiber, Wakeup wakeup) override {
      constexpr std::array kReasons = {"spawn", "yield", "io", "timer", "notify"};
      note(kReasons[static_cast<int>(wakeup.reason)]);
      note("outside", fiber.started() && wakeup.waker == kNoWorker);
      note("deadline", fiber.deadline() != TimePoint::max());
      note("fd", fiber.fd() >= 0);
      note("group", fiber.group() == 1);
      note("pin", fiber.pin() == 7);
      note("priority", fiber.priority() != 0);
      EXPECT_LT(fiber.group(), 2);
      EXPECT_EQ(fiber.ticket(), fiber.started() ? reinterpret_cast<std::uintptr_t>(&fiber) : 0);
      fiber.set_ticket(reinterpret_cast<std::uintptr_t>(&fiber));
      return OneQueue::enqueue(fiber, wakeup);
    }
    Runnable* steal(int /*worker*/) override { return note("steal"), nullptr; }
    int worker_for(int /*fd*/) override { return note("worker_for"), kAnyWorker; }
    bool withdraw(Runnable& /*fiber*/, int /*worker*/) override { return note("withdraw"), false; }
    void on_turn_end(const Turn& turn, int worker) override {
      note("turn", turn.fiber != nullptr && turn.fiber->worker() == worker);
    }
    [[nodiscard]] bool times_turns() const override { return true; }
    [[nodiscard]] bool sees_pinned() const override { return true; }
    [[nodiscard]] int groups() const override { return 2; }

    Seen& seen_;
  };
  Seen seen;
  EXPECT_OK(detail::check_policy([&] { return std::make_unique<Witness>(seen); }, kNoHurry));
  EXPECT_EQ(seen.what, (std::set<std::string_view>{
                           "spawn", "yield", "io", "timer", "notify", "outside", "deadline", "fd",
                           "group", "pin", "priority", "steal", "worker_for", "withdraw", "turn"}));
}

template <Wakeup::Reason kReason, int kNth = 1>
class DropsOne : public OneQueue {
  int enqueue(Runnable& fiber, Wakeup wakeup) override {
    const bool drops = wakeup.reason == kReason && ++count_ == kNth;
    return drops ? kAnyWorker : OneQueue::enqueue(fiber, wakeup);
  }
  std::atomic<int> count_ = 0;
};

TEST(CheckPolicyTest, ADroppedFiberIsReported) {
  using enum Wakeup::Reason;
  expect_to_break<DropsOne<spawn>>("drops a fiber", "(1 worker, spawns)");
  expect_to_break<DropsOne<yield, 3000>>("drops a fiber", "a long run");
  expect_to_break<DropsOne<io>>("drops a fiber", "I/O");
  expect_to_break<DropsOne<timer>>("drops a fiber");
  expect_to_break<DropsOne<notify>>("drops a fiber");

  class DropsInRotate : public OneQueue {
    Runnable* rotate(Runnable& /*fiber*/, int worker) override { return dequeue(worker); }
  };
  expect_to_break<DropsInRotate>("drops a fiber", "queued by rotate");

  class NeverReleases : public Throttle {
   public:
    NeverReleases() : Throttle(10, 1h) {}
    TimePoint next_release(int /*worker*/) override { return TimePoint::max(); }
  };
  expect_to_break<NeverReleases>("drops a fiber");
}

TEST(CheckPolicyTest, ADuplicatedFiberIsReported) {
  class QueuesTwice : public OneQueue {
    int enqueue(Runnable& fiber, Wakeup wakeup) override {
      OneQueue::enqueue(fiber, wakeup);
      return OneQueue::enqueue(fiber, wakeup);
    }
  };
  expect_to_break<QueuesTwice>("duplicates a fiber");

  // It reads a fiber that has long finished, and keeps it linked in an intrusive list.
  class NeverPops : public OneQueue {
    int enqueue(Runnable& fiber, Wakeup /*wakeup*/) override {
      const std::lock_guard lock(mutex_);
      list_.push_back(fiber);
      return kAnyWorker;
    }
    Runnable* dequeue(int /*worker*/) override {
      const std::lock_guard lock(mutex_);
      return list_.empty() || list_.front().priority() < 0 ? nullptr : &list_.front();
    }
    RunQueue list_;
  };
  expect_to_break<NeverPops>("duplicates a fiber");

  class StealsWithoutTaking : public OneQueue {
    Runnable* dequeue(int worker) override {
      return worker == 0 ? OneQueue::dequeue(worker) : nullptr;
    }
    int enqueue(Runnable& fiber, Wakeup wakeup) override {
      return OneQueue::enqueue(fiber, wakeup), 0;
    }
    Runnable* steal(int /*worker*/) override {
      const std::lock_guard lock(mutex_);
      return queue_.empty() ? nullptr : queue_.front();
    }
  };
  expect_to_break<StealsWithoutTaking>("duplicates a fiber", "steal");

  class RotatesAndGivesUp : public OneQueue {
    Runnable* rotate(Runnable& fiber, int /*worker*/) override {
      return enqueue(fiber, {}), nullptr;
    }
  };
  expect_to_break<RotatesAndGivesUp>("duplicates a fiber");
}

TEST(CheckPolicyTest, AnInventedFiberIsReported) {
  class Invents : public OneQueue {
    struct Impostor final : Runnable {};
    Runnable* rotate(Runnable& /*fiber*/, int /*worker*/) override { return &impostor_; }
    Impostor impostor_;
  };
  expect_to_break<Invents>("invents a fiber: rotate");
}

TEST(CheckPolicyTest, AStrandedFiberIsReported) {
  class NamesTheWrongWorker : public QueuePerWorker {
    int enqueue(Runnable& fiber, Wakeup wakeup) override {
      return wrapped(QueuePerWorker::enqueue(fiber, wakeup) + 1);
    }
  };
  expect_to_break<NamesTheWrongWorker>("strands a fiber", "2 workers");

  class NamesNobody : public QueuePerWorker {
    int enqueue(Runnable& fiber, Wakeup wakeup) override {
      return QueuePerWorker::enqueue(fiber, wakeup), kAnyWorker;
    }
  };
  expect_to_break<NamesNobody>("strands a fiber", "for kAnyWorker");

  class DeniesSpareWork : public OneQueue {
    [[nodiscard]] bool has_spare_work() const override { return false; }
  };
  expect_to_break<DeniesSpareWork>("strands a fiber", "has_spare_work returned false");
}

TEST(CheckPolicyTest, AWorkerOutOfRangeIsReported) {
  class NamesOneTooMany : public OneQueue {
    int enqueue(Runnable& fiber, Wakeup wakeup) override {
      return OneQueue::enqueue(fiber, wakeup), workers_.count();
    }
  };
  expect_to_break<NamesOneTooMany>("out of range: enqueue returned 1");

  class WatchesNowhere : public OneQueue {
    int worker_for(int /*fd*/) override { return -2; }
  };
  expect_to_break<WatchesNowhere>("out of range: worker_for returned -2");
}

TEST(CheckPolicyTest, MovingAFiberAgainstItsWordIsReported) {
  class Carousel : public QueuePerWorker {
    int enqueue(Runnable& fiber, Wakeup /*wakeup*/) override {
      return push(fiber, fiber.worker() + 1);
    }
  };
  expect_to_break<Carousel>("moves a fiber though moves_fibers is false");

  class SharesOneQueue : public OneQueue {
    [[nodiscard]] bool moves_fibers() const override { return false; }
  };
  expect_to_break<SharesOneQueue>("moves a fiber though moves_fibers is false");
}

TEST(CheckPolicyTest, AWrongWithdrawalIsReported) {
  class KeepsWhatItWithdraws : public OneQueue {
    bool withdraw(Runnable& /*fiber*/, int /*worker*/) override { return true; }
  };
  expect_to_break<KeepsWhatItWithdraws>("duplicates a fiber", "through withdraw");

  class LosesWhatItRefuses : public OneQueue {
    bool withdraw(Runnable& fiber, int /*worker*/) override {
      const std::lock_guard lock(mutex_);
      return std::erase(queue_, &fiber), false;
    }
  };
  expect_to_break<LosesWhatItRefuses>("drops a fiber", "withdraw had returned false");

  // This is wrong only once another worker has taken the child. Whichever of the two answers the
  // auditor sees second gets the blame.
  class WithdrawsWhatItLacks : public OneQueue {
    bool withdraw(Runnable& fiber, int /*worker*/) override {
      const std::lock_guard lock(mutex_);
      return std::erase(queue_, &fiber), true;
    }
  };
  expect_to_break<WithdrawsWhatItLacks>("withdraw");
}

TEST(CheckPolicyTest, AnExceptionIsReported) {
  class ThrowsFromStart : public OneQueue {
    void start(Workers workers) override {
      if (workers.count() == 3) throw std::runtime_error("not a power of two");
    }
  };
  expect_to_break<ThrowsFromStart>("throws from start: not a power of two", "3 workers");

  class ThrowsFromRotate : public OneQueue {
    Runnable* rotate(Runnable& /*fiber*/, int /*worker*/) override { throw std::bad_alloc(); }
  };
  expect_to_break<ThrowsFromRotate>("throws from rotate");
}

TEST(CheckPolicyTest, APolicyWithoutGroupsIsReported) {
  class Groupless : public OneQueue {
    [[nodiscard]] int groups() const override { return 0; }
  };
  expect_to_break<Groupless>("groups returned 0");
}

void expect_a_hang_to_be_reported() {
  class Hangs : public OneQueue {
    int enqueue(Runnable& /*fiber*/, Wakeup /*wakeup*/) override {
      return Gate().block_until_open(), kAnyWorker;
    }
  };
  EXPECT_MENTIONS(detail::check_policy(make_a<Hangs>, {.call = 300ms}), "hangs: ");
}

TEST(CheckPolicyDeathTest, ACallThatNeverReturnsIsReported) {
  EXPECT_PASSES_IN_CHILD(expect_a_hang_to_be_reported());
}

TEST(CheckPolicyTest, MisuseIsRefusedWithTheCause) {
  EXPECT_CODE(check_policy([] { return nullptr; }), kInvalidArgument);
  EXPECT_CODE(Runtime({.workers = 1}).run([] { return check_policy(fifo); }), kFailedPrecondition);
}

}  // namespace
}  // namespace fiberio::test
