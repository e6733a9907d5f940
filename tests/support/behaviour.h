#pragma once

#include <chrono>
#include <initializer_list>
#include <memory>
#include <optional>
#include <ostream>
#include <string>
#include <string_view>
#include <vector>

#include <gtest/gtest.h>

#include <fiberio/fiberio.h>

// IWYU pragma: begin_exports
#include "support/expect.h"
#include "support/process.h"
#include "support/scale.h"
// IWYU pragma: end_exports

namespace fiberio::test {

using namespace std::chrono_literals;  // NOLINT(google-build-using-namespace)

struct Config {
  [[nodiscard]] RuntimeOptions options() const {
    return {.workers = workers, .policy = make(), .backend = backend};
  }

  std::string_view policy;
  std::unique_ptr<Policy> (*make)();
  int workers = 1;
  Backend backend = Backend::epoll;
};

std::ostream& operator<<(std::ostream& out, const Config& config);

// Those that work here.
std::vector<Backend> backends();

// The built-in policies and the example's, on each back end. Unless FIBERIO_TEST_ALL_CONFIGS is
// set, io_uring gets only three of them. Each then gets only one of the worker counts under
// sanitizers, as do all but the default on io_uring.
std::vector<Config> configs(std::initializer_list<int> worker_counts);

// The fixture for what must hold under every policy. Its tests start on a plain thread.
class Behaviour : public ::testing::TestWithParam<Config> {
 protected:
  static int workers() { return is_simulated() ? 1 : GetParam().workers; }
  static RuntimeOptions options() { return GetParam().options(); }

  // Made at the first call, which must come from the test's own thread.
  Runtime& runtime() {
    if (is_simulated()) return Runtime::current();
    if (runtime_ == nullptr) {
      RuntimeOptions chosen = options();
      adjust(chosen);
      runtime_ = std::make_unique<Runtime>(std::move(chosen));
    }
    return *runtime_;
  }
  virtual void adjust(RuntimeOptions& /*options*/) {}
  void destroy_runtime() { runtime_.reset(); }

 private:
  std::unique_ptr<Runtime> runtime_;
};

// For tests that choose their own policy and workers.
class OnEachBackend : public ::testing::TestWithParam<Backend> {
 protected:
  // A new runtime on the test's back end, or in a simulation the one that is running.
  class TestRuntime {
   public:
    explicit TestRuntime(int workers) {
      if (!is_simulated()) own_.emplace(RuntimeOptions{.workers = workers, .backend = GetParam()});
    }
    Runtime& get() { return own_ ? *own_ : Runtime::current(); }

   private:
    std::optional<Runtime> own_;
  };
};
inline std::string name_of_backend(const ::testing::TestParamInfo<Backend>& info) {
  return info.param == Backend::epoll ? "epoll" : "io_uring";
}

// Parks until interrupted.
inline absl::Status sleep_for_ever() { return this_fiber::sleep_for(std::chrono::hours::max()); }

template <class T>
void join_all(std::vector<Fiber<T>>& fibers) {
  for (Fiber<T>& fiber : fibers) fiber.join();
}

}  // namespace fiberio::test

// Declares a suite for TEST_P that runs under every policy with the given worker counts.
#define FIBERIO_SUITE_WITH_WORKERS(Suite, ...)                                                    \
  class Suite : public ::fiberio::test::Behaviour {};                                             \
  INSTANTIATE_TEST_SUITE_P(, Suite, ::testing::ValuesIn(::fiberio::test::configs({__VA_ARGS__})), \
                           ::testing::PrintToStringParamName())

#define FIBERIO_BEHAVIOUR_SUITE(Suite) FIBERIO_SUITE_WITH_WORKERS(Suite, 1, 2, 8)

#define FIBERIO_ON_EACH_BACKEND(Suite)                                                \
  INSTANTIATE_TEST_SUITE_P(, Suite, ::testing::ValuesIn(::fiberio::test::backends()), \
                           ::fiberio::test::name_of_backend)
