#include "support/descriptors.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <system_error>

#include "support/expect.h"

namespace fiberio::test {

Fd::Fd(int fd) : fd_(fd) {
  if (fd < 0) throw std::system_error(errno, std::generic_category(), "opening a descriptor");
}

void Fd::close() {
  const int fd = std::exchange(fd_, -1);
  // The table leads past the hooks, which must see a real close.
  if (fd >= 0) detail::is_simulated(fd) ? kernel->close(fd) : ::close(fd);
}

Pipe::Pipe() {
  std::array<int, 2> ends = {-1, -1};
  EXPECT_EQ(pipe2(ends.data(), O_NONBLOCK | O_CLOEXEC), 0);
  reader = Fd(ends[0]);
  writer = Fd(ends[1]);
}

void Pipe::put() const { EXPECT_EQ(write(writer.get(), "x", 1), 1); }

bool Pipe::take() const {
  char byte = 0;
  return read(reader.get(), &byte, 1) == 1;
}

void fill(int fd) {
  const std::array<char, 4096> block = {};
  while (write(fd, block.data(), block.size()) > 0) continue;
}

void empty(int fd) {
  std::array<char, 4096> block = {};
  while (read(fd, block.data(), block.size()) > 0) continue;
}

int get_option(int fd, int level, int name) {
  int value = -1;
  socklen_t size = sizeof value;
  EXPECT_EQ(kernel->getsockopt(fd, level, name, &value, &size), 0);
  return value;
}

int poll_events(int fd) {
  pollfd polled = {.fd = fd, .events = POLLIN | POLLOUT | POLLRDHUP, .revents = 0};
  EXPECT_GE(kernel->poll(&polled, 1, 0), 0);
  return polled.revents;
}

TcpListener loopback_listener() { return TcpListener::bind("127.0.0.1:0").value(); }

StreamPair StreamPair::connect() {
  const Shield shield;
  TcpListener listener = loopback_listener();
  return {TcpStream::connect(listener.local_address()).value(), listener.accept().value()};
}

void StreamPair::shrink_buffers() const {
  // Much smaller, and the window falls below loopback's segment size and stalls on probe timers.
  const int size = 128 * 1024;
  EXPECT_EQ(kernel->setsockopt(client.fd(), SOL_SOCKET, SO_SNDBUF, &size, sizeof size), 0);
  EXPECT_EQ(kernel->setsockopt(server.fd(), SOL_SOCKET, SO_RCVBUF, &size, sizeof size), 0);
}

void reset_on_close(int fd) {
  const linger at_once = {.l_onoff = 1, .l_linger = 0};
  EXPECT_EQ(kernel->setsockopt(fd, SOL_SOCKET, SO_LINGER, &at_once, sizeof at_once), 0);
}

void abort_connection(TcpStream& stream) {
  reset_on_close(stream.fd());
  stream.close();
}

}  // namespace fiberio::test
