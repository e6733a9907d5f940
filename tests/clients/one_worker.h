#pragma once

// Where a test has one worker, a library that blocked it would hang until the alarm ends the test:
// nothing that the library waits for can happen until another fiber on that worker has run.

#include <unistd.h>

#include <functional>
#include <string>
#include <vector>

#include <gtest/gtest.h>

#include <fiberio/fiberio.h>

namespace fiberio::test {

inline const absl::Status kOk;

// The hooks are on for the whole runtime, and the back end is epoll unless a test chooses one.
class OneWorkerTest : public ::testing::Test {
 protected:
  static constexpr unsigned kSecondsForEachTest = 60;

  OneWorkerTest() { alarm(kSecondsForEachTest); }
  ~OneWorkerTest() override { alarm(0); }

  // Skips the test if the kernel does not offer that back end.
  void use_backend(const std::string& name) {
    backend_ = parse_backend(name).value();
    if (const absl::Status usable = check_backend(backend_); !usable.ok()) GTEST_SKIP() << usable;
  }

  [[nodiscard]] RuntimeOptions one_hooked_worker() const {
    return {.workers = 1, .backend = backend_, .hooks = true};
  }
  void on_one_worker(const std::function<void()>& body) const {
    Runtime(one_hooked_worker()).run(body);
  }

  Backend backend_ = Backend::epoll;
};

inline auto each_backend() { return ::testing::Values("epoll", "io_uring"); }

// Starts body(0) to body(count - 1) as fibers.
inline std::vector<Fiber<>> spawn_each(int count, const std::function<void(int)>& body) {
  std::vector<Fiber<>> fibers;
  for (int i = 0; i < count; ++i) fibers.push_back(spawn([body, i] { body(i); }));
  return fibers;
}

inline void join_all(std::vector<Fiber<>> fibers) {
  for (Fiber<>& fiber : fibers) fiber.join();
}

}  // namespace fiberio::test
