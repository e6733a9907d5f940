#pragma once

#include <sys/types.h>

#include <array>

#include <fiberio/reactor/detail/io_result.h>
#include <fiberio/reactor/detail/unique_fd.h>

#include "process/command.h"

namespace fiberio::detail {

// Why a program did not start. The error is 0 if it did.
struct StartFailure {
  enum class Step : int { prepare, enter_directory, execute };

  Step step = Step::prepare;
  int error = 0;
};

struct Cloned {
  pid_t pid = -1;  // If there is a child it must be reaped, even after a failure.
  UniqueFd pidfd;  // Empty if the kernel gives none.
  StartFailure failure;
};

// Starts a child that runs the command, and blocks until it does or has failed to. `stdio` holds
// what becomes the child's descriptors 0 to 2: each a number above 2, or -1 to inherit the
// caller's.
Cloned clone_and_exec(const Command& command, const std::array<int, 3>& stdio);

// In a program that has closed its standard descriptors, a new one may get one of their numbers.
// There it would take in whatever the program prints, and a child would overwrite it while setting
// up its own. This moves such a descriptor to a higher number, and on failure leaves it as it is.
IoResult move_above_stdio(UniqueFd& fd);

// Makes a blocking, close-on-exec pipe whose ends are above 2.
IoResult open_pipe(UniqueFd& reader, UniqueFd& writer);

}  // namespace fiberio::detail
