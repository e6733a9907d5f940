#pragma once

// Everything in fiberio::fiberio.

// IWYU pragma: begin_exports
#include <fiberio/io/buffered_reader.h>
#include <fiberio/io/events.h>
#include <fiberio/io/fd_stream.h>
#include <fiberio/io/file.h>
#include <fiberio/io/memory_stream.h>
#include <fiberio/io/readiness.h>
#include <fiberio/io/signals.h>
#include <fiberio/io/stream.h>
#include <fiberio/io/watcher.h>
#include <fiberio/io/write_queue.h>
#include <fiberio/net/address.h>
#include <fiberio/net/serve.h>
#include <fiberio/net/tcp_listener.h>
#include <fiberio/net/tcp_stream.h>
#include <fiberio/net/udp_socket.h>
#include <fiberio/net/unix_socket.h>
#include <fiberio/runtime/callback.h>
#include <fiberio/runtime/clock.h>
#include <fiberio/runtime/coroutine.h>
#include <fiberio/runtime/errors.h>
#include <fiberio/runtime/fiber.h>
#include <fiberio/runtime/fiber_local.h>
#include <fiberio/runtime/generator.h>
#include <fiberio/runtime/pin.h>
#include <fiberio/runtime/post.h>
#include <fiberio/runtime/runtime.h>
#include <fiberio/runtime/scope.h>
#include <fiberio/runtime/this_fiber.h>
#include <fiberio/runtime/timeout.h>
#include <fiberio/runtime/timer.h>
#include <fiberio/schedulers/policies.h>
#include <fiberio/schedulers/policy.h>
#include <fiberio/schedulers/shared_queue.h>
#include <fiberio/schedulers/worker_queue.h>
#include <fiberio/sync/any_case.h>
#include <fiberio/sync/barrier.h>
#include <fiberio/sync/blocking_pool.h>
#include <fiberio/sync/broadcast.h>
#include <fiberio/sync/call_once.h>
#include <fiberio/sync/channel.h>
#include <fiberio/sync/condition_variable.h>
#include <fiberio/sync/event.h>
#include <fiberio/sync/future.h>
#include <fiberio/sync/mutex.h>
#include <fiberio/sync/offload.h>
#include <fiberio/sync/select.h>
#include <fiberio/sync/semaphore.h>
#include <fiberio/sync/shared_mutex.h>
#include <fiberio/sync/wait_group.h>
#include <fiberio/sync/watch.h>
// IWYU pragma: end_exports
