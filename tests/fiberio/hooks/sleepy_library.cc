// Makes a hooked call as it is loaded, and another as it is unloaded.

#include <unistd.h>

namespace {

[[gnu::constructor]] void load() { usleep(1); }
[[gnu::destructor]] void unload() { usleep(1); }

}  // namespace
