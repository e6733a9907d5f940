#pragma once

#include <fcntl.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <unistd.h>

#include <cstdint>

namespace fiberio::detail {

// The library makes these calls through here, because fiberio::hooks takes over their names. It
// then points each entry at the real function, before any runtime starts.
struct Libc {
  decltype(&::accept4) accept4 = ::accept4;
  decltype(&::close) close = ::close;
  decltype(&::connect) connect = ::connect;
  int (*epoll_ctl)(int, int, int, epoll_event*) = ::epoll_ctl;
  decltype(&::epoll_wait) epoll_wait = ::epoll_wait;
  decltype(&::poll) poll = ::poll;
  decltype(&::ppoll) ppoll = ::ppoll;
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
  decltype(&::splice) splice = ::splice;
  decltype(&::write) write = ::write;
  decltype(&::writev) writev = ::writev;
};

extern constinit Libc libc;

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
