#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <fstream>

#include "fiberio/hooks/held_child.h"

namespace fiberio::test::file_locks {
namespace {

FIBERIO_HOOKED_SUITE(FileLocks, 1, 3);
FIBERIO_HOOKED_SUITE(FileLocksOnOneWorker, 1);

// One file, opened twice.
struct Shared {
  [[nodiscard]] Fd open_again(int flags = O_RDWR) const {
    return Fd(open(("/proc/self/fd/" + std::to_string(mine.get())).c_str(), flags));
  }

  // Whether the kernel has a call blocked on one of the file's locks.
  [[nodiscard]] bool has_waiter() const {
    struct stat file = {};
    EXPECT_EQ(fstat(theirs.get(), &file), 0);
    const std::string inode = ":" + std::to_string(file.st_ino) + " ";
    std::ifstream locks("/proc/locks");
    for (std::string line; std::getline(locks, line);) {
      if (line.find("->") != line.npos && line.find(inode) != line.npos) return true;
    }
    return false;
  }
  void await_waiter() const {
    EXPECT_TRUE(eventually([&] { return has_waiter(); }));
  }

  Fd mine = Fd(memfd_create("locked", 0));
  Fd theirs = open_again();
};

struct flock range_of(short type, off_t start, off_t length, short whence = SEEK_SET) {
  return {.l_type = type, .l_whence = whence, .l_start = start, .l_len = length, .l_pid = 0};
}

int lock(const Fd& fd, int command, short type, off_t start = 0, off_t length = 1) {
  struct flock range = range_of(type, start, length);
  return fcntl(fd.get(), command, &range);
}

// The first range from `start` on that anything other than this open file has locked.
std::string locked_range(const Fd& fd, off_t start = 0) {
  struct flock range = range_of(F_WRLCK, start, 0);
  EXPECT_EQ(fcntl(fd.get(), F_OFD_GETLK, &range), 0);
  if (range.l_type == F_UNLCK) return "none";
  return std::to_string(range.l_start) + "+" + std::to_string(range.l_len) +
         (range.l_pid == getpid() ? " by this process" : "");
}

// A child that has the first `length` bytes locked.
HeldChild holder_of(const Shared& file, off_t length = 1) {
  return HeldChild([] { return 0; }, [&] { lock(file.theirs, F_SETLK, F_WRLCK, 0, length); });
}

// These two kinds belong to an open file, so two fibers can contend for them.
struct Kind {
  int (*take)(const Fd&);
  int (*try_to_take)(const Fd&);
  int (*give_up)(const Fd&);
};
constexpr std::array kKinds = {Kind{[](const Fd& fd) { return flock(fd.get(), LOCK_EX); },
                                    [](const Fd& fd) { return flock(fd.get(), LOCK_EX | LOCK_NB); },
                                    [](const Fd& fd) { return flock(fd.get(), LOCK_UN); }},
                               Kind{[](const Fd& fd) { return lock(fd, F_OFD_SETLKW, F_WRLCK); },
                                    [](const Fd& fd) { return lock(fd, F_OFD_SETLK, F_WRLCK); },
                                    [](const Fd& fd) { return lock(fd, F_OFD_SETLKW, F_UNLCK); }}};

SCENARIO_IN(FileLocks, ALockIsGrantedOnceItsHolderGivesItUp) {
  for (const Kind& kind : kKinds) {
    const Shared file;
    NOTE(kind.take(file.theirs));
    NOTE(kind.try_to_take(file.mine));
    const auto take = [&] {
      errno = EDOM;
      NOTE(kind.take(file.mine));
      NOTE(errno);
    };
    with_later(stage, take, [&] { kind.give_up(file.theirs); });
    NOTE(kind.try_to_take(file.theirs));
  }
}

SCENARIO_IN(FileLocks, TwoReadersThatBothConvertTheirFlocksTakeTurns) {
  const Shared file;
  NOTE(flock(file.mine.get(), LOCK_SH));
  NOTE(flock(file.theirs.get(), LOCK_SH));
  const auto convert = [](const Fd& fd) {
    EXPECT_EQ(flock(fd.get(), LOCK_EX), 0);
    EXPECT_EQ(flock(fd.get(), LOCK_UN), 0);
  };
  stage.together({[&] { convert(file.mine); }, [&] { convert(file.theirs); }});
}

SCENARIO_IN(FileLocks, BadRequestsFailAsTheKernelHasThem) {
  const Shared file;
  const Fd read_only = file.open_again(O_RDONLY);
  NOTE(flock(-1, LOCK_EX));
  NOTE(flock(file.mine.get(), LOCK_EX | LOCK_SH));
  NOTE(fcntl(file.mine.get(), F_SETLKW, nullptr));
  NOTE(lock(read_only, F_SETLKW, F_WRLCK));
  NOTE(lock(file.mine, F_OFD_SETLKW, F_WRLCK, -1));
  NOTE(lockf(read_only.get(), F_LOCK, 1));
  NOTE(lockf(file.mine.get(), F_LOCK, -1));
  NOTE(lockf(file.mine.get(), 99, 1));
}

SCENARIO_IN(FileLocks, AWaitForAPosixLockKeepsTheOthersOfTheProcess) {
  const std::array<int (*)(const Fd&), 4> calls = {
      [](const Fd& fd) { return lock(fd, F_SETLKW, F_WRLCK); },
      [](const Fd& fd) {
        struct flock range = range_of(F_RDLCK, 0, 2);
        return fcntl64(fd.get(), F_SETLKW, &range);
      },
      [](const Fd& fd) { return lockf(fd.get(), F_LOCK, 3); },
      [](const Fd& fd) { return lockf64(fd.get(), F_LOCK, 4); }};
  for (const auto call : calls) {
    const Shared file;
    const HeldChild holder = holder_of(file);
    NOTE(lock(file.mine, F_SETLKW, F_WRLCK, 10));
    with_later(stage, [&] { NOTE(call(file.mine)); }, [&] { holder.release(); });
    NOTE_TEXT(locked_range(file.theirs));
    NOTE_TEXT(locked_range(file.theirs, 10));
    NOTE(status_at_end_of(holder.pid()));
  }
}

SCENARIO_IN(FileLocks, AWaitForAFlockKeepsThePosixLocksOfTheProcess) {
  const Shared file;
  NOTE(lock(file.mine, F_SETLKW, F_WRLCK));
  NOTE(flock(file.theirs.get(), LOCK_EX));
  with_later(
      stage, [&] { NOTE(flock(file.mine.get(), LOCK_SH)); },
      [&] { flock(file.theirs.get(), LOCK_UN); });
  NOTE_TEXT(locked_range(file.theirs));
}

SCENARIO_IN(FileLocks, ADeadlockWithAnotherProcessIsReported) {
  const Shared file;
  NOTE(lock(file.mine, F_SETLKW, F_WRLCK, 1));
  const HeldChild rival([&] { return lock(file.theirs, F_SETLKW, F_WRLCK, 1); },
                        [&] { lock(file.theirs, F_SETLK, F_WRLCK, 0); });
  rival.release();
  file.await_waiter();
  NOTE(lock(file.mine, F_SETLKW, F_WRLCK, 0));
  NOTE(lock(file.mine, F_SETLKW, F_UNLCK, 1));
  NOTE(status_at_end_of(rival.pid()));
}

TEST_P(FileLocksOnOneWorker, ARangeIsPlacedWhenTheCallBegins) {
  runtime().run([] {
    for (const short whence : {short{SEEK_CUR}, short{SEEK_END}}) {
      const Shared file;
      const auto move_to = [&](off_t offset) {
        EXPECT_EQ(ftruncate(file.mine.get(), offset), 0);
        EXPECT_EQ(lseek(file.mine.get(), offset, SEEK_SET), offset);
      };
      move_to(5);
      EXPECT_EQ(lock(file.theirs, F_OFD_SETLK, F_WRLCK, 0, 10), 0);
      Fiber<> mover = spawn([&] {
        move_to(50);
        EXPECT_EQ(lock(file.theirs, F_OFD_SETLK, F_UNLCK, 0, 10), 0);
      });
      struct flock range = range_of(F_WRLCK, 1, 2, whence);
      EXPECT_EQ(fcntl(file.mine.get(), F_OFD_SETLKW, &range), 0);
      mover.join();
      EXPECT_EQ(locked_range(file.theirs), "6+2");
    }
  });
}

TEST_P(FileLocksOnOneWorker, ALockThatIsNotWaitedForNeverSwitchesFibers) {
  runtime().run([] {
    for (const Kind& kind : kKinds) {
      const Shared file;
      EXPECT_FALSE(switches_fibers([&] {
        for (int i = 0; i < 100; ++i) {
          EXPECT_EQ(kind.take(file.mine), 0);
          EXPECT_EQ(outcome(kind.try_to_take(file.theirs)), "EAGAIN");
          EXPECT_EQ(kind.give_up(file.mine), 0);
        }
      }));
    }
  });
}

TEST_P(FileLocksOnOneWorker, WithNoThreadToWaitOnOnlyAContendedLockFails) {
  runtime().run([] {
    const NoNewThreads no_threads;
    for (const Kind& kind : kKinds) {
      const Shared file;
      EXPECT_EQ(kind.take(file.theirs), 0);
      EXPECT_EQ(outcome(kind.take(file.mine)), "ENOLCK");
    }
  });
}

TEST_P(FileLocks, AnInterruptedWaitLeavesNothingBehind) {
  runtime().run([] {
    const Pin pin;
    for (const Kind& kind : kKinds) {
      const Shared file;
      {
        const Timeout timeout(0s);
        EXPECT_EQ(kind.take(file.theirs), 0);
        EXPECT_EQ(outcome(kind.take(file.mine)), "ETIMEDOUT");
      }
      Fiber<std::string> waiter = spawn([&] { return outcome(kind.take(file.mine)); });
      file.await_waiter();
      waiter.cancel();
      EXPECT_EQ(waiter.join(), "ECANCELED");
      EXPECT_FALSE(file.has_waiter());
    }
  });
}

TEST_P(FileLocks, AWaitThatIsInterruptedAsItsLockIsGrantedSaysWhetherItHasIt) {
  runtime().run([] {
    for (const Kind& kind : kKinds) {
      const Shared file;
      for (int round = 0; round < 10; ++round) {
        EXPECT_EQ(kind.take(file.theirs), 0);
        Fiber<int> waiter = spawn([&] { return kind.take(file.mine); });
        file.await_waiter();
        waiter.cancel();
        kind.give_up(file.theirs);
        const bool was_granted = waiter.join() == 0;
        EXPECT_EQ(kind.try_to_take(file.theirs) != 0, was_granted);
        kind.give_up(file.mine);
      }
    }
  });
}

TEST_P(FileLocksOnOneWorker, ACloseEndsAWaitBeforeItCanReachTheNextFile) {
  runtime().run([] {
    for (const Kind& kind : kKinds) {
      for (const bool is_in_the_kernel : {false, true}) {
        const Shared file;
        const Shared next;
        EXPECT_EQ(kind.take(file.theirs), 0);
        Fiber<> closer = spawn([&] {
          if (is_in_the_kernel) file.await_waiter();
          EXPECT_EQ(dup2(next.mine.get(), file.mine.get()), file.mine.get());
        });
        EXPECT_EQ(outcome(kind.take(file.mine)), "EBADF");
        closer.join();
        EXPECT_EQ(kind.try_to_take(next.theirs), 0);
        EXPECT_FALSE(file.has_waiter());
      }
    }
  });
}

TEST_P(FileLocks, APlainThreadsCloseEndsAWaitToo) {
  Shared file;
  const HeldChild holder = holder_of(file);
  const int number = file.mine.get();
  Fiber<std::string> waiter = runtime().spawn([&] { return outcome(lockf(number, F_LOCK, 1)); });
  file.await_waiter();
  file.mine.close();
  EXPECT_EQ(waiter.join(), "EBADF");
  holder.release();
  EXPECT_EQ(status_at_end_of(holder.pid()), 0);
}

}  // namespace
}  // namespace fiberio::test::file_locks
