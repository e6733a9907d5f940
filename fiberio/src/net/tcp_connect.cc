// Connecting to one of several addresses, after RFC 8305: attempts start one after another, run
// side by side, and the first to succeed wins. It needs no fibers, so plain threads can do it too.

#include <algorithm>
#include <vector>

#include <absl/strings/str_cat.h>

#include <fiberio/io/detail/fd_case.h>
#include <fiberio/net/tcp_stream.h>
#include <fiberio/runtime/this_fiber.h>
#include <fiberio/sync/detail/plain_cases.h>

#include "io/fd_operation.h"
#include "net/socket.h"

namespace fiberio {
namespace {

using detail::Descriptor;
using detail::Request;

struct Attempt {
  Descriptor socket;
  Address peer;
};

std::vector<Address> alternate_families(std::span<const Address> addresses) {
  std::vector<Address> order(addresses.begin(), addresses.end());
  for (auto next = order.begin() + 1; next < order.end(); ++next) {
    const bool wants_ipv6 = !next[-1].is_ipv6();
    const auto other = std::ranges::find(next, order.end(), wants_ipv6, &Address::is_ipv6);
    if (other != order.end()) std::rotate(next, other, other + 1);
  }
  return order;
}

// If nobody listens on a local port, the kernel may give that very port to the client, which TCP
// then connects to itself. That must end with a reset: TIME_WAIT would keep the port from its
// server.
bool refuse_if_connected_to_itself(const Attempt& attempt) {
  const detail::FdRef socket = attempt.socket.ref();
  const Address local = address_of(socket, detail::Side::local).value_or(Address());
  if (local.port() != attempt.peer.port() ||
      local != address_of(socket, detail::Side::peer).value_or(Address())) {
    return false;
  }
  const linger at_once = {.l_onoff = 1, .l_linger = 0};
  ::setsockopt(socket.fd, SOL_SOCKET, SO_LINGER, &at_once, sizeof at_once);
  return true;
}

class Race {
 public:
  explicit Race(std::span<const Address> addresses) : order_(alternate_families(addresses)) {}

  absl::StatusOr<Attempt> run() {
    if (absl::Status status = detail::cancellation_point("connect"); !status.ok())
      return interrupted(status);
    while (!winner_) {
      if (interruption_ != detail::Outcome::ok)
        return interrupted(to_status(interruption_, "connect"));
      if (started_ < order_.size() && now() >= next_start_) {
        start(order_[started_++]);
      } else if (running_.empty()) {
        return failure();
      } else if (absl::Status status = wait(); !status.ok()) {
        return status;
      }
    }
    return *std::move(winner_);
  }

 private:
  static constexpr std::chrono::nanoseconds kHeadStart = std::chrono::milliseconds(250);

  [[nodiscard]] absl::Status interrupted(const absl::Status& status) const {
    return detail::reworded(status, [this] { return "connect to " + order_.front().to_string(); });
  }

  void start(const Address& peer) {
    const TimePoint time = now();
    const auto share =
        (this_fiber::deadline() - time) / std::ssize(std::span(order_).subspan(started_ - 1));
    next_start_ = time + std::min(kHeadStart, share);
    detail::UniqueFd fd = detail::open_socket(peer.data()->sa_family, SOCK_STREAM);
    if (!fd) return fail(peer, detail::last_error());
    running_.push_back({Descriptor(std::move(fd)), peer});
    const std::size_t index = running_.size() - 1;
    if (index > 0 || started_ < order_.size()) return advance(index);

    // With no rival left, it is an operation like any other.
    detail::FdOperation writable(detail::Waiter::current(), running_[index].socket.ref(),
                                 detail::Direction::write);
    const Request request = Request::connect(peer.data(), peer.size());
    const detail::IoResult result =
        writable.perform(request, [&] { return request.attempt(writable.ref().fd); });
    interruption_ = result.outcome;
    if (interruption_ == detail::Outcome::ok) conclude(index, result);
  }

  void advance(std::size_t index) {
    const Attempt& attempt = running_[index];
    const Request request = Request::connect(attempt.peer.data(), attempt.peer.size());
    conclude(index, request.attempt(attempt.socket.fd()));
  }

  void conclude(std::size_t index, detail::IoResult result) {
    Attempt& attempt = running_[index];
    if (result.would_block()) return;
    if (result.ok() && refuse_if_connected_to_itself(attempt)) result.error = ECONNREFUSED;
    if (!result.ok()) fail(attempt.peer, result.error);
    if (result.ok()) winner_.emplace(std::move(attempt));
    running_.erase(running_.begin() + index);
  }

  absl::Status wait() {
    std::vector<detail::UnhandledFdCase> sockets;
    std::vector<detail::SelectCase*> cases;
    sockets.reserve(running_.size());
    cases.reserve(running_.size() + 1);
    for (const Attempt& attempt : running_) {
      cases.push_back(&sockets.emplace_back(attempt.socket.fd(), Interest::write));
    }
    detail::TimeCase timer(next_start_);
    if (started_ < order_.size()) cases.push_back(&timer);
    const absl::StatusOr<std::size_t> chosen = run_select(cases);
    if (chosen.ok() && *chosen < running_.size()) advance(*chosen);
    return interrupted(chosen.status());
  }

  void fail(const Address& peer, int error) {
    failures_.push_back(detail::errno_status(error, "connect to " + peer.to_string()));
    next_start_ = TimePoint::min();
  }

  [[nodiscard]] absl::Status failure() const {
    std::string message;
    for (const absl::Status& each : failures_) {
      absl::StrAppend(&message, message.empty() ? "" : "; ", each.message());
    }
    return detail::with_message(failures_.front(), message);
  }

  const std::vector<Address> order_;
  std::size_t started_ = 0;
  TimePoint next_start_ = TimePoint::min();
  std::vector<Attempt> running_;
  std::vector<absl::Status> failures_;
  std::optional<Attempt> winner_;
  detail::Outcome interruption_ = detail::Outcome::ok;
};

}  // namespace

absl::StatusOr<TcpStream> TcpStream::connect(std::string_view host_and_port) {
  const absl::StatusOr<std::vector<Address>> addresses = resolve(host_and_port);
  return addresses.ok() ? connect(*addresses) : addresses.status();
}

absl::StatusOr<TcpStream> TcpStream::connect(const Address& address) {
  return connect(std::span(&address, 1));
}

absl::StatusOr<TcpStream> TcpStream::connect(std::span<const Address> addresses) {
  if (addresses.empty()) return absl::InvalidArgumentError("connect: there are no addresses");
  absl::StatusOr<Attempt> winner = Race(addresses).run();
  if (!winner.ok()) return winner.status();
  return TcpStream(std::move(winner->socket), winner->peer);
}

}  // namespace fiberio
