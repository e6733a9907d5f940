#pragma once

#include <sys/epoll.h>
#include <sys/types.h>

#include <array>
#include <cerrno>
#include <chrono>
#include <concepts>
#include <cstdint>
#include <ctime>
#include <optional>
#include <span>
#include <string>
#include <utility>

#include <fiberio/net/address.h>

namespace fiberio::bench {

[[noreturn]] void fail_with_errno(const char* call);

// Passes on a syscall's result, or ends the process if it failed.
template <std::signed_integral Result>
Result checked(Result result, const char* call) {
  if (result < 0) fail_with_errno(call);
  return result;
}

// As checked, for a read or write that does not wait. It gives nothing if the call would have had
// to.
inline std::optional<std::size_t> unless_blocked(ssize_t result, const char* call) {
  if (result < 0 && errno == EAGAIN) return std::nullopt;
  return checked(result, call);
}

class UniqueFd {
 public:
  explicit UniqueFd(int fd) : fd_(fd) {}
  UniqueFd(UniqueFd&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  UniqueFd& operator=(UniqueFd&& other) noexcept {
    const UniqueFd former(std::exchange(fd_, other.release()));
    return *this;
  }
  ~UniqueFd();

  [[nodiscard]] int get() const { return fd_; }
  [[nodiscard]] int release() { return std::exchange(fd_, -1); }

 private:
  int fd_;
};

enum class Trigger : std::uint8_t { edge, level };

// An epoll set that watches for input.
class Epoll {
 public:
  Epoll();

  // Its events carry `key` in data.u32.
  void watch(const UniqueFd& fd, std::uint32_t key = 0, Trigger trigger = Trigger::edge);

  // The events last until the next call. wait gives at least one; poll never sleeps.
  std::span<const epoll_event> wait();
  std::span<const epoll_event> poll() { return collect(0); }

 private:
  std::span<const epoll_event> collect(int timeout_ms);

  UniqueFd fd_;
  std::array<epoll_event, 256> events_ = {};
};

class EventFd {
 public:
  EventFd();

  void signal() const;
  void clear() const;
  [[nodiscard]] const UniqueFd& fd() const { return fd_; }

 private:
  UniqueFd fd_;
};

// With TCP_NODELAY, which the sockets that it accepts inherit.
UniqueFd tcp_socket();
UniqueFd connect_to(const Address& server);

// Ends the process if the hard limit does not allow so many.
void allow_descriptors(int count);

// Ends the process if so many would not fit in the available memory. That is kinder than leaving it
// to the kernel, which may kill something else.
void require_room_for_fibers(std::int64_t count);

// Reads a line such as "VmRSS: 1234 kB" from a file under /proc.
std::int64_t bytes_in(const std::string& path, const std::string& field);

std::chrono::nanoseconds read_clock(clockid_t clock);

// The CPU time that all threads of another process have used.
std::chrono::nanoseconds cpu_time_of(pid_t process);

}  // namespace fiberio::bench
