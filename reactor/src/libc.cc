#include <fiberio/reactor/detail/libc.h>

namespace fiberio::detail {

constinit Libc libc;
[[gnu::tls_model("initial-exec")]] constinit thread_local const Libc* kernel = &libc;

}  // namespace fiberio::detail
