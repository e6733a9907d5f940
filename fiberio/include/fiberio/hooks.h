#pragma once

// The hooks make blocking libc calls park the calling fiber instead of its worker. Link
// fiberio::hooks, and turn them on: for a runtime with RuntimeOptions::hooks, for a fiber and those
// that it spawns with SpawnOptions::hooks, or for a block with On. docs/hooks.md lists the calls.

#include <utility>

#include <fiberio/task/detail/hooks_block.h>
#include <fiberio/task/detail/hooks_state.h>

namespace fiberio::hooks {

// On and Off nest, and the innermost counts. Neither reaches the fibers that are spawned in its
// block, nor does anything on a plain thread.

// Until the end of the block, the fiber's blocking libc calls park it. Throws std::invalid_argument
// unless the program is linked with fiberio::hooks.
class On : detail::HooksBlock {
 public:
  [[nodiscard]] On() : HooksBlock(true) {}
};

// Until the end of the block, the fiber's libc calls go straight to the kernel: they block the
// worker, let no other fiber run, and ignore interruption.
class Off : detail::HooksBlock {
 public:
  [[nodiscard]] Off() : HooksBlock(false) {}
};

// Makes some thread_local state survive hooked waits, in every fiber, from now on. Before each,
// save() takes the state off the thread and returns it, leaving what a new thread would have.
// Afterwards restore(state) puts it back, in place of whatever other fibers have left. Neither may
// throw or wait. Call this once for each variable, from any thread. It needs fiberio::hooks.
template <class Save, class Restore>
void preserve(Save save, Restore restore) {
  detail::add_thread_state([save = std::move(save), restore = std::move(restore)] {
    return detail::RestoreThreadState(
        [&restore, state = save()]() mutable { restore(std::move(state)); });
  });
}

}  // namespace fiberio::hooks
