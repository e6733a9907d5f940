#pragma once

// Name lookups run on a thread that an interrupted caller leaves behind. So each works on copies of
// its arguments, and the caller takes the answer only if it has waited for it.

#include <memory>

#include "hooks/call.h"
#include "net/lookup.h"

namespace fiberio::detail::hooks {

// Whether the host is an IP address, which needs no lookup and so no wait.
bool is_numeric_host(const char* host);

// Runs query->run(), which asks about `subject`: a name, or the bytes of an address. Returns 0, or
// the errno for why that was not waited for.
template <class Query>
int ask(std::string_view subject, const std::shared_ptr<Query>& query) {
  const Tie tie;
  struct Job {
    void operator()() const { query->run(); }
    std::shared_ptr<Query> query;
    std::shared_ptr<HostName> name;
    Semaphore::Permit permit;
  };
  std::shared_ptr name = HostName::of(subject);
  absl::StatusOr<Semaphore::Permit> permit = name->threads.acquire_permit();
  if (!permit.ok()) return error_of(permit.status());
  const absl::Status status =
      run_lookup("look up a name", Job{query, std::move(name), *std::move(permit)});
  return status.ok() ? 0 : error_of(status);
}

}  // namespace fiberio::detail::hooks
