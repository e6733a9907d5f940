#include <chrono>
#include <cstddef>
#include <mutex>
#include <optional>
#include <string>
#include <utility>

#include <fiberio/fiberio.h>

#include "replicated/log.h"
#include "replicated/protocol.h"
#include "replicated/store.h"

namespace example::replicated {
namespace {

constexpr std::chrono::milliseconds kReconnectDelay(100);

class Primary {
 public:
  Primary(Log log, Settings settings) : settings_(std::move(settings)), log_(std::move(log)) {}

  Reply answer(const Request& request) {
    Lock lock(mutex_);
    if (request.command == Request::Command::get) {
      const Log::Lookup found = log_.find(request.key);
      return once_replicated(lock, found.since_size, value_reply(found.value));
    }
    if (request.command == Request::Command::set) {
      if (absl::Status appended = log_.append(request.entry()); !appended.ok()) return appended;
      log_grew_.notify_one();
      return once_replicated(lock, log_.size(), "OK");
    }
    return absl::FailedPreconditionError("this is a primary, not a replica");
  }

  // Keeps the replica up to date until it is interrupted.
  absl::Status replicate(const std::string& address) {
    while (true) {
      Client replica(address);
      const absl::Status failure = send_entries(replica);
      {
        const Lock lock(mutex_);
        trouble_ = std::string(failure.message());
      }
      if (absl::Status slept = fiberio::this_fiber::sleep_for(kReconnectDelay); !slept.ok()) {
        return slept;
      }
    }
  }

 private:
  using Lock = std::unique_lock<fiberio::Mutex>;

  // Holds the reply back until the replica has synced the first `size` entries.
  Reply once_replicated(Lock& lock, std::size_t size, Reply reply) {
    if (!settings_.wait_for_replica) return reply;
    const fiberio::Timeout timeout(settings_.timeout);
    const auto has_them = [&] { return replica_size_ && *replica_size_ >= size; };
    if (replica_answered_.wait(lock, has_them).ok()) return reply;
    return absl::UnavailableError("not confirmed by the replica: " + trouble_);
  }

  // Each reply says how far the replica's log goes, and the next request has the entry after that.
  // So catching up is no special case, and a request that comes late or twice does no harm.
  absl::Status send_entries(Client& replica) {
    std::string request = "CHECKSUM";
    while (true) {
      const Reply checksum = ask_in_time(replica, request);
      if (!checksum.ok()) return checksum.status();

      Lock lock(mutex_);
      replica_size_ = log_.size_at(*checksum);
      if (!replica_size_)
        return absl::DataLossError("its log has entries that the primary's lacks");
      trouble_ = kSlow;
      replica_answered_.notify_all();

      absl::Status grown = log_grew_.wait(lock, [&] { return log_.size() > *replica_size_; });
      if (!grown.ok()) return grown;
      request = "APPEND " + *checksum + ' ' + std::string(log_.entry(*replica_size_));
    }
  }

  // It gives up on a silent connection early, so that a client's request has time for a new one.
  Reply ask_in_time(Client& replica, const std::string& request) const {
    const fiberio::Timeout timeout(settings_.timeout / 2);
    return replica.ask(request);
  }

  static constexpr const char* kSlow = "it has not answered in time";

  const Settings settings_;
  fiberio::Mutex mutex_;  // It guards all that follows.
  Log log_;
  std::optional<std::size_t> replica_size_;  // Empty until its log is known to be a prefix of ours.
  std::string trouble_ = kSlow;              // What to tell a client that waits in vain.
  fiberio::ConditionVariable log_grew_;
  fiberio::ConditionVariable replica_answered_;
};

}  // namespace

absl::Status run_primary(fiberio::TcpListener& listener, const std::string& replica,
                         const Settings& settings) {
  absl::StatusOr<Log> log = Log::open(settings.log, settings.sync);
  if (!log.ok()) return log.status();
  Primary primary(*std::move(log), settings);
  return fiberio::with_scope([&](fiberio::Scope& scope) {
    scope.spawn({.name = "replicate"}, [&] { return primary.replicate(replica); });
    return serve_requests(listener,
                          [&](const Request& request) { return primary.answer(request); });
  });
}

}  // namespace example::replicated
