#include <mutex>
#include <string>

#include <fiberio/fiberio.h>

#include "replicated/log.h"
#include "replicated/protocol.h"
#include "replicated/store.h"

namespace example::replicated {

absl::Status run_replica(fiberio::TcpListener& listener, const Settings& settings) {
  absl::StatusOr<Log> log = Log::open(settings.log, settings.sync);
  if (!log.ok()) return log.status();
  fiberio::Mutex mutex;
  return serve_requests(listener, [&](const Request& request) -> Reply {
    using enum Request::Command;
    const std::lock_guard lock(mutex);
    if (request.command == set) return absl::FailedPreconditionError("send SET to the primary");
    // Whatever this log has is on both disks, so a reader need not wait.
    if (request.command == get) return value_reply(log->find(request.key).value);
    if (request.command == append && request.checksum == log->checksum()) {
      if (absl::Status appended = log->append(request.entry()); !appended.ok()) return appended;
    }
    return std::string(log->checksum());
  });
}

}  // namespace example::replicated
