// The calls that start a child without the fork handlers.

#include "hooks/caller.h"
#include "hooks/fd/lifetime.h"
#include "hooks/real.h"

namespace fiberio::detail::hooks {

FIBERIO_HOOK(int, posix_spawn, pid_t* child, const char* path,
             const posix_spawn_file_actions_t* actions, const posix_spawnattr_t* attributes,
             char* const* arguments, char* const* environment) {
  note_child();
  return real::posix_spawn(child, path, actions, attributes, arguments, environment);
}

FIBERIO_HOOK(int, posix_spawnp, pid_t* child, const char* name,
             const posix_spawn_file_actions_t* actions, const posix_spawnattr_t* attributes,
             char* const* arguments, char* const* environment) {
  note_child();
  return real::posix_spawnp(child, name, actions, attributes, arguments, environment);
}

FIBERIO_HOOK(FILE*, popen, const char* command, const char* mode) {
  note_child();
  return real::popen(command, mode);
}

FIBERIO_HOOK(int, system, const char* command) {
  note_child();
  return real::system(command);
}

FIBERIO_HOOK(int, pclose, FILE* stream) {
  // It goes on to wait for the child, by when the number may be another's.
  announce_close(stream);
  return real::pclose(stream);
}

}  // namespace fiberio::detail::hooks
