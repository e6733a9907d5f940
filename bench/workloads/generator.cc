#include <cstdint>
#include <utility>

#include <boost/context/fiber.hpp>

#include <fiberio/fiberio.h>

#include "peers/bare_thread.h"
#include "workloads/generator_driver.h"
#include "workloads/subject.h"
#include "workloads/workloads.h"

namespace fiberio::bench {
namespace {

class GeneratorCounter {
 public:
  std::int64_t next() { return numbers_.next().value_or(0); }

 private:
  Generator<std::int64_t> numbers_{[](auto& yield) {
    for (std::int64_t number = 1;; ++number) yield(number);
  }};
};

struct BoostContext : BareThread {
  static constexpr const char* kName = "boost-context";
};

class BoostContextCounter {
 public:
  std::int64_t next() {
    body_ = std::move(body_).resume();
    return value_;
  }

 private:
  using Context = boost::context::fiber;

  std::int64_t value_ = 0;
  Context body_{[this](Context&& caller) -> Context {
    for (std::int64_t number = 1;; ++number) {
      value_ = number;
      caller = std::move(caller).resume();
    }
  }};
};

}  // namespace

Workload generator_value() {
  return {
      .name = "generator",
      .operations = 1'000'000,
      .contenders = policies_and({peer<BoostContext>(GeneratorDriver<BoostContextCounter>())},
                                 GeneratorDriver<GeneratorCounter>()),
      .rows = {time_row("A Generator's value", times(1.5, BoostContext::kName))},
  };
}

}  // namespace fiberio::bench
