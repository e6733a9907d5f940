#include "runtime/debugger_map.h"

#include <array>
#include <mutex>

#include "context/sanitizers.h"
#include "context/saved_frame.h"

namespace fiberio::detail {

// The script knows this layout, and finds all others in it by name.
struct DebuggerRoot {
  struct Fact {
    const char* name;  // Null after the last.
    std::size_t value;
  };

  DebuggerMap* runtimes;
  std::array<Fact, 40> facts;
};

extern "C" {
[[gnu::used, gnu::visibility("default")]] DebuggerRoot fiberio_debugger_map;
}

namespace {

std::mutex debugger_map_mutex;

DebuggerMap** link_to(const DebuggerMap* wanted, DebuggerMap* DebuggerMap::* next) {
  DebuggerMap** link = &fiberio_debugger_map.runtimes;
  while (*link != wanted) link = &((*link)->*next);
  return link;
}

// offsetof cannot name a base.
std::size_t registry_hook_offset() {
  alignas(FiberState) std::array<std::byte, sizeof(FiberState)> storage;
  const RegistryHook* hook = reinterpret_cast<FiberState*>(storage.data());
  return reinterpret_cast<const std::byte*>(hook) - storage.data();
}

}  // namespace

DebuggerMap::DebuggerMap(Registry& registry, const Worker& any_worker)
    : shards_(registry.shards().data()), shard_count_(registry.shards().size()) {
  const std::lock_guard guard(debugger_map_mutex);
  if (fiberio_debugger_map.facts.front().name == nullptr) publish_offsets(any_worker);
  *link_to(nullptr, &DebuggerMap::next_) = this;
}

DebuggerMap::~DebuggerMap() {
  const std::lock_guard guard(debugger_map_mutex);
  *link_to(this, &DebuggerMap::next_) = next_;
}

// Both compilers define offsetof for any class without virtual bases.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Winvalid-offsetof"
void DebuggerMap::publish_offsets(const Worker& any_worker) {
  const FiberState::Layout fiber = FiberState::layout();
  auto next = fiberio_debugger_map.facts.begin();
  const auto add = [&next](const char* name, std::size_t value) { *next++ = {name, value}; };
  add("runtime.next", offsetof(DebuggerMap, next_));
  add("runtime.shards", offsetof(DebuggerMap, shards_));
  add("runtime.shard_count", offsetof(DebuggerMap, shard_count_));
  add("shard.size", sizeof(Registry::Shard));
  add("shard.fibers", offsetof(Registry::Shard, fibers));
  add("fiber.hook", registry_hook_offset());
  add("fiber.name", offsetof(FiberState, name_text));
  add("fiber.worker", fiber.worker);
  add("fiber.wait_word", fiber.wait_word);
  add("fiber.awaited", fiber.parked);
  add("fiber.continuation", fiber.continuation);
  static_assert(offsetof(Stack, top) == 0 && offsetof(NestedStack, stack) == 0);
  add("fiber.stack_top", offsetof(FiberState, stack));
  add("fiber.nested_stack", offsetof(Waiter, nested_stack));
  add("fiber.host", fiber.home);
  add("worker.thread",
      reinterpret_cast<const char*>(&any_worker.thread()) -
          reinterpret_cast<const char*>(static_cast<const WorkerSlot*>(&any_worker)));
  add("wait_word.open", WaitWord::kOpen);
  add("wait_word.nudged", WaitWord::kNudged);
  static_assert(offsetof(ParkOptions, awaited) == 0);
  add("awaited.size", sizeof(Awaited));
  add("awaited.what", offsetof(Awaited, what));
  add("awaited.object", offsetof(Awaited, object));
  add("awaited.number", offsetof(Awaited, number));
  add("awaited.kind", offsetof(Awaited, kind));
  add("sanitized", has_sanitizer() ? 1 : 0);
  if (const SavedFrame* frame = SavedFrame::get()) {
    add("rsp", frame->size);
    for (std::size_t index = 0; index < frame->offsets.size(); ++index) {
      add(SavedFrame::kRegisters[index], frame->offsets[index]);
    }
  }
}
#pragma GCC diagnostic pop

}  // namespace fiberio::detail
