#pragma once

#include <cstddef>
#include <memory>

#include <fiberio/context/stack_size.h>
#include <fiberio/runtime/backend.h>
#include <fiberio/schedulers/policies.h>

namespace fiberio {

inline constexpr int kMaxWorkers = 4096;

struct RuntimeOptions {
  int workers = 0;  // 0: what the CPU affinity and the cgroup quota allow.
  std::unique_ptr<Policy> policy = sticky();
  Backend backend = Backend::epoll;
  // Makes the constructing thread worker 0. It runs fibers in any fiberio call that may wait, and
  // it must be the thread that destroys the runtime.
  bool use_caller = false;
  std::size_t stack_size = kDefaultStackSize;
  int offload_threads = 64;  // How many calls to offload may run at once.
  // For io_uring: a kernel thread for each worker takes its submissions, and spins while they come.
  bool sqpoll = false;
  // Makes blocking libc calls park their fiber, unless its SpawnOptions say otherwise. The program
  // must be linked with fiberio::hooks.
  bool hooks = false;
};

}  // namespace fiberio
