#include "simulation/tcp_socket.h"

#include <netinet/tcp.h>

#include <algorithm>
#include <utility>

namespace fiberio::detail {

SimulatedTcp::~SimulatedTcp() {
  if (peer_ != nullptr) peer_->peer_ = nullptr;
}

// Making a connection.

IoResult SimulatedTcp::listen() {
  if (state_ != State::fresh || local_.port == 0) return IoResult::failure(EINVAL);
  state_ = State::listening;
  network_.history.note({place(), "listens"});
  return {};
}

IoResult SimulatedTcp::accept(std::shared_ptr<OpenFile>& accepted) {
  if (state_ != State::listening) return IoResult::failure(EINVAL);
  if (backlog_.empty()) return kWouldBlock;
  accepted = std::move(backlog_.front());
  backlog_.pop_front();
  return {};
}

IoResult SimulatedTcp::connect(const Address& address) {
  if (error_ != 0) return take_error();
  if (state_ != State::fresh)
    return IoResult::failure(state_ == State::connecting ? EALREADY : EISCONN);
  if (const IoResult found = find_route(address, route_); !found.ok()) return found;
  local_ = route_.from;
  state_ = State::connecting;
  send_packet();
  return IoResult::failure(EINPROGRESS);
}

// Both ends learn of the connection at one instant.
void SimulatedTcp::shake_hands() {
  auto* listener = static_cast<SimulatedTcp*>(find_receiver(route_));
  network_.history.note(
      {place(), listener != nullptr ? "connects to @" : "is refused by @", peer_place()});
  if (listener == nullptr) return fail(ECONNREFUSED);

  const auto server = std::make_shared<SimulatedTcp>(network_, *route_.node, listener->family_);
  server->options_ = listener->options_;
  server->join_host(route_.to);
  server->link_to(share(), {.node = &node_, .from = route_.to, .to = route_.from});
  link_to(server, route_);
  listener->backlog_.push_back(server);
  listener->notify(POLLIN);
  notify(POLLOUT);
}

void SimulatedTcp::link_to(const std::shared_ptr<SimulatedTcp>& peer, const Route& route) {
  state_ = State::connected;
  route_ = route;
  peer_ = peer.get();
  kept_peer_ = peer;
  last_heard_ = network_.now();
  keep_alive();
}

// The program's calls on a connection.

IoResult SimulatedTcp::send(std::span<const iovec> pieces, const Address* /*to*/) {
  if (error_ != 0) return take_error();
  if (state_ == State::connecting) return kWouldBlock;
  if (state_ != State::connected || end_ != End::none) return IoResult::failure(EPIPE);
  const std::size_t before = outgoing_.pending();
  const auto limit = static_cast<std::size_t>(options_.send_buffer);
  if (before >= limit) return kWouldBlock;
  for (const iovec& piece : pieces) {
    outgoing_.write({static_cast<const char*>(piece.iov_base),
                     std::min(piece.iov_len, limit - outgoing_.pending())});
  }
  transmit();
  return {.value = outgoing_.pending() - before};
}

// It always takes all that it can, since a reader that gets less waits for the next edge.
IoResult SimulatedTcp::receive(std::span<char> buffer, Address* /*from*/) {
  if (readable() > 0) {
    const std::size_t count = peer_->outgoing_.read(buffer);
    peer_->transmit();
    return {.value = count};
  }
  if (peer_has_ended_) return {};
  if (error_ != 0 || state_ == State::broken) return take_error();
  return state_ == State::fresh || state_ == State::listening ? IoResult::failure(ENOTCONN)
                                                              : kWouldBlock;
}

IoResult SimulatedTcp::shut_down_writing() {
  if (state_ != State::connected || is_disconnected()) return IoResult::failure(ENOTCONN);
  if (end_ == End::none) end_ = End::queued;
  transmit();
  notify(peer_has_ended_ ? POLLOUT | POLLHUP : POLLOUT);
  return {};
}

// accept asks before the socket has a descriptor, and so a context. As on Linux, it gets the peer's
// address even if the connection has been reset.
IoResult SimulatedTcp::get_peer_address(Address& address) const {
  if (context != nullptr && (state_ != State::connected || is_disconnected()))
    return IoResult::failure(ENOTCONN);
  address = to_address(route_.to);
  return {};
}

IoResult SimulatedTcp::get_option(int level, int name) {
  if (level != IPPROTO_TCP || name != TCP_INFO) return SimulatedSocket::get_option(level, name);
  return IoResult::from_syscall(is_disconnected() ? TCP_CLOSE : TCP_ESTABLISHED);
}

IoResult SimulatedTcp::set_option(int level, int name, int value) {
  const IoResult result = SimulatedSocket::set_option(level, name, value);
  if (state_ != State::connected) return result;
  if (is_writable()) notify(POLLOUT);
  if (peer_ != nullptr) peer_->transmit();
  keep_alive();
  return result;
}

IoResult SimulatedTcp::unacknowledged() const {
  return {.value = outgoing_.pending() + (end_ == End::queued ? 1 : 0) + never_delivered_};
}

bool SimulatedTcp::is_disconnected() const {
  return state_ == State::fresh || state_ == State::broken ||
         (end_ == End::delivered && peer_has_ended_);
}

// Linux wakes a writer only once a third of its buffer is free.
bool SimulatedTcp::is_writable() const {
  return std::cmp_less_equal(outgoing_.pending(), options_.send_buffer / 3 * 2);
}

std::size_t SimulatedTcp::room_to_receive() const {
  const auto limit = static_cast<std::size_t>(options_.receive_buffer);
  return limit - std::min(limit, readable());
}

short SimulatedTcp::readiness() const {
  if (state_ == State::listening) return backlog_.empty() ? 0 : POLLIN;
  if (state_ == State::connecting) return 0;
  const bool has_no_input = peer_has_ended_ || state_ == State::broken;
  const bool has_no_output = end_ != End::none || state_ != State::connected;
  int events = error_ != 0 ? POLLERR : 0;
  if (has_no_input) events |= POLLIN | POLLRDHUP;
  if (readable() > 0) events |= POLLIN;
  if (has_no_output || is_writable()) events |= POLLOUT;
  if (has_no_output && (has_no_input || state_ == State::fresh)) events |= POLLHUP;
  return static_cast<short>(events);
}

// Packets.

void SimulatedTcp::transmit() {
  if (has_packet_under_way_ || awaits_reset_ || peer_ == nullptr) return;
  // A broken peer will never make room. The packet is then a window probe, which draws its reset.
  const bool has_news = outgoing_.pending() == 0
                            ? end_ == End::queued || owes_reset_
                            : peer_->room_to_receive() > 0 || peer_->state_ == State::broken;
  if (has_news) send_packet();
}

void SimulatedTcp::send_packet() {
  has_packet_under_way_ = true;
  network_.call_at(network_.after_delay(), [self = share()] {
    self->can_reach_peer() ? self->arrive() : self->hold_packet();
  });
}

// The packet waits until it can get through, as if it were sent again and again. That of a
// connection keeps the socket, whose bytes outlast a close. A connect ends with its socket.
void SimulatedTcp::hold_packet() {
  network_.call_on_change(node_, *route_.node, weak_from_this(),
                          [this, kept = peer_ != nullptr ? share() : nullptr] {
                            can_reach_peer() ? send_packet() : hold_packet();
                          });
}

// This is the sender's function, though it runs at the other end.
void SimulatedTcp::arrive() {
  has_packet_under_way_ = false;
  if (state_ == State::connecting) return shake_hands();
  if (peer_ == nullptr) return;
  const bool has_payload = outgoing_.pending() > 0 || end_ == End::queued;
  if (peer_->state_ == State::broken || (peer_->is_closed_ && outgoing_.pending() > 0)) {
    awaits_reset_ = true;
    if (has_payload && state_ != State::broken) peer_->abort();
  } else if (has_payload) {
    deliver();
  } else if (std::exchange(owes_reset_, false) && !peer_->is_disconnected()) {
    network_.history.note({peer_place(), "is reset by @", place()});
    peer_->fail(peer_->peer_has_ended_ && peer_->end_ == End::none ? EPIPE : ECONNRESET);
  }
  transmit();
}

void SimulatedTcp::deliver() {
  const bool was_writable = is_writable();
  const std::size_t fitting = std::min(outgoing_.pending(), peer_->room_to_receive());
  const bool may_end = end_ == End::queued && fitting == outgoing_.pending();
  const std::size_t count = split(may_end ? fitting + 1 : fitting);
  last_heard_ = peer_->last_heard_ = network_.now();

  int events = 0;
  if (const std::size_t size = std::min(count, fitting); size > 0) {
    network_.history.note({peer_place(), "receives # bytes from @", place(), size});
    outgoing_.deliver(size);
    events = POLLIN;
  }
  if (count > fitting) {
    network_.history.note({peer_place(), "receives the end from @", place()});
    end_ = End::delivered;
    peer_->peer_has_ended_ = true;
    events = peer_->readiness();
  }
  if (events != 0) peer_->notify(static_cast<short>(events));
  if (!was_writable && is_writable()) notify(POLLOUT);
}

// Returns how many of so many bytes a packet carries. The cut does not depend on the count, so a
// message that is a byte longer on one run, as a signature may be, seldom changes the history.
std::size_t SimulatedTcp::split(std::size_t count) {
  constexpr std::uint64_t kScales = 8;
  if (!network_.options.split) return count;
  SeededRandom random = network_.faults.roll(Fault::Kind::split);
  const std::size_t cut = 1 + random.below(std::uint64_t{4} << (2 * random.below(kScales)));
  return cut < count && !random.one_in(4) && network_.faults.inflict(Fault::Kind::split) ? cut
                                                                                         : count;
}

// Ending a connection.

void SimulatedTcp::let_go() {
  is_closed_ = true;
  if (peer_ != nullptr) peer_->outgoing_.drop_arrived();
  kept_peer_.reset();
}

void SimulatedTcp::close() {
  if (state_ != State::connected) {
    state_ = State::broken;
    leave_host();
    for (const auto& waiting : std::exchange(backlog_, {})) {
      waiting->abort();
      waiting->let_go();
    }
  } else if (readable() > 0 || options_.resets_on_close != 0) {
    abort();
  } else {
    shut_down_writing();
  }
  let_go();
}

void SimulatedTcp::abort() {
  if (peer_ == nullptr) return;
  const std::size_t on_the_wire = can_reach_peer() ? peer_->room_to_receive() : 0;
  if (on_the_wire < outgoing_.pending()) end_ = End::none;
  outgoing_.drop_pending_after(on_the_wire);
  state_ = State::broken;
  owes_reset_ = true;
  awaits_reset_ = false;
  transmit();
}

void SimulatedTcp::fail(int error) {
  never_delivered_ = unacknowledged().value;
  outgoing_.drop_pending_after(0);
  end_ = End::none;
  state_ = State::broken;
  error_ = error;
  notify(readiness());
  leave_peer_to_find_out();
}

// For a connection that breaks in silence. The peer may be waiting for room, or for a reset that
// was owed, and neither will come until it sends again.
void SimulatedTcp::leave_peer_to_find_out() {
  if (peer_ == nullptr) return;
  peer_->awaits_reset_ = false;
  peer_->transmit();
}

void SimulatedTcp::crash() {
  SeededRandom random = network_.faults.roll(Fault::Kind::unsent);
  if (outgoing_.pending() > 0 && random.one_in(2) && network_.faults.inflict(Fault::Kind::unsent)) {
    outgoing_.drop_pending_after(random.one_in(2) ? 0 : random.below(outgoing_.pending()));
    end_ = End::none;
  }
  abort();
  // A silent host says nothing until it has started again and a packet of the peer's has reached
  // it.
  owes_reset_ = !node_.is_silent;
  state_ = State::broken;
  backlog_.clear();
  leave_host();
  let_go();
  leave_peer_to_find_out();
}

}  // namespace fiberio::detail
