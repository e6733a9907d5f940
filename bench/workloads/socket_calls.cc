// BufferedReader, WriteQueue and connecting by name, each beside blocking syscalls.

#include <netdb.h>
#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <cstring>
#include <functional>
#include <string>
#include <string_view>
#include <thread>
#include <utility>
#include <vector>

#include <fiberio/fiberio.h>

#include "peers/bare_listener.h"
#include "support/posix.h"
#include "workloads/call_driver.h"
#include "workloads/workloads.h"

namespace fiberio::bench {
namespace {

constexpr std::size_t kChunkBytes = std::size_t{64} * 1024;

// Calls `own` with one end of a blocking loopback connection, and `other` on a thread with the
// other.
struct Loopback : BareListener {
  Loopback() : BareListener(require_ok(Address::parse("127.0.0.1:0"))) {}

  double run(const std::function<double(UniqueFd)>& own, const std::function<void(int)>& other) {
    UniqueFd near = tcp_socket();
    checked(connect(near.get(), address().data(), address().size()), "connect");
    const std::jthread thread([&other, far = std::move(accept_all(1).front())] {
      pin_thread(Role::driver);
      other(far.get());
    });
    return own(std::move(near));
  }
};

void send_whole(int fd, std::string_view data) {
  while (!data.empty()) data.remove_prefix(checked(send(fd, data.data(), data.size(), 0), "send"));
}

// Records of `size` bytes and an ending. Without an ending they are read by their count.
struct Records {
  std::size_t size;
  std::string_view ending;

  void write(int fd, std::int64_t count) const {
    const std::size_t each = size + ending.size();
    std::string text;
    while (text.size() < 4 * kChunkBytes) text.append(size, 'x').append(ending);
    for (std::size_t left = count * each; left > 0; left -= std::min(left, text.size())) {
      send_whole(fd, std::string_view(text).substr(0, left));
    }
  }

  [[nodiscard]] double read_buffered(UniqueFd fd, std::int64_t count) const {
    TcpStream stream = require_ok(TcpStream::adopt(fd.release()));
    BufferedReader reader(stream);
    const auto next = [&] {
      if (ending.empty()) return reader.read_exact(size);
      return ending.size() == 1 ? reader.read_line() : reader.read_until(ending);
    };
    return cpu_time_each(count, [&] {
      for (std::int64_t i = 0; i < count; ++i) check(require_ok(next()));
    });
  }

  [[nodiscard]] double read_bare(UniqueFd fd, std::int64_t count) const {
    std::string buffer(kChunkBytes, '\0');
    std::string_view held;
    const auto next = [&] {
      if (ending.empty()) {
        std::string record(size, '\0');
        for (std::size_t got = 0; got < size;) {
          got += checked(recv(fd.get(), &record[got], size - got, 0), "recv");
        }
        return record;
      }
      std::size_t end = 0;
      while ((end = held.find(ending)) == std::string_view::npos) {
        const std::size_t kept = held.size();
        if (kept > 0) std::memmove(buffer.data(), held.data(), kept);
        const auto added = checked(recv(fd.get(), &buffer[kept], buffer.size() - kept, 0), "recv");
        held = {buffer.data(), kept + added};
      }
      return std::string(std::exchange(held, held.substr(end + ending.size())).substr(0, end));
    };
    return cpu_time_each(count, [&] {
      for (std::int64_t i = 0; i < count; ++i) check(next());
    });
  }

  void check(const std::string& record) const {
    if (record.size() != size || record.back() != 'x') fail("a record came out changed");
  }
};

Workload reading(const std::string& name, const char* label, std::int64_t count, Records records) {
  const auto driver = [records](double (Records::*read)(UniqueFd, std::int64_t) const) {
    return CallDriver{[=](std::int64_t total) {
      return Loopback().run([&](UniqueFd fd) { return (records.*read)(std::move(fd), total); },
                            [&](int fd) { records.write(fd, total); });
    }};
  };
  return call_row(name, label, count, driver(&Records::read_buffered), BareThread::kName,
                  driver(&Records::read_bare));
}

// Messages of `size` bytes, of which each `burst` are sent before the next are made.
struct Bursts {
  std::size_t size;
  int burst;

  void drain(int fd, std::int64_t count) const {
    std::string buffer(4 * kChunkBytes, '\0');
    // It polls, so that the writer never pays for waking it. It does not wait for the end, since a
    // lingering close needs the worker, which by then is joining this thread.
    for (std::size_t left = count * size; left > 0;) {
      const auto got = recv(fd, buffer.data(), buffer.size(), MSG_DONTWAIT);
      require(got != 0, "bytes went missing");
      if (got < 0 && errno == EAGAIN) std::this_thread::yield();
      if (got > 0 || errno != EAGAIN) left -= checked(got, "recv");
    }
  }

  [[nodiscard]] double write_queued(UniqueFd fd, std::int64_t count) const {
    TcpStream stream = require_ok(TcpStream::adopt(fd.release()));
    WriteQueue queue(stream);
    const std::string message(size, 'x');
    return cpu_time_each(count, [&] {
      for (std::int64_t sent = 0; sent < count; sent += burst) {
        for (int i = 0; i < burst; ++i) require_ok(queue.write(message));
        require_ok(queue.flush());
      }
    });
  }

  [[nodiscard]] double write_bare(UniqueFd fd, std::int64_t count) const {
    const std::string message(size, 'x');
    return cpu_time_each(count, [&] {
      std::string gathered;
      for (std::int64_t sent = 0; sent < count; sent += burst, gathered.clear()) {
        for (int i = 0; burst > 1 && i < burst; ++i) gathered += message;
        send_whole(fd.get(), burst > 1 ? gathered : message);
      }
    });
  }
};

Workload writing(const std::string& name, const char* label, std::int64_t count, Bursts bursts) {
  const auto driver = [bursts](double (Bursts::*write)(UniqueFd, std::int64_t) const) {
    return CallDriver{[=](std::int64_t total) {
      return Loopback().run([&](UniqueFd fd) { return (bursts.*write)(std::move(fd), total); },
                            [&](int fd) { bursts.drain(fd, total); });
    }};
  };
  return call_row(name, label, count, driver(&Bursts::write_queued), BareThread::kName,
                  driver(&Bursts::write_bare));
}

// The listener is on the first address of "localhost", and resets each connection.
CallDriver connecting(UniqueFd (*connect_to)(const std::string& port)) {
  return {[connect_to](std::int64_t count) {
    TcpListener listener = require_ok(TcpListener::bind(require_ok(resolve("localhost:0"))[0]));
    const std::string port = std::to_string(listener.local_address().port());
    const linger reset = {.l_onoff = 1, .l_linger = 0};
    checked(setsockopt(listener.fd(), SOL_SOCKET, SO_LINGER, &reset, sizeof reset), "setsockopt");
    return wall_time_each(count, [&] {
      for (std::int64_t i = 0; i < count; ++i) {
        const UniqueFd client = connect_to(port);
        const UniqueFd server(checked(accept(listener.fd(), nullptr, nullptr), "accept"));
      }
    });
  }};
}

UniqueFd connect_by_name(const std::string& port) {
  return UniqueFd(require_ok(require_ok(TcpStream::connect("localhost:" + port)).release()));
}

UniqueFd look_up_and_connect(const std::string& port) {
  addrinfo hints = {};
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* list = nullptr;
  require(getaddrinfo("localhost", port.c_str(), &hints, &list) == 0, "localhost is unknown");
  UniqueFd fd(checked(socket(list->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0), "socket"));
  checked(connect(fd.get(), list->ai_addr, list->ai_addrlen), "connect");
  freeaddrinfo(list);
  return fd;
}

}  // namespace

std::vector<Workload> socket_calls() {
  return {
      reading("read_line/14", "read_line, 14 B, CPU", 1'000'000, {14, "\n"}),
      reading("read_line/10000", "read_line, 10 KB, CPU", 10'000, {10'000, "\n"}),
      reading("read_until/500", "read_until, 500 B, CPU", 100'000, {500, "\r\n\r\n"}),
      reading("read_exact/4000000", "read_exact, 4 MB, CPU", 25, {4'000'000, ""}),
      writing("write_queue/single", "WriteQueue, 64 B alone, CPU", 10'000, {64, 1}),
      writing("write_queue/burst", "WriteQueue, 64 B in 100s, CPU", 500'000, {64, 100}),
      writing("write_queue/large", "WriteQueue, 1 MB, CPU", 100, {1'000'000, 1}),
      call_row("connect", "Connect by name", 1000, connecting(connect_by_name), BareThread::kName,
               connecting(look_up_and_connect)),
  };
}

}  // namespace fiberio::bench
