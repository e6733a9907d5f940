// offload, timers that fire, Watcher and post, each beside libuv.

#include <uv.h>

#include <chrono>
#include <cstdint>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

#include <fiberio/fiberio.h>

#include "support/posix.h"
#include "workloads/call_driver.h"
#include "workloads/workloads.h"

namespace fiberio::bench {
namespace {

// The work comes in laps of `width` operations, each of which ends before the next lap starts.
using TimeLaps = double (*)(std::int64_t operations, int width);

// Declare it after its handles, which it closes.
struct UvLoop : uv_loop_t {
  UvLoop() : uv_loop_t() { require(uv_loop_init(this) == 0, "uv_loop_init failed"); }
  UvLoop(const UvLoop&) = delete;
  UvLoop& operator=(const UvLoop&) = delete;
  ~UvLoop() {
    uv_walk(this, [](uv_handle_t* handle, void* /*data*/) { uv_close(handle, nullptr); }, nullptr);
    uv_run(this, UV_RUN_DEFAULT);
    uv_loop_close(this);
  }

  static void done(uv_loop_t* loop) { --static_cast<UvLoop*>(loop)->pending; }

  // Calls start(0) to start(width - 1) in each lap, and runs until each has led to a call of done.
  void run_laps(std::int64_t operations, int width, const std::function<void(int)>& start) {
    for (std::int64_t lap = 0; lap < operations / width; ++lap) {
      pending = width;
      for (int i = 0; i < width; ++i) start(i);
      while (pending > 0) uv_run(this, UV_RUN_ONCE);
    }
  }

  std::int64_t pending = 0;
};

// The same as UvLoop::run_laps, on a fiber.
void run_laps(WaitGroup& pending, std::int64_t operations, int width,
              const std::function<void(int)>& start) {
  for (std::int64_t lap = 0; lap < operations / width; ++lap) {
    pending.add(width);
    for (int i = 0; i < width; ++i) start(i);
    require_ok(pending.wait());
  }
}

double time_offload(std::int64_t calls, int width) {
  return wall_time_each(calls, [&] {
    Fiberio::run_together(width, [&](int /*index*/) {
      for (std::int64_t i = 0; i < calls / width; ++i) offload([] {});
    });
  });
}

double time_uv_work(std::int64_t calls, int width) {
  std::vector<uv_work_t> requests(width);
  UvLoop loop;
  return wall_time_each(calls, [&] {
    loop.run_laps(calls, width, [&](int i) {
      uv_queue_work(
          &loop, &requests[i], [](uv_work_t* /*request*/) {},
          [](uv_work_t* request, int /*status*/) { UvLoop::done(request->loop); });
    });
  });
}

double time_timers(std::int64_t timers, int width) {
  WaitGroup pending;
  return cpu_time_each(timers, [&, &runtime = Runtime::current()] {
    run_laps(pending, timers, width, [&](int i) {
      call_after(runtime, std::chrono::milliseconds(1 + (i % 4)), [&] { pending.done(); }).detach();
    });
  });
}

double time_uv_timers(std::int64_t timers, int width) {
  std::vector<uv_timer_t> handles(width);
  UvLoop loop;
  for (uv_timer_t& handle : handles) uv_timer_init(&loop, &handle);
  return cpu_time_each(timers, [&] {
    loop.run_laps(timers, width, [&](int i) {
      uv_timer_start(
          &handles[i], [](uv_timer_t* timer) { UvLoop::done(timer->loop); }, 1 + (i % 4), 0);
    });
  });
}

double time_watchers(std::int64_t events, int width) {
  const std::vector<EventFd> sources(width);
  WaitGroup pending;
  std::vector<Watcher> watchers;
  for (const EventFd& source : sources) {
    const auto on_read = [&pending, &source] {
      source.clear();
      pending.done();
    };
    watchers.push_back(
        require_ok(Watcher::create(Runtime::current(), source.fd().get(), {.on_read = on_read})));
    require_ok(watchers.back().enable(Interest::read));
  }
  return cpu_time_each(
      events, [&] { run_laps(pending, events, width, [&](int i) { sources[i].signal(); }); });
}

double time_uv_polls(std::int64_t events, int width) {
  std::vector<EventFd> sources(width);
  std::vector<uv_poll_t> handles(width);
  UvLoop loop;
  for (int i = 0; i < width; ++i) {
    uv_poll_init(&loop, &handles[i], sources[i].fd().get());
    handles[i].data = &sources[i];
    uv_poll_start(&handles[i], UV_READABLE, [](uv_poll_t* handle, int /*status*/, int /*events*/) {
      static_cast<const EventFd*>(handle->data)->clear();
      UvLoop::done(handle->loop);
    });
  }
  return cpu_time_each(events,
                       [&] { loop.run_laps(events, width, [&](int i) { sources[i].signal(); }); });
}

// A width of 0 stands for another thread, which posts all the functions without waiting for any.
std::jthread post_from_thread(std::int64_t count, const std::function<void(int)>& post_one) {
  return std::jthread([=] {
    pin_thread(Role::driver);
    for (std::int64_t i = 0; i < count; ++i) post_one(0);
  });
}

double time_posts(std::int64_t count, int width) {
  WaitGroup pending;
  const auto post_one = [&, &runtime = Runtime::current()](int /*index*/) {
    require_ok(post(runtime, 0, [&] { pending.done(); }));
  };
  return wall_time_each(count, [&] {
    if (width > 0) return run_laps(pending, count, width, post_one);
    pending.add(count);
    const std::jthread thread = post_from_thread(count, post_one);
    require_ok(pending.wait());
  });
}

// libuv has only a wakeup, so this adds the usual queue under a mutex.
double time_uv_posts(std::int64_t count, int width) {
  struct Mailbox : uv_async_t {
    std::mutex mutex;
    std::vector<std::function<void()>> waiting, taken;
  } mailbox = {};
  UvLoop loop;
  uv_async_init(&loop, &mailbox, [](uv_async_t* handle) {
    auto& own = static_cast<Mailbox&>(*handle);
    if (const std::lock_guard guard(own.mutex); !own.waiting.empty()) own.taken.swap(own.waiting);
    for (const auto& function : own.taken) function();
    own.taken.clear();
  });
  const auto post_one = [&](int /*index*/) {
    std::unique_lock lock(mailbox.mutex);
    mailbox.waiting.emplace_back([&loop] { UvLoop::done(&loop); });
    lock.unlock();
    uv_async_send(&mailbox);
  };
  return wall_time_each(count, [&] {
    if (width > 0) return loop.run_laps(count, width, post_one);
    const std::jthread thread = post_from_thread(count, post_one);
    for (loop.pending = count; loop.pending > 0;) uv_run(&loop, UV_RUN_ONCE);
  });
}

Workload beside_libuv(const std::string& name, const char* label, std::int64_t operations,
                      int width, TimeLaps own, TimeLaps libuv) {
  return call_row(name, label, operations, {[=](std::int64_t count) { return own(count, width); }},
                  "libuv", {[=](std::int64_t count) { return libuv(count, width); }});
}

}  // namespace

std::vector<Workload> callback_calls() {
  return {
      beside_libuv("offload/1", "offload, one fiber", 5000, 1, time_offload, time_uv_work),
      beside_libuv("offload/100", "offload, 100 fibers", 20'000, 100, time_offload, time_uv_work),
      beside_libuv("timer/1", "A timer fires, alone, CPU", 100, 1, time_timers, time_uv_timers),
      beside_libuv("timer/10000", "A timer fires, among 10000, CPU", 200'000, 10'000, time_timers,
                   time_uv_timers),
      beside_libuv("watcher/1", "Watcher, 1 ready, CPU", 30'000, 1, time_watchers, time_uv_polls),
      beside_libuv("watcher/100", "Watcher, 100 ready, CPU", 30'000, 100, time_watchers,
                   time_uv_polls),
      beside_libuv("post/1", "post from a fiber, alone", 100'000, 1, time_posts, time_uv_posts),
      beside_libuv("post/1000", "post from a fiber, in 1000s", 300'000, 1000, time_posts,
                   time_uv_posts),
      beside_libuv("post/thread", "post from a thread", 300'000, 0, time_posts, time_uv_posts),
  };
}

}  // namespace fiberio::bench
