#include "hooks/poll/watchable.h"

#include <linux/magic.h>
#include <sys/vfs.h>

#include <array>
#include <cstdio>
#include <memory>

#include <absl/strings/str_cat.h>

#include <fiberio/reactor/detail/fd_arena.h>

#include "hooks/caller.h"
#include "hooks/fd/file_kind.h"
#include "hooks/real.h"
#include "io/fd_state.h"

namespace fiberio::detail::hooks {
namespace {

bool is_in_proc_or_cgroup(int fd) {
  struct statfs system = {};
  fstatfs(fd, &system);
  return system.f_type == PROC_SUPER_MAGIC || system.f_type == CGROUP2_SUPER_MAGIC ||
         system.f_type == CGROUP_SUPER_MAGIC;
}

// A set is not looked into here.
Watching watching_for_file(int fd) {
  const FileKind kind = kind_of_file(fd);
  if (kind == FileKind::storage && is_in_proc_or_cgroup(fd)) return Watching::thread;
  if (kind != FileKind::anonymous) return Watching::reactor;
  if (is_anonymous_file(fd, "[eventpoll]", true)) return Watching::nested_set;
  return is_anonymous_file(fd, "[perf_event]", true) ? Watching::thread : Watching::reactor;
}

bool holds_only_watchable_files(int set) {
  const std::string path = absl::StrCat("/proc/thread-self/fdinfo/", set);
  const std::unique_ptr<FILE, int (*)(FILE*)> listing(std::fopen(path.c_str(), "re"),
                                                      real::fclose.get());
  if (listing == nullptr) return false;
  for (std::array<char, 256> line = {};
       std::fgets(line.data(), line.size(), listing.get()) != nullptr;) {
    int member = -1;
    if (std::sscanf(line.data(), "tfd: %d", &member) == 1 &&
        watching_for_file(member) != Watching::reactor) {
      return false;
    }
  }
  return true;
}

bool is_nested_set(const FdState* state) {
  return state != nullptr && state->guesses.watching == Watching::nested_set && state->is_open();
}

// The event comes between the other two steps. A waiter that has noted its edges after it finds the
// set unwatchable. One that noted them earlier either sees the event before it registers, or has
// registered already, and that is then undone.
void stop_watching(FdState& set) {
  const FdRef ref = FdState::borrow(set.fd());
  set.guesses.watching = Watching::thread;
  set.notify(ref.generation, EPOLLIN | EPOLLOUT);
  WakeList chosen;
  const SpinGuard guard(set.lock());
  if (ref.is_open()) set.register_afresh(chosen);
}

bool stop_watching_if_set(FdState* state) {
  if (!is_nested_set(state)) return false;
  stop_watching(*state);
  return true;
}

[[gnu::noinline]] void check_new_member(FdState& set, int member) {
  const int callers_errno = errno;
  if (may_touch_contexts() && watching_for_file(member) != Watching::reactor) stop_watching(set);
  errno = callers_errno;
}

// Says whether the reactors had any set to let go of.
[[gnu::noinline]] bool stop_watching_all_sets() {
  const int callers_errno = errno;
  bool any = false;
  if (may_touch_contexts()) {
    FdArena::for_each(
        [&](FdContext& context) { any |= stop_watching_if_set(static_cast<FdState*>(&context)); });
  }
  errno = callers_errno;
  return any;
}

}  // namespace

bool is_watchable(FdRef ref) {
  const FdUse use(FdState::of(ref).guesses.watching == Watching::unknown ? ref : FdRef());
  FdState& state = FdState::of(ref);
  if (use) {
    // A set is marked before it is listed, and epoll_ctl adds a member before it looks for the
    // mark. The set's own lock orders the listing and the addition, so one of them sees the other.
    state.guesses.watching = watching_for_file(ref.fd);
    if (is_nested_set(&state) && !holds_only_watchable_files(ref.fd)) stop_watching(state);
  }
  return state.guesses.watching != Watching::thread;
}

void stop_watching_sets(std::span<const FdRef> refs) {
  for (const FdRef& ref : refs) {
    if (ref.is_open()) stop_watching_if_set(&FdState::of(ref));
  }
}

FIBERIO_HOOK(int, epoll_ctl, int set, int operation, int fd, epoll_event* event) {
  if (operation != EPOLL_CTL_ADD) return real::epoll_ctl(set, operation, fd, event);
  int result = real::epoll_ctl(set, operation, fd, event);
  if (result != 0 && (errno == EINVAL || errno == ELOOP) && stop_watching_all_sets()) {
    result = real::epoll_ctl(set, operation, fd, event);
  }
  if (FdState* state = FdState::find(set); result == 0 && is_nested_set(state)) {
    check_new_member(*state, fd);
  }
  return result;
}

}  // namespace fiberio::detail::hooks
