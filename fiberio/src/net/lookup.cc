#include "net/lookup.h"

#include <pthread.h>

#include <map>
#include <mutex>
#include <new>
#include <string>
#include <system_error>
#include <utility>

#include <absl/strings/ascii.h>

#include "base/simulation.h"
#include "base/status.h"
#include "blocking/blocking_call.h"

namespace fiberio::detail {
namespace {

struct Lookups {
  static Lookups& get() {
    static Lookups& lookups = *new Lookups;  // It is never destroyed: a lookup may outlast main.
    return lookups;
  }

  Semaphore threads{64};
  std::mutex mutex;  // Guards `names`.
  std::map<std::string, std::weak_ptr<HostName>> names;
};

// A forked child lacks the threads that hold its permits, so it starts over. This runs before main,
// because a fork in the middle of making the Lookups would leave the child waiting for that for
// ever.
[[gnu::constructor]] void start_over_after_forks() {
  Lookups::get();
  pthread_atfork(nullptr, nullptr, [] { std::construct_at(&Lookups::get()); });
}

// A HostName that takes itself out of the table when its last holder lets go.
struct ListedName : HostName {
  explicit ListedName(std::string name) : key(std::move(name)) {}
  ~ListedName() {
    Lookups& lookups = Lookups::get();
    const std::lock_guard guard(lookups.mutex);
    // A successor may have taken its place already.
    const auto entry = lookups.names.find(key);
    if (entry != lookups.names.end() && entry->second.expired()) lookups.names.erase(entry);
  }

  const std::string key;
};

}  // namespace

std::shared_ptr<HostName> HostName::of(std::string_view name) {
  const auto fresh = std::make_shared<ListedName>(absl::AsciiStrToLower(std::string(name)));
  Lookups& lookups = Lookups::get();
  const std::lock_guard guard(lookups.mutex);
  std::weak_ptr<HostName>& entry = lookups.names[fresh->key];
  if (std::shared_ptr<HostName> existing = entry.lock()) return existing;
  entry = fresh;
  return fresh;
}

absl::Status run_lookup(std::string_view what, absl::AnyInvocable<void()> call) {
  refuse_in_simulation("a hooked lookup of a name");
  absl::StatusOr<Semaphore::Permit> permit = Lookups::get().threads.acquire_permit();
  if (!permit.ok()) return reworded(permit.status(), what);
  try {
    // The permit goes with the thread, so that one which is left behind still counts.
    BlockingThread thread("fiberio-lookup", [call = std::move(call),
                                             permit = *std::move(permit)]() mutable { call(); });
    const absl::Status waited = thread.call().finished.wait();
    if (waited.ok()) thread.call().rethrow();
    return reworded(waited, what);
  } catch (const std::system_error& error) {
    return errno_status(error.code().value(), std::string(what) + ": starting a thread");
  } catch (const std::bad_alloc&) {
    return errno_status(ENOMEM, what);
  }
}

}  // namespace fiberio::detail
