// Connecting to one of several addresses, after RFC 8305: attempts start one after another, run
// side by side, and the first to succeed wins. It needs no fibers, so plain threads can do it too.

#include <algorithm>
#include <optional>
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
  const int fd = attempt.socket.fd();
  const std::optional local = ask_for_address(fd, detail::Side::local);
  if (!local || local->port() != attempt.peer.port()) return false;
  if (local != ask_for_address(fd, detail::Side::peer)) return false;
  const linger at_once = {.l_onoff = 1, .l_linger = 0};
  detail::kernel->setsockopt(fd, SOL_SOCKET, SO_LINGER, &at_once, sizeof at_once);
  return true;
}

class Race {
 public:
  explicit Race(std::span<const Address> addresses) : order_(alternate_families(addresses)) {}

  absl::StatusOr<Attempt> run() {
    absl::Status status = detail::cancellation_point("connect");
    while (status.ok()) {
      if (winner_) return *std::move(winner_);
      if (started_ < order_.size() && now() >= next_start_) {
        status = to_status(start(order_[started_++]), "connect");
      } else {
        status = running_.empty() ? failure_ : wait();
      }
    }
    return detail::reworded(status, [this] { return "connect to " + order_.front().to_string(); });
  }

 private:
  static constexpr std::chrono::nanoseconds kHeadStart = std::chrono::milliseconds(250);

  // Begins an attempt. Returns ok, or the interruption that came while it waited for the last one.
  detail::Outcome start(const Address& peer) {
    const TimePoint time = now();
    const auto share =
        (this_fiber::deadline() - time) / std::ssize(std::span(order_).subspan(started_ - 1));
    next_start_ = time + std::min(kHeadStart, share);
    detail::UniqueFd fd = detail::open_socket(peer.data()->sa_family, SOCK_STREAM);
    if (!fd) {
      fail(peer, detail::last_error());
      return detail::Outcome::ok;
    }
    running_.push_back({Descriptor(std::move(fd)), peer});
    const bool is_alone = running_.size() == 1 && started_ == order_.size();
    return advance(running_.size() - 1, is_alone);
  }

  // Asks how an attempt is doing, and ends it if it has succeeded or failed. One that has no rival
  // left is waited for here, like any other operation.
  detail::Outcome advance(std::size_t index, bool is_alone) {
    Attempt& attempt = running_[index];
    const Request request = Request::connect(attempt.peer.data(), attempt.peer.size());
    detail::FdOperation writable(detail::Waiter::current(), attempt.socket.ref(), Interest::write);
    const auto ask = [&] { return request.attempt(writable.ref().fd); };
    detail::IoResult result = is_alone ? writable.perform(request, ask) : ask();
    if (result.would_block() || result.outcome != detail::Outcome::ok) return result.outcome;
    if (result.ok() && refuse_if_connected_to_itself(attempt)) result.error = ECONNREFUSED;
    if (!result.ok()) fail(attempt.peer, result.error);
    if (result.ok()) winner_.emplace(std::move(attempt));
    running_.erase(running_.begin() + index);
    return detail::Outcome::ok;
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
    if (chosen.ok() && *chosen < running_.size()) advance(*chosen, /*is_alone=*/false);
    return chosen.status();
  }

  // The earliest failure gives the status its code, and later ones add to its message.
  void fail(const Address& peer, int error) {
    const absl::Status status = detail::errno_status(error, "connect to " + peer.to_string());
    failure_ = failure_.ok() ? status
                             : detail::with_message(failure_, absl::StrCat(failure_.message(), "; ",
                                                                           status.message()));
    next_start_ = TimePoint::min();
  }

  const std::vector<Address> order_;
  std::size_t started_ = 0;
  TimePoint next_start_ = TimePoint::min();
  std::vector<Attempt> running_;
  absl::Status failure_;
  std::optional<Attempt> winner_;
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
