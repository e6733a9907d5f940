#pragma once

#include <cstddef>

#include "task/registry.h"

namespace fiberio::detail {

// Lists a runtime's fibers under the symbol fiberio_debugger_map, beside the offsets needed to read
// them. With that, debug/fiberio-gdb.py works on any program's core file: it needs no debug
// information, and calls nothing.
class DebuggerMap {
 public:
  DebuggerMap(Registry& registry, const Worker& any_worker);
  DebuggerMap(const DebuggerMap&) = delete;
  DebuggerMap& operator=(const DebuggerMap&) = delete;
  ~DebuggerMap();

 private:
  static void publish_offsets(const Worker& any_worker);

  DebuggerMap* next_ = nullptr;
  const void* shards_;
  std::size_t shard_count_;
};

}  // namespace fiberio::detail
