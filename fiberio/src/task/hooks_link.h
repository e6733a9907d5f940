#pragma once

// What the core knows of fiberio::hooks, which it does not link.

namespace fiberio::detail {

struct HooksLink {
  void (*check)();          // Throws if the hooks are linked but not in effect.
  void (*greet_runtime)();  // For each new runtime.
  void (*greet_thread)();   // Each time that a thread begins to drive a worker.
};

// The hooks set this before main. Null if they are not linked.
extern constinit const HooksLink* hooks_link;

// Throws unless the hooks work. `asker` is the option or class that asks for them.
void require_hooks(const char* asker);

}  // namespace fiberio::detail
