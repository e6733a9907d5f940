// What a library keeps with its thread, or does under locks that the hooks cannot see.

#include <sched.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/select.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <atomic>
#include <clocale>
#include <fstream>
#include <mutex>
#include <set>
#include <sstream>

#ifdef FIBERIO_TEST_TLS
#include <openssl/err.h>
#endif

#include <fiberio/debug/watchdog.h>
#include <fiberio/hooks.h>

#include "fiberio/hooks/scenario.h"
#include "support/scale.h"

namespace fiberio::test {
namespace {

FIBERIO_HOOKED_SUITE(ThreadState, 1);

// Plays `before`, waits while another part plays `meanwhile`, and then plays `after`.
void around_a_wait(Stage& stage, const Stage::Part& before, const Stage::Part& meanwhile,
                   const Stage::Part& after) {
  const Link there = Link::local();
  const Link back = Link::local();
  stage.together({[&] {
                    before();
                    there.put("go");
                    EXPECT_EQ(back.take(), "done");
                    after();
                  },
                  [&] {
                    EXPECT_EQ(there.take(), "go");
                    meanwhile();
                    back.put("done");
                  }});
}

thread_local std::string request_name;

SCENARIO_IN(ThreadState, AVariableThatIsPreservedIsEachCallersOwn) {
  static std::once_flag once;
  std::call_once(once, [] {
    hooks::preserve([] { return std::exchange(request_name, ""); },
                    [](std::string name) { request_name = std::move(name); });
  });
  around_a_wait(
      stage, [] { request_name = "the first request, with a name too long to be inline"; },
      [&] { NOTE_TEXT(std::exchange(request_name, "the second")); },
      [&] { NOTE_TEXT(std::exchange(request_name, "")); });
}

#ifdef FIBERIO_TEST_TLS
std::string drain_openssl_errors() {
  std::string all;
  const auto append = [](const char* line, std::size_t size, void* text) {
    const std::string_view whole(line, size);
    static_cast<std::string*>(text)->append(
        whole.substr(whole.find(':')));  // Past the thread's id.
    return 1;
  };
  ERR_print_errors_cb(append, &all);
  return all;
}

SCENARIO_IN(ThreadState, OpenSslsErrorQueueIsEachCallersOwn) {
  const auto fail = [&] {
    NOTE_TEXT(drain_openssl_errors());
    ERR_raise(ERR_LIB_SSL, ERR_R_INTERNAL_ERROR);
  };
  const auto report = [&] { NOTE_TEXT(drain_openssl_errors()); };
  around_a_wait(stage, ERR_clear_error, fail, report);
  around_a_wait(
      stage,
      [] {
        ERR_raise_data(ERR_LIB_SYS, ENOENT, "calling %s", "open(100%)");
        ERR_raise(ERR_LIB_PEM, ERR_R_MALLOC_FAILURE);
      },
      fail, report);
}
#endif

SCENARIO_IN(ThreadState, ALocaleIsEachCallersOwn) {
  const locale_t own = newlocale(LC_ALL_MASK, "C", nullptr);
  around_a_wait(
      stage, [&] { uselocale(own); }, [&] { NOTE(uselocale(nullptr) == own); },
      [&] { NOTE(uselocale(LC_GLOBAL_LOCALE) == own); });
  freelocale(own);
}

SCENARIO_IN(ThreadState, SigpipeStaysBlockedForTheCallerThatBlockedIt) {
  sigset_t sigpipe;
  sigemptyset(&sigpipe);
  sigaddset(&sigpipe, SIGPIPE);
  around_a_wait(
      stage, [&] { pthread_sigmask(SIG_BLOCK, &sigpipe, nullptr); },
      [&] { pthread_sigmask(SIG_UNBLOCK, &sigpipe, nullptr); },
      [&] {
        sigset_t former;
        pthread_sigmask(SIG_UNBLOCK, &sigpipe, &former);
        NOTE(sigismember(&former, SIGPIPE));
      });
}

TEST(ThreadStateOfStreams, FibersThatShareAFileStreamLoseAndRepeatNoLine) {
  constexpr int kWriters = 4;
  constexpr int kLines = 500;
  Link link = Link::pipe();
  fcntl(link.out.get(), F_SETPIPE_SZ, 4096);
  std::ofstream shared("/proc/self/fd/" + std::to_string(link.out.get()));
  link.out.close();
  std::stringstream received;
  std::thread reader([&] { received << read_up_to(link.in.get(), 1 << 22); });
  Runtime runtime({.workers = 1, .hooks = true});
  for (int writer = 0; writer < kWriters; ++writer) {
    runtime
        .spawn([&, writer] {
          for (int line = writer * kLines; line < (writer + 1) * kLines; ++line) {
            // The long ones bypass the buffer.
            shared << std::string(line % 50 == 0 ? 9000 : 9, '.') + std::to_string(line) + "\n";
            shared.flush();
          }
        })
        .detach();
  }
  EXPECT_OK(runtime.drain());
  shared.close();
  reader.join();
  std::multiset<std::string> lines;
  for (std::string line; std::getline(received, line);) lines.insert(line);
  EXPECT_EQ(lines.size(), kWriters * kLines);
  EXPECT_EQ(std::set(lines.begin(), lines.end()).size(), lines.size());
}

SCENARIO_IN(ThreadState, ACallThatCannotBlockLetsNobodyIntoItsCallersLock) {
  const Fd bell(eventfd(0, EFD_NONBLOCK));
  const Fd blocking_bell(eventfd(0, 0));
  const Fd null(open("/dev/null", O_RDWR));
  const Fd set(epoll_create1(0));
  const Link pipe = Link::pipe(O_NONBLOCK);
  const Link blocking = Link::local(SOCK_DGRAM);
  const Link changed = Link::tcp();
  // The hooks have last known this socket as blocking, and busy.
  for (int round = 0; round < 2; ++round) {
    with_later(stage, [&] { NOTE_TEXT(changed.take()); }, [&] { changed.put("x"); });
  }
  int on = 1;
  ioctl(changed.in.get(), FIONBIO, &on);

  char byte = 0;
  const std::vector<std::function<long()>> calls = {
      [&] { return read(changed.in.get(), &byte, 1); },
      [&] { return write(changed.in.get(), "x", 1); },
      [&] { return eventfd_write(bell.get(), 1); },
      [&] { return eventfd_write(blocking_bell.get(), 1); },
      [&] { return write(null.get(), "x", 1); },
      [&] { return write(pipe.out.get(), "x", 1) + read(pipe.in.get(), &byte, 1); },
      [&] {
        return send(blocking.out.get(), "x", 1, MSG_DONTWAIT) +
               recv(blocking.in.get(), &byte, 1, MSG_DONTWAIT);
      },
      [&] {
        pollfd entry = {bell.get(), POLLIN, 0};
        epoll_event event = {};
        timeval at_once = {};
        return poll(&entry, 1, 0) + epoll_wait(set.get(), &event, 1, 0) +
               select(0, nullptr, nullptr, nullptr, &at_once);
      }};
  for (const auto& call : calls) {
    // A lock that no hook sees. A fiber gives up on it, since the holder cannot run meanwhile.
    std::atomic<pid_t> holder = 0;
    std::atomic<int> deadlocks = 0;
    const auto work = [&] {
      for (pid_t seen = 0; !holder.compare_exchange_strong(seen, gettid()); seen = 0) {
        if (seen == gettid()) return static_cast<void>(++deadlocks);
        std::this_thread::yield();
      }
      for (int count = 0; count < 150; ++count) call();
      holder = 0;
    };
    stage.together({work, work});
    NOTE(deadlocks.load());
  }
}

// It counts in memory that every child shares.
struct StrayCounter {
  StrayCounter()
      : strays(static_cast<std::atomic<int>*>(mmap(nullptr, sizeof(int), PROT_READ | PROT_WRITE,
                                                   MAP_SHARED | MAP_ANONYMOUS, -1, 0))) {}
  ~StrayCounter() { munmap(strays, sizeof(int)); }

  std::atomic<int>* const strays;
};

void play_clones(Stage& stage) {
  const auto child = [](void*) -> int {
    usleep(3000);
    _exit(7);
  };
  std::vector<char> stack(std::size_t{256} * 1024);
  const auto by_clone = [&](int flags) {
    return clone(child, stack.data() + stack.size(), flags | SIGCHLD, nullptr);
  };
  const auto by_syscall = [&] {
    const auto id = static_cast<pid_t>(syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0));
    return id == 0 ? child(nullptr) : id;
  };
  const std::vector<std::function<pid_t()>> ways = {
      [&] { return by_clone(0); }, [&] { return by_clone(CLONE_VM | CLONE_VFORK); }, by_syscall};
  const StrayCounter counter;
  const pid_t parent = getpid();
  for (const auto& start_child : ways) {
    std::atomic<bool> is_done = false;
    with_later(
        stage,
        [&] {
          for (; !is_done; usleep(200)) *counter.strays += getpid() != parent;
        },
        [&] {
          int status = 0;
          waitpid(start_child(), &status, 0);
          NOTE(status);
          is_done = true;
        });
    NOTE(counter.strays->load());
  }
}

TEST_P(ThreadState, AChildOfCloneRunsNoneOfItsParentsWork) {
  if (kSanitized) GTEST_SKIP() << "the sanitizers cannot follow such children";
  Stage::expect_parity(runtime(), play_clones);
}

TEST(ThreadStateAndTheWatchdog, ItNamesTheCallThatBlocksAndTheLockThatIsHeld) {
  const Link link = Link::pipe();
  std::mutex released;
  std::mutex held;
  Promise<debug::Stall> reported;
  Runtime runtime({.workers = 1, .hooks = true});
  const auto on_stall = [&](const debug::Stall& found) {
    if (found.call.empty()) return;  // The machine is slow, and the fiber has yet to get there.
    reported.set_value(found);
    link.put("x");
  };
  const debug::Watchdog watchdog(runtime,
                                 {.threshold = 5ms, .on_stall = on_stall, .backtrace = false});
  runtime.run([&] {
    // A turn is reported once, so each try is a turn of its own.
    for (pollfd entry = {link.in.get(), POLLIN, 0}; entry.revents == 0; this_fiber::yield()) {
      released.lock();
      const std::lock_guard guard(held);
      released.unlock();
      poll(&entry, 1, 1000);
    }
  });
  const debug::Stall stall = reported.get_future().get().value();
  std::ostringstream lock;
  lock << "pthread mutex " << &held << ", taken in ";
  EXPECT_EQ(stall.call, "poll");
  EXPECT_TRUE(stall.lock.starts_with(lock.str())) << stall.lock;
  EXPECT_NE(stall.to_string().find("blocked in poll while it holds " + lock.str()),
            std::string::npos);
}

}  // namespace
}  // namespace fiberio::test
