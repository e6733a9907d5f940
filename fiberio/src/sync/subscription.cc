#include <absl/strings/str_cat.h>

#include <fiberio/sync/detail/subscription.h>

#include "base/status.h"

namespace fiberio::detail {

absl::Status Subscription::refuse(const Feed::Reading& reading) {
  if (reading.result == Feed::Reading::Result::not_ready) {
    // Shared, since polling must not allocate.
    static const auto& empty =
        *new absl::Status(absl::UnavailableError("receive from a Broadcast: there is nothing new"));
    return empty;
  }
  if (reading.result == Feed::Reading::Result::closed) {
    return error_status(absl::StatusCode::kOutOfRange, "receive from a Broadcast: it is closed");
  }
  oldest = reading.item;
  missed = reading.number - std::exchange(next, reading.number);
  return error_status(absl::StatusCode::kDataLoss, [this] {
    return absl::StrCat(kWhat, ": the subscriber fell behind, and missed ", missed);
  });
}

}  // namespace fiberio::detail
