#include <netdb.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <memory>

#include <absl/cleanup/cleanup.h>

#include <fiberio/net/address.h>

#include "base/status.h"
#include "net/endpoint.h"
#include "net/lookup.h"
#include "wait/waiter.h"

namespace fiberio {
namespace {

using Addresses = std::vector<Address>;

absl::Status lookup_error(int code, const std::string& what) {
  // When glibc has no descriptor to load its configuration with, it says that the name is unknown.
  const bool is_shortage = errno == EMFILE || errno == ENFILE;
  if (is_shortage || (code == EAI_SYSTEM && errno != 0)) return detail::errno_status(errno, what);
  const bool is_unknown = code == EAI_NONAME || code == EAI_NODATA;
  return {is_unknown ? absl::StatusCode::kNotFound : absl::StatusCode::kUnavailable,
          what + ": " + gai_strerror(code)};
}

absl::StatusOr<Addresses> look_up(const detail::Endpoint& endpoint, const std::string& what) {
  addrinfo hints = {};
  hints.ai_socktype = SOCK_STREAM;  // Otherwise each address comes once per kind of socket.
  hints.ai_flags = AI_NUMERICSERV;
  addrinfo* list = nullptr;
  const std::string port = std::to_string(endpoint.port);
  errno = 0;
  if (const int code = getaddrinfo(endpoint.name.c_str(), port.c_str(), &hints, &list)) {
    return lookup_error(code, what);
  }
  const absl::Cleanup free_list = [list] { freeaddrinfo(list); };
  Addresses addresses;
  for (const addrinfo* entry = list; entry != nullptr; entry = entry->ai_next) {
    const Address address(entry->ai_addr, entry->ai_addrlen);
    if (std::ranges::find(addresses, address) == addresses.end()) addresses.push_back(address);
  }
  return addresses;
}

absl::StatusOr<Addresses> look_up_simulated(const detail::Endpoint& endpoint,
                                            const std::string& what) {
  if (absl::Status status = detail::cancellation_point(what); !status.ok()) return status;
  sockaddr_in found = {
      .sin_family = AF_INET, .sin_port = htons(endpoint.port), .sin_addr = {}, .sin_zero = {}};
  if (!detail::simulation->find_host(endpoint.name, found.sin_addr)) {
    return absl::NotFoundError(what + ": the simulation has no host of that name");
  }
  return Addresses{Address(reinterpret_cast<const sockaddr*>(&found), sizeof found)};
}

Address with_port(const Address& address, std::uint16_t port) {
  sockaddr_in6 storage = {};
  std::memcpy(&storage, address.data(), address.size());
  storage.sin6_port = htons(port);  // A sockaddr_in keeps it in the same place.
  return {reinterpret_cast<const sockaddr*>(&storage), address.size()};
}

}  // namespace

absl::StatusOr<Addresses> resolve(std::string_view host_and_port) {
  absl::StatusOr<detail::Endpoint> endpoint = detail::Endpoint::parse(host_and_port);
  if (!endpoint.ok()) return endpoint.status();
  if (const auto& numeric = endpoint->numeric) return Addresses{*numeric};

  const std::string what = "resolve " + endpoint->name;
  if (detail::simulation != nullptr) return look_up_simulated(*endpoint, what);
  const std::shared_ptr name = detail::HostName::of(endpoint->name);
  const std::uint64_t answers_before = name->answers;
  absl::StatusOr<Semaphore::Permit> turn = name->turn.acquire_permit();
  if (!turn.ok()) return detail::reworded(turn.status(), what);

  // The lookup's thread may outlive this call, and keeps the turn until it has ended.
  struct Held {
    std::shared_ptr<detail::HostName> name;
    Semaphore::Permit turn;
  };
  const auto held = std::make_shared<Held>(Held{name, *std::move(turn)});
  // An answer that has come since this call began is fresh enough.
  if (name->answers == answers_before) {
    absl::Status waited = detail::run_lookup(what, [held, what, endpoint = *endpoint] {
      held->name->last_answer = look_up(endpoint, what);
      held->name->last_port = endpoint.port;
      ++held->name->answers;
    });
    if (!waited.ok()) return waited;
  }
  absl::StatusOr<Addresses> answer = name->last_answer;
  if (answer.ok() && name->last_port != endpoint->port) {
    for (Address& address : *answer) address = with_port(address, endpoint->port);
  }
  return answer;
}

}  // namespace fiberio
