// Watch and Broadcast, beside what a program would write without them. Each way of fanning out has
// send(value), and a Reader whose next() waits for the next value.

#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include <absl/strings/str_cat.h>

#include "workloads/subject.h"
#include "workloads/workloads.h"

namespace fiberio::bench {
namespace {

constexpr const char* kByCondition = "condition";
constexpr const char* kByChannels = "channels";
constexpr std::size_t kFanOutCapacity = 32;

template <class T>
struct ByWatch {
  struct Reader {
    explicit Reader(ByWatch& source) : reader(source.watch.subscribe()) {}
    T next() {
      require_ok(reader.wait_for_change());
      return reader.get();
    }
    WatchReader<T> reader;
  };
  void send(const T& value) { require_ok(watch.set(value)); }

  Watch<T> watch{T()};
};

template <class T>
struct ByBroadcast {
  struct Reader {
    explicit Reader(ByBroadcast& source) : subscriber(source.broadcast.subscribe()) {}
    T next() { return require_ok(subscriber.receive()); }
    Subscriber<T> subscriber;
  };
  void send(const T& value) { require_ok(broadcast.send(value)); }

  Broadcast<T> broadcast{kFanOutCapacity};
};

template <class T>
struct ByCondition {
  struct Reader {
    explicit Reader(ByCondition& from) : source(&from) {}
    T next() {
      std::unique_lock lock(source->mutex);
      require_ok(source->changed.wait(lock, [this] { return source->sent > seen; }));
      return source->kept[seen++ % kFanOutCapacity];
    }
    ByCondition* source;
    std::size_t seen = 0;
  };
  void send(const T& value) {
    const std::lock_guard lock(mutex);
    kept[sent++ % kFanOutCapacity] = value;
    changed.notify_all();
  }

  Mutex mutex;
  ConditionVariable changed;
  std::vector<T> kept = std::vector<T>(kFanOutCapacity);
  std::size_t sent = 0;
};

template <class T>
struct ByChannels {
  struct Reader {
    explicit Reader(ByChannels& source) : channel(&source.channels.emplace_back(kFanOutCapacity)) {}
    T next() { return require_ok(channel->receive()); }
    Channel<T>* channel;
  };
  void send(const T& value) {
    for (Channel<T>& channel : channels) require_ok(channel.try_send(value));
  }

  std::deque<Channel<T>> channels;
};

// Sends a burst, and waits until every reader has had it. The time is for each value and reader.
template <class Way, class T>
struct FanOutDriver {
  Figures operator()(Fiberio& /*subject*/, std::int64_t deliveries) const {
    const std::int64_t bursts = deliveries / readers / burst;
    Way way;
    WaitGroup behind;
    std::vector<Fiber<>> fibers;
    fibers.reserve(readers);
    for (int i = 0; i < readers; ++i) {
      fibers.push_back(spawn([&, reader = typename Way::Reader(way)]() mutable {
        for (std::int64_t round = 0; round < bursts; ++round) {
          for (int each = 0; each < burst; ++each) require(reader.next() == value, "a wrong value");
          behind.done();
        }
      }));
    }
    this_fiber::yield();
    const auto start = Clock::now();
    for (std::int64_t round = 0; round < bursts; ++round) {
      behind.add(readers);
      for (int each = 0; each < burst; ++each) way.send(value);
      require_ok(behind.wait());
    }
    return {{kTime, nanoseconds_each(Clock::now() - start, bursts * readers * burst)}};
  }

  int readers;
  int burst;
  const T& value;
};

template <class Driver>
Contender home_made(const char* name, Driver driver, int workers = 1) {
  return {name, under_policy(built_in(kDefaultPolicy), driver, workers).measure};
}

template <template <class> class Way, class T>
Workload fan_out(const char* name, const char* label, int readers, int burst, const T& value,
                 double most) {
  return {
      .name = absl::StrCat("fan-out/", name, "/", readers),
      .operations = 320'000,
      .contenders = {under_policy(built_in(kDefaultPolicy),
                                  FanOutDriver<Way<T>, T>{readers, burst, value}),
                     home_made(kByCondition,
                               FanOutDriver<ByCondition<T>, T>{readers, burst, value}),
                     home_made(kByChannels, FanOutDriver<ByChannels<T>, T>{readers, burst, value})},
      .rows = {time_row(absl::StrCat(label, ", to ", readers), times(most, kByCondition))},
  };
}

// Both workers call a copy of `read` again and again.
template <class Read>
Figures read_on_two_workers(std::int64_t reads, const Read& read) {
  const auto start = Clock::now();
  Fiberio::run_apart([&](int /*worker*/) {
    Read own = read;
    for (std::int64_t i = 0; i < reads; ++i) require(own() == 1, "a wrong value");
  });
  return {{kTime, nanoseconds_each(Clock::now() - start, reads)}};
}

Workload watch_reads() {
  constexpr const char* kLocked = "mutex";
  const auto watched = [](Fiberio& /*subject*/, std::int64_t reads) {
    const Watch<int> watch(1);
    return read_on_two_workers(reads,
                               [reader = watch.subscribe()]() mutable { return reader.get(); });
  };
  const auto locked = [](Fiberio& /*subject*/, std::int64_t reads) {
    Mutex mutex;
    const auto value = std::make_shared<int>(1);
    return read_on_two_workers(reads, [&] {
      const std::lock_guard lock(mutex);
      return *value;
    });
  };
  return {
      .name = "fan-out/read",
      .operations = 400'000,
      .contenders = {under_policy(built_in(kDefaultPolicy), watched, 2),
                     home_made(kLocked, locked, 2)},
      .rows = {time_row("Reading a Watch on 2 workers", times(0.25, kLocked))},
  };
}

}  // namespace

std::vector<Workload> fan_out_workloads() {
  static constexpr std::int64_t kNumber = 1;
  static const std::string text(100, 'x');
  std::vector<Workload> workloads = {watch_reads()};
  for (const int readers : {1, 1000}) {
    workloads.push_back(fan_out<ByWatch>("watch", "A Watch's change", readers, 1, kNumber, 1.25));
    workloads.push_back(
        fan_out<ByBroadcast>("number", "Broadcast of a number", readers, 16, kNumber, 1));
    workloads.push_back(
        fan_out<ByBroadcast>("text", "Broadcast of 100 bytes", readers, 16, text, 1.75));
  }
  return workloads;
}

}  // namespace fiberio::bench
