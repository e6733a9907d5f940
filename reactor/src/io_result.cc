#include <fiberio/reactor/detail/io_result.h>

namespace fiberio::detail {

[[gnu::noinline]] int last_error() {
  int error = errno;
  asm volatile("" : "+r"(error));
  return error;
}

}  // namespace fiberio::detail
