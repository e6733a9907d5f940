// The gethostbyname family.

#include <algorithm>
#include <array>
#include <cstdint>
#include <functional>
#include <mutex>
#include <string>
#include <vector>

#include <fiberio/runtime/fiber_local.h>

#include "hooks/names.h"
#include "hooks/real.h"

namespace fiberio::detail::hooks {
namespace {

enum class Lookup : std::uint8_t { by_name, by_name_and_family, by_address };

// The arguments that say what is to be looked up.
struct Question {
  // Calls the matching _r function. `answer` is the arguments through which that replies.
  int ask_libc(auto... answer) const {
    if (kind == Lookup::by_name) return real::gethostbyname_r(subject.c_str(), answer...);
    if (kind == Lookup::by_name_and_family)
      return real::gethostbyname2_r(subject.c_str(), family, answer...);
    return real::gethostbyaddr_r(subject.data(), static_cast<socklen_t>(subject.size()), family,
                                 answer...);
  }

  Lookup kind = Lookup::by_name;
  std::string subject;  // A name, or the bytes of an address.
  int family = AF_UNSPEC;
};

Question about_address(const void* address, socklen_t size, int family) {
  return {Lookup::by_address, std::string(static_cast<const char*>(address), size), family};
}

struct HostQuery {
  void run() {
    for (;;) {
      code = question.ask_libc(&entry, buffer.data(), buffer.size(), &found, &host_error);
      if (!may_grow || code != ERANGE || host_error != NETDB_INTERNAL) break;
      buffer.resize(2 * buffer.size());
    }
    error = errno;
  }

  Question question;
  std::vector<char> buffer;
  bool may_grow = false;

  hostent entry = {};
  hostent* found = nullptr;
  int code = 0;
  int error = 0;
  int host_error = 0;
};

// Copies the answer to the caller's buffer. That is as large as the query's, and as aligned.
void move_answer(const HostQuery& query, char* buffer, hostent& entry) {
  const char* begin = query.buffer.data();
  const char* end = begin + query.buffer.size();
  std::copy(begin, end, buffer);
  const auto moved = [&]<class T>(T* pointer) {
    const auto* byte = reinterpret_cast<const char*>(pointer);
    const bool is_inside = !std::less()(byte, begin) && std::less()(byte, end);
    return is_inside ? reinterpret_cast<T*>(buffer + (byte - begin)) : pointer;
  };
  const auto moved_list = [&](char** original) {
    char** list = moved(original);
    if (list == original) return list;
    for (char** item = list; *item != nullptr; ++item) *item = moved(*item);
    return list;
  };
  entry = query.entry;
  entry.h_name = moved(entry.h_name);
  entry.h_aliases = moved_list(entry.h_aliases);
  entry.h_addr_list = moved_list(entry.h_addr_list);
}

int look_up_into(FiberState& fiber, Question question, hostent* entry, char* buffer, size_t size,
                 hostent** found, int* host_error) {
  Call call(fiber);
  // The answer's lists of pointers must still be aligned when they have been moved.
  const std::size_t padding =
      std::min(size, -reinterpret_cast<std::uintptr_t>(buffer) % alignof(char*));
  const auto query = std::make_shared<HostQuery>();
  query->question = std::move(question);
  query->buffer.resize(size - padding);
  query->buffer.reserve(1);  // So that libc is never given a null buffer.
  query->host_error = *host_error;
  *found = nullptr;
  if (const int error = ask(query->question.subject, query)) {
    call.finish(IoResult::failure(error));
    *host_error = NETDB_INTERNAL;
    return error;
  }
  if (query->found != nullptr) {
    move_answer(*query, buffer + padding, *entry);
    *found = entry;
  }
  call.finish(IoResult::failure(query->code != 0 ? query->error : 0));
  *host_error = query->host_error;
  return query->code;
}

// libc's static answer would be overwritten by other fibers while the caller connects to each of
// its addresses in turn. So each fiber has its own, for each function.
hostent* keep(HostQuery&& query) {
  const auto slot = static_cast<int>(query.question.kind);
  using Answers = std::array<std::shared_ptr<HostQuery>, 3>;
  static const auto& own = *new FiberLocal<Answers>;
  std::shared_ptr<HostQuery>& kept = (*own)[slot];
  if (kept == nullptr) kept = std::make_shared<HostQuery>();
  *kept = std::move(query);

  // As with libc, the latest answer outlives the fiber that asked.
  static auto& latest = *new Answers;
  static constinit std::mutex mutex;
  const std::lock_guard guard(mutex);
  latest[slot] = kept;
  return &kept->entry;
}

hostent* look_up_and_keep(FiberState& fiber, Question question) {
  Call call(fiber);
  const auto query = std::make_shared<HostQuery>();
  query->question = std::move(question);
  query->buffer.resize(1024);
  query->may_grow = true;
  if (query->question.kind != Lookup::by_address &&
      is_numeric_host(query->question.subject.c_str())) {
    query->run();
  } else if (const int error = ask(query->question.subject, query)) {
    call.finish(IoResult::failure(error));
    h_errno = NETDB_INTERNAL;
    return nullptr;
  }
  call.finish(IoResult::failure(query->code != 0 ? query->error : 0));
  if (query->found != nullptr) return keep(std::move(*query));
  h_errno = query->host_error;
  return nullptr;
}

}  // namespace

FIBERIO_WORKER_HOOK(hostent*, gethostbyname, (name), const char* name) {
  const HookedFiber fiber;
  if (!fiber || name == nullptr) return real::gethostbyname(name);
  return look_up_and_keep(*fiber, {Lookup::by_name, name});
}

FIBERIO_WORKER_HOOK(hostent*, gethostbyname2, (name, family), const char* name, int family) {
  const HookedFiber fiber;
  if (!fiber || name == nullptr) return real::gethostbyname2(name, family);
  return look_up_and_keep(*fiber, {Lookup::by_name_and_family, name, family});
}

FIBERIO_WORKER_HOOK(hostent*, gethostbyaddr, (address, size, family), const void* address,
                    socklen_t size, int family) {
  const HookedFiber fiber;
  if (!fiber || address == nullptr) return real::gethostbyaddr(address, size, family);
  return look_up_and_keep(*fiber, about_address(address, size, family));
}

FIBERIO_WORKER_HOOK(int, gethostbyname_r, (name, entry, buffer, size, found, error),
                    const char* name, hostent* entry, char* buffer, size_t size, hostent** found,
                    int* error) {
  const HookedFiber fiber;
  if (!fiber || name == nullptr || is_numeric_host(name)) {
    return real::gethostbyname_r(name, entry, buffer, size, found, error);
  }
  return look_up_into(*fiber, {Lookup::by_name, name}, entry, buffer, size, found, error);
}

FIBERIO_WORKER_HOOK(int, gethostbyname2_r, (name, family, entry, buffer, size, found, error),
                    const char* name, int family, hostent* entry, char* buffer, size_t size,
                    hostent** found, int* error) {
  const HookedFiber fiber;
  if (!fiber || name == nullptr || is_numeric_host(name)) {
    return real::gethostbyname2_r(name, family, entry, buffer, size, found, error);
  }
  return look_up_into(*fiber, {Lookup::by_name_and_family, name, family}, entry, buffer, size,
                      found, error);
}

FIBERIO_WORKER_HOOK(int, gethostbyaddr_r,
                    (address, address_size, family, entry, buffer, size, found, error),
                    const void* address, socklen_t address_size, int family, hostent* entry,
                    char* buffer, size_t size, hostent** found, int* error) {
  const HookedFiber fiber;
  if (!fiber || address == nullptr) {
    return real::gethostbyaddr_r(address, address_size, family, entry, buffer, size, found, error);
  }
  return look_up_into(*fiber, about_address(address, address_size, family), entry, buffer, size,
                      found, error);
}

}  // namespace fiberio::detail::hooks
