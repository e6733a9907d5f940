#include "load/open_loop.h"

#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <deque>
#include <limits>
#include <random>
#include <utility>
#include <vector>

#include "peers/job.h"
#include "support/posix.h"

namespace fiberio::bench {
namespace {

// From Linux 6.12, a thread with a short slice preempts one that computes as soon as it wakes. So a
// client that shares a core with a worker still sends on time. Older kernels ignore this.
void shorten_time_slice() {
  struct {
    std::uint32_t size, policy;
    std::uint64_t flags;
    std::int32_t nice;
    std::uint32_t priority;
    std::uint64_t runtime_ns, deadline_ns, period_ns;
  } attributes = {};  // The kernel's sched_attr, which glibc declares only from 2.41.
  attributes.size = sizeof attributes;
  attributes.nice = getpriority(PRIO_PROCESS, 0);
  attributes.runtime_ns = 100'000;
  checked(syscall(SYS_sched_setattr, 0, &attributes, 0), "sched_setattr");
}

Clock::duration from_seconds(double seconds) {
  return std::chrono::duration_cast<Clock::duration>(std::chrono::duration<double>(seconds));
}

class OpenLoop {
 public:
  OpenLoop(EchoClient& client, Arrivals arrivals)
      : client_(client), arrivals_(arrivals), in_flight_(client.connections()) {
    for (std::uint32_t i = 0; i < client.connections(); ++i) release(i);
    client.epoll().watch(timer_, kTimerKey);
  }

  Latencies run(std::int64_t requests) {
    main_.due = beside_.due = Clock::now();
    while (sent_ < requests || main_.idle.size() + beside_.idle.size() < in_flight_.size()) {
      const auto next_due = [&] {
        return sent_ < requests ? std::min(main_.next_send(), beside_.next_send()) : kNever;
      };
      while (next_due() <= Clock::now()) send_next();
      if (next_due() != kNever) set_timer(next_due());
      for (const epoll_event& event : client_.epoll().wait()) {
        if (event.data.u32 != kTimerKey) receive(event.data.u32);
      }
    }
    return latencies_;
  }

 private:
  static constexpr std::uint32_t kTimerKey = std::numeric_limits<std::uint32_t>::max();
  static constexpr Clock::time_point kNever = Clock::time_point::max();

  struct Request {
    Clock::time_point due;
    bool heavy = false;
  };

  // A series of requests, and the connections that are free to carry them.
  struct Series {
    [[nodiscard]] Clock::time_point next_send() const { return idle.empty() ? kNever : due; }

    Clock::time_point due;
    std::deque<std::uint32_t> idle;
  };

  void send_next() {
    if (beside_.next_send() < main_.next_send()) {
      send(beside_, true);
      beside_.due += from_seconds(1 / arrivals_.beside.per_second);
      return;
    }
    ++sent_;
    if (arrivals_.new_connections) client_.connect(main_.idle.front());
    send(main_, arrivals_.heavy_every > 0 && sent_ % arrivals_.heavy_every == 0);
    main_.due += from_seconds(std::exponential_distribution(arrivals_.per_second)(random_));
  }

  void send(Series& series, bool heavy) {
    const std::uint32_t connection = series.idle.front();
    series.idle.pop_front();
    in_flight_[connection] = {.due = series.due, .heavy = heavy};
    client_.send(connection, heavy ? kHeavyWord : sent_);
  }

  void receive(std::uint32_t connection) {
    client_.receive(connection);
    const auto [due, heavy] = in_flight_[connection];
    const auto latency = Clock::now() - due;
    if (heavy) {
      require(latency >= arrivals_.heavy_work, "the server skipped a heavy request's work");
    } else {
      latencies_.add(latency);
    }
    release(connection);
  }

  void release(std::uint32_t connection) {
    if (std::cmp_less(connection, arrivals_.beside.connections)) {
      beside_.idle.push_back(connection);
      return;
    }
    if (arrivals_.new_connections) client_.disconnect(connection);
    main_.idle.push_back(connection);
  }

  // Arming clears the last expiry, so the timerfd is never read.
  void set_timer(Clock::time_point time) {
    const std::chrono::nanoseconds due = time.time_since_epoch();
    itimerspec once = {};
    once.it_value.tv_sec = due / std::chrono::seconds(1);
    once.it_value.tv_nsec = (due % std::chrono::seconds(1)).count();
    checked(timerfd_settime(timer_.get(), TFD_TIMER_ABSTIME, &once, nullptr), "timerfd_settime");
  }

  EchoClient& client_;
  Arrivals arrivals_;
  std::vector<Request> in_flight_;  // By connection.
  UniqueFd timer_{checked(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC), "timerfd_create")};
  std::minstd_rand random_;
  Series main_;
  Series beside_;
  std::int64_t sent_ = 0;  // Of the main series.
  Latencies latencies_;
};

}  // namespace

Latencies run_open_loop(EchoClient& client, std::int64_t requests, Arrivals arrivals) {
  shorten_time_slice();
  return OpenLoop(client, arrivals).run(requests);
}

}  // namespace fiberio::bench
