// Channel and select.

#include <sys/socket.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <set>
#include <stdexcept>
#include <thread>
#include <utility>
#include <vector>

#include "races.h"
#include "support/behaviour.h"
#include "support/descriptors.h"
#include "support/gate.h"

// A failed send leaves its value with the caller, and these tests look.
// NOLINTBEGIN(bugprone-use-after-move)
namespace fiberio::test {
namespace {

FIBERIO_SUITE_WITH_WORKERS(ChannelTest, 1, 4);
FIBERIO_SUITE_WITH_WORKERS(SelectTest, 1, 4);

using Parcel = std::unique_ptr<int>;
Parcel parcel(int value) { return std::make_unique<int>(value); }

constexpr auto kIgnore = [](const auto& /*result*/) {};
constexpr auto kNever = [](const auto&... /*result*/) { ADD_FAILURE() << "a losing case ran"; };

// Checks that each parcel whose send succeeded arrives once, and no other.
class Ledger {
 public:
  Ledger() = default;
  Ledger(const Ledger&) = delete;
  Ledger& operator=(const Ledger&) = delete;
  ~Ledger() {
    EXPECT_GT(sent_[0], 0);
    EXPECT_EQ(sent_[0], received_[0]);
    EXPECT_EQ(sent_[1], received_[1]);
  }

  void send(absl::FunctionRef<bool(Parcel&)> try_to) {
    const int number = ++last_;
    Parcel item = parcel(number);
    const bool sent = try_to(item);
    EXPECT_EQ(item == nullptr, sent);
    if (sent) note(sent_, number);
  }
  bool receive(const absl::StatusOr<Parcel>& item) {
    if (item.ok()) note(received_, **item);
    return item.ok();
  }
  void drain(Channel<Parcel>& channel) {
    while (receive(channel.try_receive())) continue;
  }

 private:
  // A count and a sum of cubes, since a lock here would hide races from TSan.
  using Digest = std::array<std::atomic<std::uint64_t>, 2>;
  static void note(Digest& digest, std::uint64_t number) {
    digest[0].fetch_add(1, std::memory_order_relaxed);
    digest[1].fetch_add(number * number * number, std::memory_order_relaxed);
  }

  std::atomic<int> last_ = 0;
  Digest sent_ = {};
  Digest received_ = {};
};

TEST(ChannelOnAThreadTest, TryCallsKeepOrderAndCapacityAndIgnoreInterruption) {
  const Timeout timeout(0s);
  Channel<Parcel> channel(2);
  EXPECT_EQ(channel.capacity(), 2);
  EXPECT_CODE(channel.try_receive(), kUnavailable);
  EXPECT_OK(channel.try_send(parcel(0)));
  for (int number = 1; number < 6; ++number) {
    EXPECT_OK(channel.try_send(parcel(number)));
    Parcel extra = parcel(-1);
    EXPECT_CODE(channel.try_send(std::move(extra)), kUnavailable);
    EXPECT_NE(extra, nullptr);
    EXPECT_EQ(channel.size(), 2);
    EXPECT_EQ(*channel.try_receive().value(), number - 1);
  }
}

TEST(ChannelOnAThreadTest, ClosingFailsSendsAndKeepsWhatWasSentBefore) {
  Channel<Parcel> channel(3);
  EXPECT_OK(channel.send(parcel(1)));
  EXPECT_OK(channel.send(parcel(2)));
  EXPECT_FALSE(channel.is_closed());
  channel.close();
  channel.close();
  EXPECT_TRUE(channel.is_closed());
  Parcel late = parcel(3);
  EXPECT_CODE(channel.send(std::move(late)), kFailedPrecondition);
  EXPECT_CODE(channel.try_send(std::move(late)), kFailedPrecondition);
  EXPECT_NE(late, nullptr);
  std::vector<int> received;
  for (const Parcel& item : channel) received.push_back(*item);
  EXPECT_EQ(received, (std::vector{1, 2}));
  EXPECT_OK(this_fiber::check());
  EXPECT_CODE(channel.receive(), kOutOfRange);
  EXPECT_CODE(channel.try_receive(), kOutOfRange);
}

TEST(ChannelRangeTest, AnInterruptionDoesNotPassForTheEnd) {
  Runtime runtime({.workers = 1});
  Channel<int> channel(1);
  const auto sum = [&]() -> absl::StatusOr<int> {
    int total = 0;
    for (const int item : channel) total += item;
    return total;
  };
  Fiber<absl::StatusOr<int>> cancelled = runtime.spawn(sum);
  EXPECT_OK(channel.send(1));
  settle();
  cancelled.cancel();
  EXPECT_CANCELLED(cancelled.join());

  EXPECT_OK(channel.send(1));
  const Timeout timeout(0s);
  EXPECT_THROW(sum().IgnoreError(), absl::BadStatusOrAccess);
  EXPECT_EQ(channel.size(), 1);
}

TEST(ChannelOnAThreadTest, LvaluesAreCopiedAndWhatIsLeftIsDestroyed) {
  const auto item = std::make_shared<int>();
  {
    Channel<std::shared_ptr<int>> channel(3);
    EXPECT_OK(channel.send(item));
    EXPECT_OK(channel.try_send(item));
    EXPECT_OK(select(on_send(channel, item, kIgnore)));
    EXPECT_OK(channel.receive());
    EXPECT_OK(channel.send(item));
    EXPECT_EQ(item.use_count(), 4);
  }
  EXPECT_EQ(item.use_count(), 1);
}

TEST(ChannelOnAThreadTest, ABadCapacityIsRefusedByName) {
  EXPECT_MENTIONS(what_is_thrown<std::invalid_argument>([] { return Channel<int>(-1); }),
                  "negative");
  EXPECT_THROW(Channel<int>(SIZE_MAX / 4), std::invalid_argument);
}

TEST(ChannelDeathTest, ItMayNotBeDestroyedWhileItHasWaiters) {
  using Ints = Channel<int>;
  for (const auto wait : {+[](Ints& ints) { ints.send(1).IgnoreError(); },
                          +[](Ints& ints) { ints.receive().IgnoreError(); },
                          +[](Ints& ints) { select(on_receive(ints, kIgnore)).IgnoreError(); }}) {
    EXPECT_DEATH(destroy_under_a_waiter(std::make_unique<Ints>(0), wait),
                 "fiberio: .*Channel is destroyed");
  }
}

TEST_P(ChannelTest, SendersWaitForRoomAndAreServedInArrivalOrderUntilItCloses) {
  for (const int capacity : {0, 1}) {
    Channel<Parcel> channel(capacity);
    std::atomic<int> sent = 0;
    std::vector<Fiber<>> senders;
    for (int number = 0; number < 4; ++number) {
      senders.push_back(runtime().spawn([&, number] {
        Parcel item = parcel(number);
        const absl::Status status = channel.send(std::move(item));
        if (status.ok()) return void(++sent);
        EXPECT_CODE(status, kFailedPrecondition);
        EXPECT_NE(item, nullptr);
      }));
      settle();
    }
    EXPECT_EQ(sent, capacity);
    EXPECT_EQ(*channel.receive().value(), 0);
    EXPECT_EQ(*channel.try_receive().value(), 1);
    channel.close();
    join_all(senders);
    EXPECT_EQ(sent, capacity + 2);
  }
}

TEST_P(ChannelTest, ReceiversAreServedInArrivalOrderUntilItCloses) {
  Channel<int> channel(0);
  std::vector<Fiber<absl::StatusOr<int>>> receivers(3);
  for (auto& receiver : receivers) {
    receiver = runtime().spawn([&] { return channel.receive(); });
    settle();
  }
  EXPECT_OK(channel.send(0));
  EXPECT_OK(channel.try_send(1));
  channel.close();
  EXPECT_EQ(receivers[0].join().value(), 0);
  EXPECT_EQ(receivers[1].join().value(), 1);
  EXPECT_CODE(receivers[2].join(), kOutOfRange);
}

TEST_P(ChannelTest, EachItemArrivesOnceBetweenFibersThreadsAndRuntimes) {
  for (const int capacity : {0, 3}) {
    Channel<Parcel> channel(capacity);
    Ledger ledger;
    std::atomic<int> senders = 2;
    run_mixed_parties(runtime(), [&](int party) {
      if (party % 2 == 0) {
        for (Parcel& item : channel) ledger.receive(std::move(item));
        return;
      }
      for (int round = 0; round < scaled(500); ++round) {
        ledger.send([&](Parcel& item) { return channel.send(std::move(item)).ok(); });
      }
      if (--senders == 0) channel.close();
    });
  }
}

TEST_P(ChannelTest, NoItemIsLostOrDoubledUnderTimeoutAndCancel) {
  for (const int capacity : {0, 1}) {
    Channel<Parcel> channel(capacity);
    Ledger ledger;
    std::atomic<int> attempts = 0;
    const auto attempt = [&] {
      // Runs of each, so that senders and receivers both get to wait.
      if (++attempts / 8 % 2 == 0) return void(ledger.receive(channel.receive()));
      ledger.send([&](Parcel& item) { return channel.send(std::move(item)).ok(); });
    };
    compete_under_interruption(runtime(), attempt, [&] {
      if (ledger.receive(channel.try_receive())) return;
      ledger.send([&](Parcel& item) { return channel.try_send(std::move(item)).ok(); });
    });
    ledger.drain(channel);
  }
}

TEST_P(ChannelTest, ItMayBeDestroyedAsSoonAsItsLastWaitReturns) {
  using Ints = Channel<int>;
  const auto receive = [](Ints& ints) { return ints.receive().status(); };
  const auto await_close = [&](Ints& ints) {
    EXPECT_CODE(receive(ints), kOutOfRange);
    return absl::OkStatus();
  };
  destroy_after_the_wait<Ints>(runtime(), [](Ints& ints) { EXPECT_OK(ints.send(1)); }, receive, 0);
  destroy_after_the_wait<Ints>(
      runtime(), [&](Ints& ints) { EXPECT_OK(receive(ints)); },
      [](Ints& ints) { return ints.send(1); }, 0);
  destroy_after_the_wait<Ints>(runtime(), &Ints::close, await_close, 1);
}

// Its move throws when it burns the fuse down to zero.
struct Brittle {
  Brittle(int number, std::atomic<int>& moves_left) : value(number), fuse(&moves_left) {}
  // NOLINTNEXTLINE(performance-noexcept-move-constructor)
  Brittle(Brittle&& other) : value(other.value), fuse(other.fuse) {
    if (--*fuse == 0) throw std::runtime_error("boom");
    other.value = -1;
  }
  Brittle& operator=(Brittle&&) = default;

  int value;
  std::atomic<int>* fuse;
};

void repeat_if_it_throws(absl::FunctionRef<void()> call) {
  try {
    call();
  } catch (const std::runtime_error&) {
    call();
  }
}

void pass_brittle_items(Runtime& runtime, int capacity, int failing_move, bool sender_first) {
  constexpr int kItems = 3;
  Channel<Brittle> channel(capacity);
  std::atomic<int> fuse = failing_move;
  std::vector<int> received;
  const auto send = [&] {
    for (int number = 0; number < kItems; ++number) {
      Brittle item(number, fuse);
      repeat_if_it_throws([&] { EXPECT_OK(channel.send(std::move(item))); });
    }
  };
  const auto receive = [&] {
    for (int number = 0; number < kItems; ++number) {
      repeat_if_it_throws([&] { received.push_back(channel.receive().value().value); });
    }
  };
  Fiber<> first = runtime.spawn([&] { sender_first ? send() : receive(); });
  settle();
  sender_first ? receive() : send();
  first.join();
  EXPECT_EQ(received, (std::vector{0, 1, 2})) << "with a failure at move " << failing_move;
}

TEST(ChannelOnAThreadTest, AMoveConstructorThatThrowsLosesNoItem) {
  Runtime runtime({.workers = 1});
  for (const int capacity : {0, 1}) {
    for (int failing_move = 1; failing_move <= 6; ++failing_move) {
      pass_brittle_items(runtime, capacity, failing_move, true);
      pass_brittle_items(runtime, capacity, failing_move, false);
    }
  }
}

TEST(SelectOnAThreadTest, TheDefaultIsTakenOnlyIfNoEnabledCaseIsReady) {
  Channel<Parcel> channel(1);
  Event event;
  int defaults = 0;
  const auto poll = [&](bool enabled) {
    return select(otherwise([&] { ++defaults; }), on_receive(channel, kNever),
                  on_event(event).when(enabled), on_timer(1h, kNever))
        .value();
  };
  EXPECT_EQ(poll(true), 0);
  event.set();
  EXPECT_EQ(poll(false), 0);
  for (int round = 0; round < 50; ++round) EXPECT_EQ(poll(true), 2);
  EXPECT_EQ(defaults, 2);
}

TEST(SelectOnAThreadTest, AClosedChannelIsReadyAndItsHandlerGetsTheError) {
  Channel<Parcel> channel(1);
  channel.close();
  Parcel item = parcel(1);
  absl::Status got;
  const auto note = [&](const auto& result) { got = status_of(result); };
  EXPECT_OK(select(on_receive(channel, note)));
  EXPECT_CODE(got, kOutOfRange);
  EXPECT_OK(select(on_send(channel, std::move(item), note)));
  EXPECT_CODE(got, kFailedPrecondition);
  EXPECT_NE(item, nullptr);
}

TEST(SelectOnAThreadTest, WithEveryCaseLeftOutItWaitsForAnInterruption) {
  const Timeout timeout(1ms);
  EXPECT_TIMED_OUT(select(on_timer(0s, kNever).when(false), otherwise(kNever).when(false)));
}

TEST(SelectOnAThreadTest, EachOfSeveralReadyCasesIsAsLikely) {
  Event ready;
  Event idle;
  ready.set();
  Channel<int> closed(0);
  closed.close();
  std::array<int, 4> wins = {};
  for (int round = 0; round < 3000; ++round) {
    ++wins[select(on_event(idle), on_event(ready), on_receive(closed, kIgnore), on_timer(0s))
               .value()];
  }
  EXPECT_EQ(wins[0], 0);
  // Nearly eight standard deviations.
  for (int index = 1; index < 4; ++index) EXPECT_NEAR(wins[index], 1000, 200);
}

TEST(SelectOnAThreadTest, TheFirstChoiceDiffersBetweenFreshThreads) {
  Event event;
  event.set();
  std::set<std::size_t> choices;
  for (int thread = 0; thread < 40; ++thread) {
    std::thread([&] { choices.insert(select(on_event(event), on_event(event)).value()); }).join();
  }
  EXPECT_EQ(choices.size(), 2);
}

// Calls `choose` on a fiber and then on a thread, and `event` once each has parked.
void expect_choice(Runtime& runtime, std::size_t expected,
                   absl::FunctionRef<absl::StatusOr<std::size_t>()> choose,
                   absl::FunctionRef<void()> event) {
  const auto check = [&] {
    const Timeout patience(30s);
    EXPECT_EQ(choose().value_or(SIZE_MAX), expected);
  };
  Fiber<> fiber = runtime.spawn(check);
  settle();
  event();
  fiber.join();
  const std::jthread thread(check);
  settle();
  event();
}

TEST_P(SelectTest, ItParksUntilAnyKindOfCaseIsReadyAndALosingSendKeepsItsValue) {
  Channel<Parcel> in(0);
  Channel<Parcel> out(0);
  Event event;
  const Pipe readable;
  const Pipe writable;
  const auto choose = [&] {
    fill(writable.writer.get());
    Parcel item = parcel(2);
    std::vector<std::size_t> handled;
    const auto note = [&](std::size_t index) {
      return [&handled, index](const auto&... /*result*/) { handled.push_back(index); };
    };
    absl::StatusOr<std::size_t> chosen =
        select(on_receive(in, note(0)), on_send(out, std::move(item), note(1)),
               on_event(event, note(2)), on_readable(readable.reader.get(), note(3)),
               on_writable(writable.writer.get(), note(4)), on_timer(1h, kNever));
    EXPECT_EQ(handled, std::vector{chosen.value()});
    EXPECT_EQ(item == nullptr, *chosen == 1);
    event.reset();
    empty(readable.reader.get());
    return chosen;
  };
  expect_choice(runtime(), 0, choose, [&] { EXPECT_OK(in.try_send(parcel(1))); });
  expect_choice(runtime(), 1, choose, [&] { EXPECT_EQ(*out.try_receive().value(), 2); });
  expect_choice(runtime(), 2, choose, [&] { event.set(); });
  expect_choice(runtime(), 3, choose, [&] { readable.put(); });
  expect_choice(runtime(), 4, choose, [&] { empty(writable.reader.get()); });
}

TEST_P(SelectTest, TheEarliestTimerWinsNeverEarlyAndASelectDoesNotMeetItself) {
  run_mixed_parties(runtime(), [](int /*party*/) {
    Channel<int> channel(0);
    const TimePoint due = now() + 1ms;
    const auto chosen = select(on_timer(1h, kNever), on_send(channel, 1, kNever),
                               on_receive(channel, kNever), on_timer(due));
    EXPECT_EQ(chosen.value(), 3);
    EXPECT_GE(now(), due);
  });
}

TEST_P(SelectTest, ABadDescriptorFailsItWithNoCasePerformed) {
  run_mixed_parties(runtime(), [](int /*party*/) {
    Channel<int> channel(0);
    EXPECT_ERRNO(select(on_receive(channel, kNever), on_readable(-1, kNever)), EBADF);
  });
}

TEST_P(SelectTest, ItWatchesBothDirectionsOfABareDescriptorWhoseSendBufferIsFull) {
  std::array<int, 2> ends = {};
  ASSERT_EQ(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends.data()), 0);
  const Fd near(ends[0]);
  const Fd far(ends[1]);
  const auto choose = [&] {
    empty(near.get());
    fill(near.get());
    return select(on_readable(near.get()), on_writable(near.get()));
  };
  // The cases are shuffled, and either may register first.
  for (int round = 0; round < 3; ++round) {
    expect_choice(runtime(), 0, choose, [&] { EXPECT_EQ(send(far.get(), "x", 1, 0), 1); });
    expect_choice(runtime(), 1, choose, [&] { empty(far.get()); });
  }
}

TEST_P(SelectTest, TheWinningChannelOrEventMayBeDestroyedBeforeTheSelectorResumes) {
  for (const std::size_t winner : {0, 1}) {
    auto channel = std::make_unique<Channel<int>>(0);
    auto event = std::make_unique<Event>();
    const auto check = [](const absl::StatusOr<int>& item) { EXPECT_EQ(item.value(), 7); };
    auto selector = runtime().spawn({.worker = 0}, [&, &in = *channel, &signal = *event] {
      return select(on_receive(in, check), on_event(signal));
    });
    settle();
    // What takes their place looks locked, so a late visit hangs even without a sanitizer.
    std::vector<unsigned char> litter;
    {
      const StuckWorker stuck(runtime(), 0);
      if (winner == 0) {
        EXPECT_OK(channel->send(7));
        channel.reset();
        litter.assign(sizeof(Channel<int>), 1);
      } else {
        event->set();
        event.reset();
        litter.assign(sizeof(Event), 1);
      }
    }
    EXPECT_EQ(selector.join().value(), winner);
  }
}

TEST_P(SelectTest, SelectsThatMeetCommitOneCaseEachUnderTimeoutAndCancel) {
  Channel<Parcel> rendezvous(0);
  Channel<Parcel> buffered(1);
  Ledger ledger;
  std::atomic<int> attempts = 0;
  const auto receive = [&](const absl::StatusOr<Parcel>& item) { ledger.receive(item); };
  const auto attempt = [&] {
    const int number = ++attempts;
    ledger.send([&](Parcel& item) {
      const auto chosen =
          select(on_send(rendezvous, std::move(item), kIgnore).when(number % 2 == 0),
                 on_send(buffered, std::move(item), kIgnore).when(number % 5 == 0),
                 on_receive(rendezvous, receive).when(number % 3 == 0),
                 on_receive(buffered, receive).when(number % 7 == 0), on_timer(40us));
      return chosen.ok() && *chosen < 2;
    });
  };
  compete_under_interruption(runtime(), attempt, [&] {
    if (ledger.receive(rendezvous.try_receive())) return;
    ledger.send([&](Parcel& item) { return rendezvous.try_send(std::move(item)).ok(); });
  });
  ledger.drain(buffered);
}

}  // namespace
}  // namespace fiberio::test
// NOLINTEND(bugprone-use-after-move)
