#include "support/waits.h"

#include <sys/socket.h>

#include <array>
#include <mutex>
#include <shared_mutex>
#include <string>

#include "support/behaviour.h"
#include "support/descriptors.h"

namespace fiberio::test {
namespace {

absl::Status endless_fiber() {
  Runtime other({.workers = 1});
  return other.spawn(sleep_for_ever).wait();
}

absl::Status endless_drain() {
  Runtime other({.workers = 1});
  other.spawn(sleep_for_ever).detach();
  return other.drain();
}

absl::Status endless_writable() {
  const Pipe pipe;
  fill(pipe.writer.get());
  return wait_writable(pipe.writer.get());
}

absl::Status endless_read() {
  StreamPair pair = StreamPair::connect();
  return read_some(pair.server).status();
}

absl::Status endless_write() {
  StreamPair pair = StreamPair::connect();
  pair.shrink_buffers();
  const std::string block(std::size_t{64} * 1024, 'x');
  absl::Status status;
  while (status.ok()) status = pair.client.write(block).status();
  return status;
}

absl::Status endless_write_all() {
  StreamPair pair = StreamPair::connect();
  pair.shrink_buffers();
  return pair.client.write_all(std::string(StreamPair::kMoreThanFits, 'x'));
}

// A listener whose queue is full ignores further handshakes.
absl::Status endless_connect() {
  const TcpListener listener = loopback_listener();
  EXPECT_EQ(listen(listener.fd(), 0), 0);
  const TcpStream queued = [&] {
    const Shield shield;
    TcpStream stream = TcpStream::connect(listener.local_address()).value();
    EXPECT_OK(wait_readable(listener.fd()));
    return stream;
  }();
  return TcpStream::connect(listener.local_address()).status();
}

absl::Status wait_on_condition(bool ready) {
  Mutex mutex;
  std::unique_lock lock(mutex);
  return ConditionVariable().wait(lock, [ready] { return ready; });
}

absl::Status wait_under_shared_lock(bool ready) {
  SharedMutex mutex;
  std::shared_lock lock(mutex);
  return ConditionVariable().wait(lock, [ready] { return ready; });
}

absl::Status endless_notification() {
  Mutex mutex;
  std::unique_lock lock(mutex);
  return ConditionVariable().wait(lock);
}

absl::Status endless_lock() {
  Mutex mutex;
  Event held;
  Runtime other({.workers = 1});
  const Fiber<> holder = other.spawn([&] {
    const std::lock_guard guard(mutex);
    held.set();
    sleep_for_ever().IgnoreError();
  });
  {
    const Shield shield;
    EXPECT_OK(held.wait());
  }
  return mutex.lock_interruptibly();
}

absl::Status endless_select() {
  Channel<int> channel(0);
  Event event;
  const Pipe pipe;
  const auto ignore = [](const auto& /*result*/) {};
  return select(on_receive(channel, ignore), on_send(channel, 1, ignore), on_event(event),
                on_readable(pipe.reader.get()), on_timer(3h))
      .status();
}

Future<> kept_promise() {
  Promise<> promise;
  promise.set_value();
  return promise.get_future();
}

absl::Status ready_receive() {
  Channel<int> channel(1);
  EXPECT_OK(channel.try_send(1));
  return channel.receive().status();
}

absl::Status ready_select() {
  Event event;
  event.set();
  return select(on_event(event)).status();
}

absl::Status ready_lock() {
  Mutex mutex;
  absl::Status status = mutex.lock_interruptibly();
  if (status.ok()) mutex.unlock();
  return status;
}

absl::Status ready_event() {
  Event event;
  event.set();
  return event.wait();
}

absl::Status ready_fiber() {
  Runtime other({.workers = 1});
  Fiber<> fiber = other.spawn([] {});
  {
    const Shield shield;
    EXPECT_OK(fiber.wait());
  }
  return fiber.wait();
}

absl::Status ready_readable() {
  const Pipe pipe;
  pipe.put();
  return wait_readable(pipe.reader.get());
}

absl::Status ready_read() {
  StreamPair pair = StreamPair::connect();
  {
    const Shield shield;
    EXPECT_OK(pair.client.write_all("x"));
    EXPECT_OK(wait_readable(pair.server.fd()));
  }
  return read_some(pair.server).status();
}

absl::Status ready_accept() {
  TcpListener listener = loopback_listener();
  {
    const Shield shield;
    EXPECT_OK(TcpStream::connect(listener.local_address()));
    EXPECT_OK(wait_readable(listener.fd()));
  }
  return listener.accept().status();
}

absl::Status ready_connect() {
  const TcpListener listener = loopback_listener();
  return TcpStream::connect(listener.local_address()).status();
}

constexpr auto kEndless = std::to_array<Wait>({
    {"sleep_for", sleep_for_ever},
    {"sleep_until", [] { return this_fiber::sleep_until(now() + 1h); }},
    {"Event::wait", [] { return Event().wait(); }},
    {"Semaphore::acquire", [] { return Semaphore(0).acquire(); }},
    {"Semaphore::acquire_permit", [] { return Semaphore(0).acquire_permit().status(); }},
    {"Mutex::lock_interruptibly", endless_lock},
    {"ConditionVariable::wait", endless_notification},
    {"ConditionVariable::wait with a predicate", [] { return wait_on_condition(false); }},
    {"ConditionVariable::wait for any lock", [] { return wait_under_shared_lock(false); }},
    {"WaitGroup::wait", [] { return WaitGroup(1).wait(); }},
    {"Barrier::arrive_and_wait", [] { return Barrier(2).arrive_and_wait(); }},
    {"Future::wait", [] { return Promise<>().get_future().wait(); }},
    {"Future::get", [] { return Promise<>().get_future().get(); }},
    {"SharedFuture::get", [] { return Promise<>().get_future().share().get(); }},
    {"Channel::send", [] { return Channel<int>(0).send(1); }},
    {"Channel::receive", [] { return Channel<int>(1).receive().status(); }},
    {"WatchReader::wait_for_change", [] { return Watch<int>(0).subscribe().wait_for_change(); }},
    {"Subscriber::receive", [] { return Broadcast<int>(1).subscribe().receive().status(); }},
    {"select", endless_select},
    {"Fiber::wait", endless_fiber},
    {"Runtime::drain", endless_drain},
    {"wait_readable", [] { return wait_readable(Pipe().reader.get()); }},
    {"wait_writable", endless_writable},
    {"TcpStream::read", endless_read},
    {"TcpStream::write", endless_write},
    {"TcpStream::write_all", endless_write_all},
    {"TcpStream::connect", endless_connect},
    {"TcpListener::accept", [] { return loopback_listener().accept().status(); }},
});

constexpr auto kReady = std::to_array<Wait>({
    {"sleep_for", [] { return this_fiber::sleep_for(0s); }},
    {"sleep_until", [] { return this_fiber::sleep_until(TimePoint::min()); }},
    {"Event::wait", ready_event},
    {"Semaphore::acquire", [] { return Semaphore(1).acquire(); }},
    {"Semaphore::acquire_permit", [] { return Semaphore(1).acquire_permit().status(); }},
    {"Mutex::lock_interruptibly", ready_lock},
    {"ConditionVariable::wait with a predicate", [] { return wait_on_condition(true); }},
    {"ConditionVariable::wait for any lock", [] { return wait_under_shared_lock(true); }},
    {"WaitGroup::wait", [] { return WaitGroup().wait(); }},
    {"Barrier::arrive_and_wait", [] { return Barrier(1).arrive_and_wait(); }},
    {"Future::wait", [] { return kept_promise().wait(); }},
    {"Future::get", [] { return kept_promise().get(); }},
    {"SharedFuture::get", [] { return kept_promise().share().get(); }},
    {"co_await a Future", [] { return sync_wait(kept_promise()); }},
    {"Channel::send", [] { return Channel<int>(1).send(1); }},
    {"Channel::receive", ready_receive},
    {"select", ready_select},
    {"select with a default", [] { return select(otherwise()).status(); }},
    {"BlockingPool::run", [] { return BlockingPool(1).run([] {}); }},
    {"Fiber::wait", ready_fiber},
    {"Runtime::drain", [] { return Runtime({.workers = 1}).drain(); }},
    {"wait_readable", ready_readable},
    {"wait_writable", [] { return wait_writable(Pipe().writer.get()); }},
    {"TcpStream::read", ready_read},
    {"TcpStream::write", [] { return StreamPair::connect().client.write("x").status(); }},
    {"TcpStream::write_all", [] { return StreamPair::connect().client.write_all("x"); }},
    {"TcpStream::connect", ready_connect},
    {"TcpListener::accept", ready_accept},
});

}  // namespace

std::span<const Wait> endless_waits() { return kEndless; }
std::span<const Wait> ready_waits() { return kReady; }

}  // namespace fiberio::test
