#include "hooks/names.h"

#include <arpa/inet.h>

#include <cstring>
#include <optional>
#include <string>
#include <vector>

#include "hooks/real.h"

namespace fiberio::detail::hooks {
namespace {

// Ends a getaddrinfo or getnameinfo, which set errno only when they return EAI_SYSTEM.
int finish_with_code(Call& call, int code, int error) {
  call.finish(IoResult::failure(code == EAI_SYSTEM ? error : 0));
  return code;
}

struct AddressQuery {
  ~AddressQuery() {
    if (list != nullptr) freeaddrinfo(list);
  }
  void run() {
    code = real::getaddrinfo(host.c_str(), service ? service->c_str() : nullptr,
                             hints ? &*hints : nullptr, &list);
    error = errno;
  }

  std::string host;
  std::optional<std::string> service;
  std::optional<addrinfo> hints;
  addrinfo* list = nullptr;
  int code = 0;
  int error = 0;
};

struct NameQuery {
  void run() {
    code = real::getnameinfo(reinterpret_cast<const sockaddr*>(&address), address_size, host.data(),
                             static_cast<socklen_t>(host.size()),
                             service.empty() ? nullptr : service.data(),
                             static_cast<socklen_t>(service.size()), flags);
    error = errno;
  }

  sockaddr_storage address = {};
  socklen_t address_size = 0;
  std::vector<char> host;
  std::vector<char> service;
  int flags = 0;
  int code = 0;
  int error = 0;
};

}  // namespace

bool is_numeric_host(const char* host) {
  in6_addr address = {};
  return inet_pton(AF_INET, host, &address) == 1 || inet_pton(AF_INET6, host, &address) == 1;
}

FIBERIO_WORKER_HOOK(int, getaddrinfo, (host, service, hints, list), const char* host,
                    const char* service, const addrinfo* hints, addrinfo** list) {
  const HookedFiber fiber;
  if (!fiber || host == nullptr || is_numeric_host(host) ||
      (hints != nullptr && (hints->ai_flags & AI_NUMERICHOST) != 0)) {
    return real::getaddrinfo(host, service, hints, list);
  }
  Call call(*fiber);
  const auto query = std::make_shared<AddressQuery>();
  query->host = host;
  if (service != nullptr) query->service = service;
  if (hints != nullptr) query->hints = *hints;
  if (const int error = ask(host, query)) return finish_with_code(call, EAI_SYSTEM, error);
  if (query->code == 0) *list = std::exchange(query->list, nullptr);
  return finish_with_code(call, query->code, query->error);
}

FIBERIO_WORKER_HOOK(int, getnameinfo,
                    (address, address_size, host, host_size, service, service_size, flags),
                    const sockaddr* address, socklen_t address_size, char* host,
                    socklen_t host_size, char* service, socklen_t service_size, int flags) {
  const HookedFiber fiber;
  if (!fiber || address == nullptr || host == nullptr || host_size == 0 ||
      (flags & NI_NUMERICHOST) != 0) {
    return real::getnameinfo(address, address_size, host, host_size, service, service_size, flags);
  }
  Call call(*fiber);
  const auto query = std::make_shared<NameQuery>();
  query->address_size = std::min<socklen_t>(address_size, sizeof query->address);
  std::memcpy(&query->address, address, query->address_size);
  query->host.resize(host_size);
  query->service.resize(service != nullptr ? service_size : 0);
  query->flags = flags;
  if (const int error =
          ask({reinterpret_cast<const char*>(&query->address), query->address_size}, query))
    return finish_with_code(call, EAI_SYSTEM, error);
  if (query->code == 0) {
    std::strcpy(host, query->host.data());
    if (!query->service.empty()) std::strcpy(service, query->service.data());
  }
  return finish_with_code(call, query->code, query->error);
}

}  // namespace fiberio::detail::hooks
