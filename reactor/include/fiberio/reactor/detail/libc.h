#pragma once

#include <fcntl.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include <cstdint>

namespace fiberio::detail {

// The library makes these calls through a table, for two reasons. fiberio::hooks takes over some of
// their names, and then points those entries at the real functions, before any runtime starts. And
// a simulation has a table of its own.
struct Libc {
  decltype(&::accept4) accept4 = ::accept4;
  int (*bind)(int, const sockaddr*, socklen_t) = ::bind;
  decltype(&::close) close = ::close;
  decltype(&::connect) connect = ::connect;
  int (*epoll_ctl)(int, int, int, epoll_event*) = ::epoll_ctl;
  decltype(&::epoll_wait) epoll_wait = ::epoll_wait;
  int (*fcntl)(int, int) = [](int fd, int query) { return ::fcntl(fd, query); };
  int (*fstat)(int, struct stat*) = ::fstat;
  int (*fsync)(int) = ::fsync;
  int (*getpeername)(int, sockaddr*, socklen_t*) = ::getpeername;
  int (*getsockname)(int, sockaddr*, socklen_t*) = ::getsockname;
  int (*getsockopt)(int, int, int, void*, socklen_t*) = ::getsockopt;
  int (*ioctl)(int, int, int*) = [](int fd, int query, int* answer) {
    return ::ioctl(fd, query, answer);
  };
  int (*listen)(int, int) = ::listen;
  decltype(&::poll) poll = ::poll;
  decltype(&::ppoll) ppoll = ::ppoll;
  ssize_t (*pread)(int, void*, size_t, off_t) = ::pread;
  ssize_t (*pwrite)(int, const void*, size_t, off_t) = ::pwrite;
  decltype(&::read) read = ::read;
  decltype(&::readv) readv = ::readv;
  decltype(&::recv) recv = ::recv;
  decltype(&::recvfrom) recvfrom = ::recvfrom;
  decltype(&::recvmmsg) recvmmsg = ::recvmmsg;
  decltype(&::recvmsg) recvmsg = ::recvmsg;
  decltype(&::send) send = ::send;
  ssize_t (*sendfile)(int, int, off_t*, size_t) = ::sendfile;
  decltype(&::sendmmsg) sendmmsg = ::sendmmsg;
  decltype(&::sendmsg) sendmsg = ::sendmsg;
  decltype(&::sendto) sendto = ::sendto;
  int (*setsockopt)(int, int, int, const void*, socklen_t) = ::setsockopt;
  int (*shutdown)(int, int) = ::shutdown;
  decltype(&::splice) splice = ::splice;
  decltype(&::write) write = ::write;
  decltype(&::writev) writev = ::writev;
};

extern constinit Libc libc;

// The table for calls on what may be a TCP or UDP socket, or a File. It is `libc`, except on a
// thread that runs a simulation. That one's table passes real descriptors on to `libc`, so a fiber
// that has changed threads comes to no harm by reading its former thread's pointer.
[[gnu::tls_model("initial-exec")]] extern constinit thread_local const Libc* kernel;

// Linux gives out no number as high as this, so a real syscall on a simulated descriptor is EBADF.
inline constexpr int kFirstSimulatedFd = 1 << 30;
constexpr bool is_simulated(int fd) { return fd >= kFirstSimulatedFd; }

// These stand for eventfd_write and eventfd_read, on an eventfd that does not block.
inline void raise_eventfd(int fd) {
  const std::uint64_t one = 1;
  libc.write(fd, &one, sizeof one);
}
inline void clear_eventfd(int fd) {
  std::uint64_t count = 0;
  libc.read(fd, &count, sizeof count);
}

}  // namespace fiberio::detail
