#include <algorithm>
#include <array>

#include <absl/strings/escaping.h>
#include <absl/strings/str_cat.h>

#include <fiberio/net/unix_socket.h>
#include <fiberio/runtime/this_fiber.h>

#include "net/socket.h"
#include "net/socket_file.h"
#include "wait/waiter.h"

namespace fiberio {
namespace {

using detail::Descriptor;
using detail::errno_status;
using detail::last_error;
using detail::UniqueFd;
using detail::UnixAddress;

std::string describe(const char* operation, std::string_view path) {
  return absl::StrCat(operation, " \"", absl::CEscape(std::string(path.substr(0, 120))), "\"");
}

absl::StatusOr<UnixAddress> parse(std::string_view path, const std::string& what) {
  if (path.empty() || path.size() >= sizeof(sockaddr_un::sun_path) ||
      path.find('\0') != std::string_view::npos) {
    return absl::InvalidArgumentError(what + ": a path must have 1 to 107 bytes, none of them NUL");
  }
  return detail::unix_address(path);
}

}  // namespace

absl::StatusOr<UnixStream> UnixStream::connect(std::string_view path) {
  const std::string what = describe("connect to", path);
  const absl::StatusOr<UnixAddress> peer = parse(path, what);
  if (!peer.ok()) return peer.status();
  if (absl::Status status = detail::cancellation_point(what); !status.ok()) return status;
  UniqueFd fd = detail::open_socket(AF_UNIX, SOCK_STREAM);
  if (!fd) return errno_status(last_error(), what);

  constexpr std::chrono::milliseconds kLongestPause{64};
  for (std::chrono::milliseconds pause{1};
       detail::libc.connect(fd.get(), peer->data(), peer->size) != 0;
       pause = std::min(2 * pause, kLongestPause)) {
    if (const int error = last_error(); error != EAGAIN) return errno_status(error, what);
    const absl::Status slept = this_fiber::sleep_for(pause);
    if (!slept.ok()) return detail::reworded(slept, what);
  }
  return UnixStream(Descriptor(std::move(fd)));
}

absl::StatusOr<std::pair<UnixStream, UnixStream>> UnixStream::pair() {
  detail::refuse_in_simulation("opening a pair of sockets");
  std::array<int, 2> fds = {};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, fds.data()) != 0) {
    return errno_status(last_error(), "make a pair of Unix streams");
  }
  UniqueFd first(fds[0]);
  UniqueFd second(fds[1]);
  return std::pair(UnixStream(Descriptor(std::move(first))),
                   UnixStream(Descriptor(std::move(second))));
}

absl::StatusOr<UnixStream> UnixStream::adopt(int fd) {
  absl::StatusOr<Descriptor> socket = detail::adopt_socket(fd, {.name = "Unix stream"});
  if (!socket.ok()) return socket.status();
  return UnixStream(*std::move(socket));
}

absl::Status UnixStream::set_buffer_sizes(BufferSizes sizes) {
  return detail::set_buffer_sizes(descriptor().ref(), sizes);
}

absl::StatusOr<BufferSizes> UnixStream::buffer_sizes() const {
  return detail::buffer_sizes(descriptor().ref());
}

UnixListener& UnixListener::operator=(UnixListener&& other) noexcept {
  UnixListener former(std::move(other));
  std::swap(socket_, former.socket_);
  std::swap(file_, former.file_);
  return *this;
}

absl::StatusOr<UnixListener> UnixListener::bind(std::string_view path) {
  const std::string what = describe("listen on", path);
  const absl::StatusOr<UnixAddress> address = parse(path, what);
  if (!address.ok()) return address.status();
  UniqueFd fd = detail::open_socket(AF_UNIX, SOCK_STREAM);
  if (!fd) return errno_status(last_error(), what);
  const int number = fd.get();
  UnixListener listener(Descriptor(std::move(fd)),
                        path.front() == '@' ? nullptr : std::make_shared<detail::SocketFile>(path));
  const detail::IoResult bound =
      listener.file_ != nullptr ? listener.file_->bind(number, *address) : address->bind(number);
  if (!bound.ok()) return to_status(bound, what);
  if (!detail::start_listening(number)) return errno_status(last_error(), what);
  return listener;
}

absl::StatusOr<UnixListener> UnixListener::adopt(int fd) {
  auto socket = detail::adopt_socket(fd, {.name = "listening Unix socket", .listens = true});
  if (!socket.ok()) return socket.status();
  return UnixListener(*std::move(socket), nullptr);
}

absl::StatusOr<UnixStream> UnixListener::accept() {
  const detail::FdRef listener = socket_.ref();
  const detail::IoResult result = accept_socket(socket_, nullptr);
  if (!result.ok())
    return to_status(result, [&] { return absl::StrCat("accept on descriptor ", listener.fd); });
  return UnixStream(Descriptor(UniqueFd(static_cast<int>(result.value))));
}

void UnixListener::close() {
  const std::shared_ptr file = file_;  // Whoever is woken may destroy the listener.
  if (socket_.close_and_wait() && file != nullptr) file->remove_if_stale();
}

}  // namespace fiberio
