#pragma once

// The settings of a descriptor that decide how long a call waits: O_NONBLOCK, and a socket's
// timeouts and low-water mark. The kernel holds them, and each question is a syscall. So the hooks
// watch the calls that change them, and ask only when the answer may have changed.

#include <chrono>
#include <cstddef>

#include <fiberio/reactor/detail/fd_context.h>

namespace fiberio::detail::hooks {

// Asks the kernel for the status flags, and remembers O_NONBLOCK. Returns 0 on failure.
int read_status_flags(FdRef ref);
// Call this after the program has changed the status flags or a timeout of any descriptor.
void note_settings_changed();

// What read_status_flags last found, if no change has been seen since. It is only a guess: a raw
// syscall or another process can change the flag unseen.
enum class LastMode : std::uint8_t { unknown, blocking, nonblocking };
LastMode last_mode_of(FdRef ref);

// Returns SO_RCVTIMEO or SO_SNDTIMEO. That is kForever if none is set, and zero for a negative one.
std::chrono::nanoseconds timeout_of_socket(FdRef ref, Direction direction);
std::size_t low_water_mark_of(FdRef ref);

// These need a descriptor that has a context. The first guesses whether the socket's timeout is at
// least kLongestTrust.
bool had_long_timeout(FdRef ref, Direction direction);
bool is_tcp(FdRef ref);

}  // namespace fiberio::detail::hooks
