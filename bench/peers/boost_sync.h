#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <thread>
#include <vector>

#include <boost/fiber/algo/shared_work.hpp>
#include <boost/fiber/algo/work_stealing.hpp>
#include <boost/fiber/barrier.hpp>
#include <boost/fiber/buffered_channel.hpp>

#include "peers/boost_fiber.h"
#include "support/placement.h"

namespace fiberio::bench {

// Boost.Fiber with its mutex and its channel, and a way to use two threads.
class BoostSync : public BoostFiber {
 public:
  // Both that move fibers spin when idle, which is their default and spares them every wakeup.
  // work_stealing keeps its threads in statics, so a process can use it only once.
  enum class Scheduler : std::uint8_t { round_robin, shared_work, work_stealing };

  using Mutex = boost::fibers::mutex;
  using ConditionVariable = boost::fibers::condition_variable;

  // Boost's ring has a power of two of slots, and leaves one empty.
  struct Channel : boost::fibers::buffered_channel<std::int64_t> {
    explicit Channel(std::size_t capacity) : buffered_channel(capacity + 1) {}
  };

  explicit BoostSync(Scheduler scheduler = Scheduler::round_robin) : scheduler_(scheduler) {}

  using BoostFiber::wait;
  static void wait(ConditionVariable& condition, std::unique_lock<Mutex>& lock) {
    condition.wait(lock);
  }
  [[gnu::always_inline]] static void send(Channel& channel, std::int64_t item) {
    channel.push(item);
  }
  [[gnu::always_inline]] static std::int64_t receive(Channel& channel) {
    return channel.value_pop();
  }
  static bool times_out(Channel& channel, std::chrono::steady_clock::time_point deadline) {
    std::int64_t item = 0;
    return channel.pop_wait_until(item, deadline) == boost::fibers::channel_op_status::timeout;
  }

  // Runs body(0) to body(count - 1) as fibers, started on two threads in turn, and joins them.
  template <class F>
  void run_together(int count, const F& body) const {
    boost::fibers::barrier finished(kThreads);
    const auto work = [&](int thread) {
      pin_worker(thread);
      install_scheduler();
      std::vector<Handle> fibers;
      for (int i = thread; i < count; i += kThreads) fibers.emplace_back([&body, i] { body(i); });
      for (Handle& fiber : fibers) fiber.join();
      finished.wait();  // The other's fibers may have moved here.
    };
    const std::jthread first(work, 0);
    const std::jthread second(work, 1);
  }

  template <class F>
  static void run_apart(const F& body) {
    BoostSync(Scheduler::round_robin).run_together(kThreads, body);
  }

 private:
  static constexpr int kThreads = 2;

  void install_scheduler() const {
    namespace fibers = boost::fibers;
    if (scheduler_ == Scheduler::shared_work) {
      fibers::use_scheduling_algorithm<fibers::algo::shared_work>();
    } else if (scheduler_ == Scheduler::work_stealing) {
      fibers::use_scheduling_algorithm<fibers::algo::work_stealing>(kThreads);
    }
  }

  Scheduler scheduler_;
};

}  // namespace fiberio::bench
