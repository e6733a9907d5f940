#pragma once

// The hooks make blocking libc calls park the calling fiber instead of its worker. Link
// fiberio::hooks, and turn them on: for a runtime with RuntimeOptions::hooks, for a fiber and those
// that it spawns with SpawnOptions::hooks, or for a block with On. docs/hooks.md lists the calls.

#include <fiberio/task/detail/hooks_block.h>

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

}  // namespace fiberio::hooks
