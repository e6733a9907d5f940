#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <array>

#include <fiberio/reactor/detail/io_result.h>
#include <fiberio/reactor/detail/unique_fd.h>

namespace fiberio::detail {

struct PipeEnds {
  // Makes a close-on-exec pipe. On failure both ends stay as they were.
  IoResult open(int more_flags = 0) {
    std::array<int, 2> fds = {};
    const IoResult result = IoResult::from_syscall(pipe2(fds.data(), O_CLOEXEC | more_flags));
    if (result.ok()) *this = {.reader = UniqueFd(fds[0]), .writer = UniqueFd(fds[1])};
    return result;
  }

  UniqueFd reader;
  UniqueFd writer;
};

}  // namespace fiberio::detail
