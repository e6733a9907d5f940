#pragma once

// libc's resolver cannot be interrupted, and can take half a minute. offload would have to wait
// that out, and so would the runtime's destructor; so each lookup has a thread that can be left
// behind.

#include <atomic>
#include <cstdint>
#include <memory>
#include <string_view>
#include <vector>

#include <absl/functional/any_invocable.h>
#include <absl/status/statusor.h>

#include <fiberio/net/address.h>
#include <fiberio/sync/semaphore.h>

namespace fiberio::detail {

// What the lookups of one name share. It keeps a name whose server is silent from taking all the
// threads, however often it is asked for.
struct HostName {
  // Returns the one for that name, in any letter case. It lasts as long as somebody holds it.
  static std::shared_ptr<HostName> of(std::string_view name);

  // Calls of resolve share one lookup. Whoever holds `turn` may read and write the last answer.
  Semaphore turn{1};
  std::atomic<std::uint64_t> answers = 0;
  absl::StatusOr<std::vector<Address>> last_answer;
  std::uint16_t last_port = 0;

  // Hooked calls each ask their own question, so they share only this bound.
  Semaphore threads{16};
};

// Waits for `call` to run on such a thread. It may outlive a failure, so it must own all it uses.
absl::Status run_lookup(std::string_view what, absl::AnyInvocable<void()> call);

}  // namespace fiberio::detail
