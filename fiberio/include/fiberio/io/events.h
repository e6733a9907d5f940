#pragma once

#include <absl/status/status.h>

#include <fiberio/reactor/interest.h>
#include <fiberio/runtime/callback.h>
#include <fiberio/runtime/runtime.h>

// One-shot callbacks on any descriptor. Any thread may call these, and none waits.
namespace fiberio {

// Runs the callback once, as a fiber of the runtime. It gets OK when the descriptor is ready, as
// for wait_readable; kCancelled after cancel_event or at shutdown; or errno EBADF if fiberio closes
// the descriptor. Until then it holds up drain and has no stack, and the descriptor must not be
// closed by other means. The callback may add the next.
//
// Fails, and drops the callback uncalled, with errno EBADF; with kInvalidArgument if it is empty;
// with kAlreadyExists if one is pending for this descriptor and interest; or with
// kFailedPrecondition if the runtime is shutting down.
absl::Status add_event(Runtime& runtime, int fd, Interest interest,
                       Callback<void(absl::Status)> callback);

// Destroys the pending callback uncalled. False if none is pending: it has begun, or is about to be
// told of a cancellation or a close.
bool del_event(int fd, Interest interest);

// The pending callback, and every fiber or thread that is waiting in this direction, get
// kCancelled. Later waits are unaffected, and so are Watchers. False if it found nobody waiting;
// one that had just been woken may get kCancelled all the same.
bool cancel_event(int fd, Interest interest);
// Both directions.
bool cancel_all(int fd);

}  // namespace fiberio
