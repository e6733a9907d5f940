#pragma once

// A scenario is plain POSIX, which writes down what it sees. It is played on threads, where the
// kernel does the waiting, and then on fibers, and the two accounts must be equal.

#include <arpa/inet.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <functional>
#include <map>
#include <string>
#include <thread>
#include <vector>

#include "support/behaviour.h"
#include "support/descriptors.h"
#include "support/temporary_folder.h"

namespace fiberio::test {

class Hooked : public Behaviour {
  void adjust(RuntimeOptions& options) override { options.hooks = true; }
};

#define FIBERIO_HOOKED_SUITE(Suite, ...)                                         \
  class Suite : public Hooked {};                                                \
  INSTANTIATE_TEST_SUITE_P(, Suite, ::testing::ValuesIn(configs({__VA_ARGS__})), \
                           ::testing::PrintToStringParamName())

// A call's result, with the name of its errno if it failed.
inline std::string outcome(long result) {
  return result < 0 ? strerrorname_np(errno) : std::to_string(result);
}

class Stage {
 public:
  using Part = std::function<void()>;

  // Plays the parts at once. On one worker each runs until it waits, so a call that kept the worker
  // would hang the scenario.
  void together(const std::vector<Part>& parts) const {
    std::vector<std::jthread> threads;
    std::vector<Fiber<>> fibers;
    for (const Part& part : parts) {
      if (on_fibers_) {
        fibers.push_back(spawn([&part] {
          const Pin pin;  // The part keeps errno's address.
          part();
        }));
      } else {
        threads.emplace_back(part);
      }
    }
    join_all(fibers);
  }

  // Only one part at a time may take notes.
  void note(const std::string& what, const std::string& seen) {
    account_.push_back(what + ": " + seen);
  }

  static void expect_parity(Runtime& runtime, void (*scenario)(Stage&)) {
    static std::map<void (*)(Stage&), std::vector<std::string>> kernels_accounts;
    if (!kernels_accounts.contains(scenario)) {
      Stage threads(false);
      // Not on this one, whose calls the kernel interrupts as it tears down an earlier test's
      // rings.
      std::thread(scenario, std::ref(threads)).join();
      kernels_accounts[scenario] = threads.account_;
    }
    Stage fibers(true);
    runtime.run([&] {
      const Pin pin;
      scenario(fibers);
    });
    EXPECT_FALSE(fibers.account_.empty());
    EXPECT_EQ(fibers.account_, kernels_accounts[scenario]);
  }

 private:
  explicit Stage(bool on_fibers) : on_fibers_(on_fibers) {}

  const bool on_fibers_;
  std::vector<std::string> account_;
};

// Has another part's call most likely waiting already. No outcome depends on it.
inline void dawdle() { usleep(1000); }

inline bool is_blocking(int fd) { return (fcntl(fd, F_GETFL) & O_NONBLOCK) == 0; }

template <class T>
void set_option(int fd, int name, T value) {
  EXPECT_EQ(setsockopt(fd, SOL_SOCKET, name, &value, sizeof value), 0);
}

inline constexpr timeval kMoment = {.tv_sec = 0, .tv_usec = 2000};

// A socket on loopback. A stream socket listens, unless `backlog` is negative.
struct Bound {
  explicit Bound(int type = SOCK_STREAM, int backlog = 64) : fd(socket(AF_INET, type, 0)) {
    storage.sin_family = AF_INET;
    storage.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    socklen_t length = size;
    EXPECT_EQ(bind(fd.get(), address(), size), 0);
    EXPECT_EQ(getsockname(fd.get(), address(), &length), 0);
    if (type == SOCK_STREAM && backlog >= 0) listen(fd.get(), backlog);
  }
  sockaddr* address() { return reinterpret_cast<sockaddr*>(&storage); }

  Fd fd;
  sockaddr_in storage = {};
  socklen_t size = sizeof storage;
};

// Two blocking descriptors, of which `in` reads what `out` writes.
struct Link {
  static Link of(std::array<int, 2> ends) { return {Fd(ends[0]), Fd(ends[1])}; }
  static Link pipe(int flags = 0) {
    std::array<int, 2> ends = {-1, -1};
    EXPECT_EQ(pipe2(ends.data(), flags), 0);
    return of(ends);
  }
  static Link local(int type = SOCK_STREAM) {
    std::array<int, 2> ends = {-1, -1};
    EXPECT_EQ(socketpair(AF_UNIX, type, 0, ends.data()), 0);
    return of(ends);
  }
  static Link tcp() {
    Bound listener;
    Fd out(socket(AF_INET, SOCK_STREAM, 0));
    set_option(out.get(), SO_SNDBUF, 64 * 1024);
    EXPECT_EQ(connect(out.get(), listener.address(), listener.size), 0);
    return {Fd(accept(listener.fd.get(), nullptr, nullptr)), std::move(out)};
  }

  void put(std::string_view text) const {
    EXPECT_EQ(write(out.get(), text.data(), text.size()), std::ssize(text));
  }
  // What one read gives.
  [[nodiscard]] std::string take(std::size_t limit = 64) const {
    std::string text(limit, '\0');
    const ssize_t size = read(in.get(), text.data(), limit);
    return size > 0 ? text.substr(0, size) : outcome(size);
  }

  Fd in;
  Fd out;
};

// More than any Link holds.
inline const std::string& flood() {
  static const std::string text = [] {
    std::string numbers;
    for (int i = 0; numbers.size() < 600'000; ++i) numbers += std::to_string(i) + ' ';
    return numbers;
  }();
  return text;
}

inline std::string read_up_to(int fd, std::size_t size) {
  std::string text(size, '\0');
  std::size_t done = 0;
  for (ssize_t step = 1; step > 0 && done < size; done += std::max<ssize_t>(step, 0)) {
    step = read(fd, &text[done], size - done);
  }
  return text.substr(0, done);
}

// Plays `first`, and `second` a moment later.
inline void with_later(const Stage& stage, const Stage::Part& first, const Stage::Part& second) {
  stage.together({first, [&] {
                    dawdle();
                    second();
                  }});
}

inline void fill_without_waiting(int fd) {
  fcntl(fd, F_SETFL, O_NONBLOCK);
  fill(fd);
  fcntl(fd, F_SETFL, 0);
}

inline Link named_pipe(const TemporaryFolder& folder, bool with_writer = true) {
  const std::string path = folder.file(with_writer ? "pipe" : "unwritten");
  mkfifo(path.c_str(), 0600);
  Fd in(open(path.c_str(), O_RDONLY | O_NONBLOCK));
  fcntl(in.get(), F_SETFL, 0);
  return {std::move(in), with_writer ? Fd(open(path.c_str(), O_WRONLY)) : Fd()};
}

}  // namespace fiberio::test

// Notes a call's outcome under its own text.
#define NOTE(call) stage.note(#call, ::fiberio::test::outcome(call))
#define NOTE_TEXT(text) stage.note(#text, text)

#define SCENARIO_IN(Suite, Name)                                        \
  void play_##Name(Stage& stage);                                       \
  TEST_P(Suite, Name) { Stage::expect_parity(runtime(), play_##Name); } \
  void play_##Name(Stage& stage)
#define SCENARIO(Name) SCENARIO_IN(Parity, Name)
