#pragma once

// The reactor watches a descriptor by putting it in an epoll set, and epoll polls the file. For two
// kinds of file that would change what the program sees:
//
//   - Some report an event only to the first poll: /proc/self/mounts, pressure triggers and
//     performance counters. So do the epoll sets that hold one.
//   - The kernel limits how deep epoll sets may nest, and how many nested ones may hold one file.
//     The reactor's nesting counts against those limits, and gives way when they are reached.

#include <span>

#include <fiberio/reactor/detail/fd_context.h>

namespace fiberio::detail::hooks {

// Whether the reactor may watch the descriptor, which must have a context. The answer can change
// from yes to no. That counts as an event on the descriptor, so ask after noting the edges.
bool is_watchable(FdRef ref);

// Makes the epoll sets among the descriptors unwatchable.
void stop_watching_sets(std::span<const FdRef> refs);

}  // namespace fiberio::detail::hooks
