// The files that the reactor must not watch on a hooked call's behalf.

#include <sched.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/select.h>
#include <sys/signalfd.h>

#include "fiberio/hooks/scenario.h"
#include "support/held_signal.h"
#include "support/scale.h"

namespace fiberio::test {
namespace {

FIBERIO_HOOKED_SUITE(Polling, 1, 3);

int add_to_set(const Fd& set, const Fd& member, std::uint32_t events = EPOLLIN) {
  epoll_event event = {.events = events, .data = {.u32 = 7}};
  return epoll_ctl(set.get(), EPOLL_CTL_ADD, member.get(), &event);
}

std::string wait_in_set(const Fd& set, int timeout = -1) {
  epoll_event event = {};
  const int count = epoll_wait(set.get(), &event, 1, timeout);
  return outcome(count) + " " + std::to_string(event.events) + " " + std::to_string(event.data.u32);
}

// The table of a mount namespace that nothing else uses. Each change is reported to one poll only.
class PrivateMounts {
 public:
  PrivateMounts() {
    std::thread([&] {
      if (unshare(CLONE_NEWNS) != 0) return;
      if (mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) != 0) return;
      space_ = Fd(open("/proc/thread-self/ns/mnt", O_RDONLY));
      table = Fd(open("/proc/thread-self/mounts", O_RDONLY));
    }).join();
  }

  void change() const {
    std::thread([&] {
      ASSERT_EQ(unshare(CLONE_FS), 0);
      ASSERT_EQ(setns(space_.get(), CLONE_NEWNS), 0);
      EXPECT_EQ(mount("none", folder_.file("").c_str(), "tmpfs", 0, nullptr), 0);
    }).join();
  }

  Fd table;

 private:
  TemporaryFolder folder_;
  Fd space_;
};

void play_mounts(Stage& stage) {
  const PrivateMounts mounts;
  const Link link = Link::pipe();
  const auto change = [&] { mounts.change(); };
  std::array<pollfd, 2> entries = {{{link.in.get(), POLLIN, 0}, {mounts.table.get(), POLLPRI, 0}}};
  const auto poll_both = [&] {
    NOTE(poll(entries.data(), 2, -1));
    NOTE((entries[0].revents << 8) + entries[1].revents);
  };
  with_later(stage, poll_both, change);
  with_later(stage, poll_both, [&] { link.put("x"); });
  NOTE(poll(&entries[1], 1, 1));

  fd_set urgent;
  FD_ZERO(&urgent);
  FD_SET(mounts.table.get(), &urgent);
  with_later(
      stage, [&] { NOTE(select(mounts.table.get() + 1, nullptr, nullptr, &urgent, nullptr)); },
      change);
  NOTE(FD_ISSET(mounts.table.get(), &urgent));

  // One set has the table from the start, and the other gets it after a wait.
  for (const bool waits_first : {false, true}) {
    const Fd set(epoll_create1(0));
    if (waits_first) NOTE_TEXT(wait_in_set(set, 1));
    NOTE(add_to_set(set, mounts.table, EPOLLPRI));
    with_later(stage, [&] { NOTE_TEXT(wait_in_set(set)); }, change);
  }
}

TEST_P(Polling, AnEventThatOnlyOnePollSeesReachesTheCaller) {
  if (PrivateMounts().table.get() < 0) GTEST_SKIP() << "it needs a mount namespace of its own";
  Stage::expect_parity(runtime(), play_mounts);
}

TEST_P(Polling, AWaitThatAThreadMakesEndsAtAnInterruptionOrAClose) {
  for (const bool closes : {false, true}) {
    Fd table(open("/proc/self/mounts", O_RDONLY));
    pollfd entry = {table.get(), POLLRDBAND, 0};
    Fiber<std::string> waiter = runtime().spawn([&] { return outcome(poll(&entry, 1, -1)); });
    settle();
    closes ? table.close() : waiter.cancel();
    EXPECT_EQ(waiter.join(), closes ? "1" : "ECANCELED");
    EXPECT_EQ(entry.revents, closes ? POLLNVAL : 0);
  }
}

SCENARIO_IN(Polling, AWaitOnALockedFileKeepsTheLock) {
  const Fd file(memfd_create("locked", 0));
  NOTE(lockf(file.get(), F_TLOCK, 0));
  pollfd entry = {file.get(), POLLPRI, 0};
  NOTE(poll(&entry, 1, 1));
  struct flock range = {};
  range.l_type = F_WRLCK;
  fcntl(file.get(), F_OFD_GETLK, &range);
  NOTE(range.l_type);
}

// The kernel allows 500 nested sets above one file, and any number that are not nested.
void play_many_sets(Stage& stage) {
  constexpr int kSets = 510;
  for (const bool waits_first : {false, true}) {
    const Fd stop(eventfd(0, 0));
    std::vector<Fd> sets(kSets);
    std::vector<Stage::Part> waits;
    for (Fd& set : sets) set = Fd(epoll_create1(0));
    std::atomic<int> failures = 0;
    const auto wait_in_each = [&] {
      for (const Fd& set : sets) {
        const timespec moment = {.tv_sec = 0, .tv_nsec = 1000};
        pollfd entry = {set.get(), POLLIN, 0};
        failures += ppoll(&entry, 1, &moment, nullptr) != 0;
      }
    };
    if (waits_first) wait_in_each();
    for (const Fd& set : sets) failures += add_to_set(set, stop) != 0;
    if (!waits_first) wait_in_each();
    NOTE(failures.load());
    with_later(
        stage, [&] { NOTE_TEXT(wait_in_set(sets.back())); }, [&] { eventfd_write(stop.get(), 1); });
  }
}

TEST(PollingOnOneRuntime, ManyEpollSetsCanHoldOneDescriptor) {
  Runtime runtime({.workers = 1, .hooks = true});
  Stage::expect_parity(runtime, play_many_sets);
}

SCENARIO_IN(Polling, SetsNestAsDeepAsTheKernelAllows) {
  const Link link = Link::pipe();
  std::vector<Fd> sets;
  for (int added = 0; added == 0;) {
    Fd outer(epoll_create1(0));
    added = add_to_set(outer, sets.empty() ? link.in : sets.back());
    NOTE(added);
    if (added == 0) NOTE_TEXT(wait_in_set(sets.emplace_back(std::move(outer)), 1));
  }
  with_later(stage, [&] { NOTE_TEXT(wait_in_set(sets.back())); }, [&] { link.put("x"); });
}

SCENARIO_IN(Polling, ASetThatHoldsAnotherStillReportsASignalForThisThread) {
  const Fd inner(epoll_create1(0));
  const Fd set(epoll_create1(0));
  const Link ready = Link::pipe();
  std::atomic<pid_t> thread = 0;
  stage.together({[&] {
                    HeldSignal held(SIGUSR1);
                    HeldSignal unrelated(SIGUSR2);
                    const Fd signals(signalfd(-1, &held.set(), 0));
                    NOTE(add_to_set(set, inner));
                    NOTE(add_to_set(set, signals));
                    raise(SIGUSR2);
                    thread = gettid();
                    ready.put("x");
                    NOTE_TEXT(wait_in_set(set, 30'000));
                    NOTE_TEXT(held.take() + ", " + unrelated.take());
                  },
                  [&] {
                    EXPECT_EQ(ready.take(), "x");
                    dawdle();
                    tgkill(getpid(), thread, SIGUSR1);
                  }});
}

TEST_P(Polling, EntriesThatDoNotExistAreAnError) {
  if (kSanitized) GTEST_SKIP() << "a sanitizer reads the entries itself";
  Stage::expect_parity(runtime(), [](Stage& stage) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    auto* volatile nowhere = reinterpret_cast<pollfd*>(std::uintptr_t{8});
    NOTE(poll(nowhere, 1, -1));
  });
}

}  // namespace
}  // namespace fiberio::test
