// Puts the hooks into effect, and checks that the link has not undone that.

#include <dlfcn.h>
#include <sys/syscall.h>

#include <cstring>
#include <stdexcept>
#include <string_view>

#include <absl/base/internal/sysinfo.h>
#include <absl/strings/str_cat.h>

#include <fiberio/reactor/detail/libc.h>

#include "hooks/caller.h"
#include "hooks/real.h"
#include "hooks/threads/cancellation.h"
#include "task/hooks_link.h"

// The CMake target names this with -u. The library is one object, so that brings in all of it.
extern "C" [[gnu::visibility("default")]] void fiberio_hooks_anchor() {}

namespace fiberio::detail::hooks {
namespace {

Dl_info file_of(const void* address) {
  Dl_info file = {};
  dladdr(address, &file);
  return file;
}

bool is_in_this_file(const void* address) {
  return file_of(address).dli_fbase == file_of(reinterpret_cast<void*>(&file_of)).dli_fbase;
}

void require_hook(const char* name) {
  const void* winner = dlsym(RTLD_DEFAULT, name);
  if (winner == nullptr || is_in_this_file(winner)) return;
  throw std::runtime_error(absl::StrCat(
      "fiberio::hooks is linked but not in effect: libraries find ", name, " in ",
      file_of(winner).dli_fname,
      ". Link it into the executable, with no --exclude-libs or version script that hides its "
      "symbols"));
}

void check_and_prepare() {
  [[maybe_unused]] static const bool checked = [] {
    if (const void* twin = dlsym(RTLD_NEXT, "fiberio_hooks_anchor")) {
      throw std::runtime_error(absl::StrCat("fiberio::hooks is linked twice, the second time into ",
                                            file_of(twin).dli_fname,
                                            ". Link it into the executable alone"));
    }
    // Whatever hides one hook hides all of its kind, and dlsym is slow, so a sample will do.
    for (const char* name : {"read", "poll", "nanosleep", "getaddrinfo", "pthread_mutex_lock"}) {
      require_hook(name);
    }
    // abseil measures this once, by sleeping, in the middle of queueing a waiter on an absl::Mutex.
    // If that sleep were parked, the worker's next fiber to wait would abort the process.
    absl::base_internal::NominalCPUFrequency();
    return true;
  }();
}

class HooksObserver final : public HooksLink {
  void on_request() override { check_and_prepare(); }
  void on_attach() override { note_runtime_in_this_process(); }
  void on_drive() override {
    watch_thread_for_exit();
    if (ThreadWaiter::current().parker.lent_to() == nullptr) note_worker_thread();
  }
  void on_run(absl::FunctionRef<FiberState&()> create, absl::FunctionRef<void()> join) override {
    CancellableRun::perform(create, join);
  }
};
constinit HooksObserver observer;

// Before the program's own constructors, which may start a runtime.
[[gnu::constructor(101)]] void install() {
  libc = {.accept4 = real::accept4.get(),
          .close = real::close.get(),
          .connect = real::connect.get(),
          .epoll_ctl = real::epoll_ctl.get(),
          .epoll_wait = real::epoll_wait.get(),
          .poll = real::poll.get(),
          .ppoll = real::ppoll.get(),
          .read = real::read.get(),
          .readv = real::readv.get(),
          .recv = real::recv.get(),
          .recvfrom = real::recvfrom.get(),
          .recvmmsg = real::recvmmsg.get(),
          .recvmsg = real::recvmsg.get(),
          .send = real::send.get(),
          .sendfile = real::sendfile.get(),
          .sendmmsg = real::sendmmsg.get(),
          .sendmsg = real::sendmsg.get(),
          .sendto = real::sendto.get(),
          .splice = real::splice.get(),
          .write = real::write.get(),
          .writev = real::writev.get()};

  watch_for_forks();
  hooks_observer = &observer;
}

}  // namespace

void* find_next(const char* name, void* interceptor) {
  if (interceptor != nullptr && is_in_this_file(interceptor)) return interceptor;
  void* next = dlsym(RTLD_NEXT, name);
#if !__GLIBC_PREREQ(2, 36)
  // There it finds a symbol's oldest version. The oldest condition variables are another type, and
  // the oldest posix_spawn falls back on the shell.
  for (const char* version : {"GLIBC_2.3.2", "GLIBC_2.15"}) {
    void* newer = dlvsym(RTLD_NEXT, name, version);
    if (newer != nullptr && next == dlvsym(RTLD_NEXT, name, "GLIBC_2.2.5")) return newer;
  }
#endif
  return next;
}

void missing_from_libc(const char* name) {
  // Not through stdio or any other hook, which would come back here.
  constexpr std::string_view kText = "fiberio: the hooks need a dynamically linked glibc that has ";
  syscall(SYS_write, STDERR_FILENO, kText.data(), kText.size());
  syscall(SYS_write, STDERR_FILENO, name, std::strlen(name));
  syscall(SYS_write, STDERR_FILENO, "\n", 1);
  std::abort();
}

}  // namespace fiberio::detail::hooks
