#pragma once

#include <cstddef>
#include <string>
#include <utility>

#include <absl/status/statusor.h>

#include <fiberio/fiberio.h>
#include <fiberio/reactor/detail/libc.h>  // IWYU pragma: export

#include "support/streams.h"  // IWYU pragma: export

namespace fiberio::test {

// Calls through this table reach a simulated descriptor as well as a real one.
using detail::kernel;

// A descriptor that is closed behind fiberio's back.
class Fd {
 public:
  Fd() = default;
  // Takes a syscall's result, and throws if that is an error.
  explicit Fd(int fd);
  Fd(Fd&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  Fd& operator=(Fd&& other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~Fd() { close(); }

  [[nodiscard]] int get() const { return fd_; }
  void close();

 private:
  int fd_ = -1;
};

// A non-blocking pipe.
struct Pipe {
  Pipe();

  void put() const;
  // False if there was no byte to take.
  [[nodiscard]] bool take() const;

  Fd reader;
  Fd writer;
};

// Write to, or read from, a non-blocking descriptor until it would block.
void fill(int fd);
void empty(int fd);

int get_option(int fd, int level, int name);

// What poll reports at once, when it is asked for POLLIN, POLLOUT and POLLRDHUP.
int poll_events(int fd);

TcpListener loopback_listener();

// Both ends of a loopback connection.
struct StreamPair {
  // Ignores interruption.
  static StreamPair connect();

  // Makes a write of kMoreThanFits bytes from the client wait for the server to read.
  void shrink_buffers() const;
  static constexpr std::size_t kMoreThanFits = std::size_t{1024} * 1024;

  TcpStream client;
  TcpStream server;
};

// Makes the close send a reset in place of a FIN.
void reset_on_close(int fd);
// Closes in that way.
void abort_connection(TcpStream& stream);

}  // namespace fiberio::test
