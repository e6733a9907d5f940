#pragma once

#include <boost/context/detail/fcontext.hpp>

#include <fiberio/context/detail/jump.h>

#ifdef __GCC_HAVE_DWARF2_CFI_ASM
#define FIBERIO_CFI(directive) directive "\n"
#else
#define FIBERIO_CFI(directive)
#endif

#if defined(__x86_64__)
#define FIBERIO_NO_RETURN_ADDRESS FIBERIO_CFI(".cfi_undefined rip")
#elif defined(__aarch64__)
#define FIBERIO_NO_RETURN_ADDRESS FIBERIO_CFI(".cfi_undefined x30")
#else
#define FIBERIO_NO_RETURN_ADDRESS
#endif

// Makes the calling function the bottom frame of its stack, both for unwinders that read tables and
// for those that follow frame pointers.
#define FIBERIO_END_BACKTRACES()              \
  asm volatile(FIBERIO_NO_RETURN_ADDRESS ""); \
  *static_cast<void* volatile*>(__builtin_frame_address(0)) = nullptr

namespace fiberio::detail {

namespace fcontext = boost::context::detail;

// The first function on a stack. It returns where to go once its work is done, and its stack may be
// reused as soon as the other side has arrived.
using Entry = Departure (*)(Arrival);

}  // namespace fiberio::detail
