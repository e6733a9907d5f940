#pragma once

#include <array>
#include <memory>
#include <mutex>
#include <utility>

#include <boost/fiber/condition_variable.hpp>
#include <boost/fiber/fiber.hpp>
#include <boost/fiber/mutex.hpp>
#include <boost/fiber/operations.hpp>

#include "peers/bare_thread.h"
#include "peers/boost_stack_pool.h"

namespace fiberio::bench {

// Boost.Fiber with its defaults. Its scheduler lives in whichever thread uses it.
struct BoostFiber : BareThread {
  static constexpr const char* kName = "boost-fiber";

  using Handle = boost::fibers::fiber;

  class Event {
   public:
    void set() {
      const std::scoped_lock lock(mutex_);
      set_ = true;
      changed_.notify_all();
    }
    void wait() {
      std::unique_lock lock(mutex_);
      changed_.wait(lock, [this] { return set_; });
    }

   private:
    boost::fibers::mutex mutex_;
    boost::fibers::condition_variable changed_;
    bool set_ = false;
  };

  template <class F>
  static Handle spawn(F body) {
    return Handle(std::move(body));
  }
  static void yield() { boost::this_fiber::yield(); }
  static void wait(Event& event) { event.wait(); }
};

// Boost.Fiber in its best ordinary form: small stacks, reused.
template <boost::fibers::launch launch>
class BoostWithPool : public BoostFiber {
 public:
  static constexpr const char* kName =
      launch == boost::fibers::launch::post ? "boost-pooled" : "boost-child-first";

  template <class F>
  Handle spawn(F body) {
    return Handle(launch, std::allocator_arg, stacks_.allocator(), std::move(body));
  }

  // Runs body(0) to body(count - 1) as fibers on this thread, and joins them.
  template <int count, class F>
  void run_children(const F& body) {
    std::array<Handle, count> children;
    for (int i = 0; i < count; ++i) children[i] = spawn([&body, i] { body(i); });
    for (Handle& child : children) child.join();
  }

 private:
  // Outlives the thread of run, whose scheduler frees the last fibers as it exits.
  BoostStackPool stacks_;
};

using BoostPooled = BoostWithPool<boost::fibers::launch::post>;
using BoostChildFirst = BoostWithPool<boost::fibers::launch::dispatch>;

}  // namespace fiberio::bench
