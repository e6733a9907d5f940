#include "support/posix.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <ctime>
#include <fstream>
#include <system_error>

#include "support/require.h"

namespace fiberio::bench {

void fail_with_errno(const char* call) {
  const int error = errno;
  fail(std::system_error(error, std::generic_category(), call).what());
}

UniqueFd::~UniqueFd() {
  if (fd_ >= 0) close(fd_);
}

Epoll::Epoll() : fd_(checked(epoll_create1(EPOLL_CLOEXEC), "epoll_create1")) {}

void Epoll::watch(const UniqueFd& fd, std::uint32_t key, Trigger trigger) {
  epoll_event event = {.events = EPOLLIN | EPOLLRDHUP, .data = {.u32 = key}};
  if (trigger == Trigger::edge) event.events |= EPOLLET;
  checked(epoll_ctl(fd_.get(), EPOLL_CTL_ADD, fd.get(), &event), "epoll_ctl");
}

std::span<const epoll_event> Epoll::wait() {
  while (true) {
    if (const auto events = collect(-1); !events.empty()) return events;
  }
}

std::span<const epoll_event> Epoll::collect(int timeout_ms) {
  const int capacity = static_cast<int>(events_.size());
  const int count = epoll_wait(fd_.get(), events_.data(), capacity, timeout_ms);
  if (count < 0 && errno == EINTR) return {};
  return std::span(events_).first(checked(count, "epoll_wait"));
}

EventFd::EventFd() : fd_(checked(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "eventfd")) {}

void EventFd::signal() const { checked(eventfd_write(fd_.get(), 1), "eventfd_write"); }

void EventFd::clear() const {
  eventfd_t count = 0;
  checked(eventfd_read(fd_.get(), &count), "eventfd_read");
}

UniqueFd tcp_socket() {
  UniqueFd fd(checked(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0), "socket"));
  const int on = 1;
  checked(setsockopt(fd.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on), "setsockopt");
  return fd;
}

UniqueFd connect_to(const Address& server) {
  UniqueFd fd = tcp_socket();
  checked(connect(fd.get(), server.data(), server.size()), "connect");
  return fd;
}

void allow_descriptors(int count) {
  rlimit limit = {};
  checked(getrlimit(RLIMIT_NOFILE, &limit), "getrlimit");
  require(std::cmp_greater_equal(limit.rlim_max, count),
          "the hard RLIMIT_NOFILE must be at least " + std::to_string(count));
  limit.rlim_cur = limit.rlim_max;
  checked(setrlimit(RLIMIT_NOFILE, &limit), "setrlimit");
}

void require_room_for_fibers(std::int64_t count) {
  // About what Boost.Fiber takes for each of a million, which is more than any policy does.
  constexpr std::int64_t kBytesEach = 10'240;
  const std::int64_t room = bytes_in("/proc/meminfo", "MemAvailable:") / kBytesEach;
  require(count <= room, std::to_string(count) +
                             " fibers are too many: the available memory holds about " +
                             std::to_string(room));
}

std::int64_t bytes_in(const std::string& path, const std::string& field) {
  std::ifstream file(path);
  for (std::string word; file >> word;) {
    std::int64_t kib = 0;
    if (word == field && file >> kib) return kib * 1024;
  }
  fail(path + " has no " + field);
}

std::chrono::nanoseconds read_clock(clockid_t clock) {
  timespec time = {};
  checked(clock_gettime(clock, &time), "clock_gettime");
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

std::chrono::nanoseconds cpu_time_of(pid_t process) {
  clockid_t clock = {};
  require(clock_getcpuclockid(process, &clock) == 0, "a child process has no CPU clock");
  return read_clock(clock);
}

}  // namespace fiberio::bench
