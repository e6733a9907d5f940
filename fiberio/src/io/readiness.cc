#include <absl/strings/str_cat.h>

#include <fiberio/io/readiness.h>
#include <fiberio/reactor/detail/fd_arena.h>

#include "io/edge_wait.h"

namespace fiberio {
namespace {

using detail::Direction;
using detail::IoResult;

absl::Status wait_until_ready(int fd, Direction direction, const char* operation) {
  detail::refuse_in_simulation(operation);
  // Before cancellation_point, which may yield: by then the number could be another file's.
  const detail::FdRef ref = detail::FdArena::instance().borrow(fd);
  const IoResult result =
      admit_and_retry(ref, direction, [&](auto) { return detail::probe(fd, direction); });
  return result.status([&] { return absl::StrCat(operation, " on descriptor ", fd); });
}

}  // namespace

absl::Status wait_readable(int fd) {
  return wait_until_ready(fd, Direction::read, "wait_readable");
}

absl::Status wait_writable(int fd) {
  return wait_until_ready(fd, Direction::write, "wait_writable");
}

}  // namespace fiberio
