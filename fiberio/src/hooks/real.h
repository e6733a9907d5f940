#pragma once

// How a hook takes the place of a function, and how it reaches the one that it hides. For example,
//
//   FIBERIO_HOOK(int, listen, int fd, int backlog) { return real::listen(fd, backlog); }
//
// defines hook_listen, which the linker knows as `listen`, and real::listen, which calls libc's.

#include <dlfcn.h>
#include <fcntl.h>
#include <netdb.h>
#include <poll.h>
#include <pthread.h>
#include <spawn.h>
#include <sys/epoll.h>
#include <sys/select.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <threads.h>
#include <unistd.h>

#include <atomic>
#include <csetjmp>
#include <csignal>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <ctime>

// Reports an overflow that _FORTIFY_SOURCE has caught.
extern "C" [[noreturn]] void __chk_fail();  // NOLINT(readability-identifier-naming)

// Begins the definition of hook_NAME, whose symbol is NAME. The assembler name keeps it apart from
// libc's declaration, whose fortified wrappers and attributes would get in the way.
#define FIBERIO_EXPORT(Result, name, ...)                                                   \
  [[gnu::visibility("default"), gnu::used]] Result hook_##name(__VA_ARGS__) __asm__(#name); \
  Result hook_##name(__VA_ARGS__)

// Defines real::NAME, given its type. It is looked up before the program's own constructors run,
// since dlsym is not safe in a signal handler or a forked child.
// NOLINTBEGIN(bugprone-macro-parentheses,readability-identifier-naming)
// clang-format off
#define FIBERIO_REAL(name, ...)                                                   \
  namespace [[gnu::visibility("hidden")]] real {                                  \
  [[gnu::weak, gnu::visibility("default")]] void interceptor_of_##name() __asm__( \
      "__interceptor_" #name);                                                    \
  constinit Real<__VA_ARGS__> name(#name, interceptor_of_##name);                 \
  [[gnu::constructor(101)]] void preload_##name() { name.preload(); }             \
  }
// clang-format on

// Begins the definition of a hook that passes calls on to real::NAME.
#define FIBERIO_HOOK(Result, name, ...)   \
  FIBERIO_REAL(name, Result(__VA_ARGS__)) \
  FIBERIO_EXPORT(Result, name, __VA_ARGS__)

// The same for a hook that has work to do only on a worker. On any other thread it is a jump, since
// a frame of its own would cost a mispredicted return after the syscall. `arguments` are the names
// of the parameters, in parentheses.
#define FIBERIO_WORKER_HOOK(Result, name, arguments, ...)                       \
  FIBERIO_REAL(name, Result(__VA_ARGS__))                                       \
  namespace on_worker {                                                         \
  [[gnu::noinline, gnu::visibility("hidden")]] Result hook_##name(__VA_ARGS__); \
  }                                                                             \
  FIBERIO_EXPORT(Result, name, __VA_ARGS__) {                                   \
    if (WorkerSlot::current_on_entry() == nullptr) return real::name arguments; \
    return on_worker::hook_##name arguments;                                    \
  }                                                                             \
  Result on_worker::hook_##name(__VA_ARGS__)
// NOLINTEND(bugprone-macro-parentheses,readability-identifier-naming)

namespace fiberio::detail::hooks {

// The definition that follows ours, or null. A sanitizer that is linked into the same file comes
// before libc, and only its `interceptor` leads there.
void* find_next(const char* name, void* interceptor);
[[noreturn]] void missing_from_libc(const char* name);

// The function that a hook hides. It is looked up at first use if it has not been preloaded, since
// other libraries' constructors run before ours. Every thread finds the same address, so the cache
// is relaxed. `stand_in` is called if no library defines the function.
template <class Function>
class Real;

template <class Result, class... Args>
class Real<Result(Args...)> {
 public:
  using Function = Result(Args...);

  constexpr Real(const char* name, void (*interceptor)(), Function* stand_in = nullptr)
      : name_(name), interceptor_(interceptor), stand_in_(stand_in) {}

  Result operator()(Args... args) { return get()(args...); }

  Function* get() {
    Function* function = function_.load(std::memory_order_relaxed);
    return function != nullptr ? function : find_or_stop();
  }

  // An older glibc lacks some functions, which is an error only if the program calls one.
  void preload() {
    find();
    dlerror();
  }

  // Tests use this to put a resolver of their own beneath the hooks.
  Function* exchange(Function* function) { return function_.exchange(function); }

 private:
  Function* find() {
    auto* found =
        reinterpret_cast<Function*>(find_next(name_, reinterpret_cast<void*>(interceptor_)));
    if (found == nullptr) found = stand_in_;
    function_.store(found, std::memory_order_relaxed);
    return found;
  }

  [[gnu::cold, gnu::noinline]] Function* find_or_stop() {
    Function* found = find();
    if (found == nullptr) missing_from_libc(name_);
    return found;
  }

  std::atomic<Function*> function_ = nullptr;
  const char* name_;
  void (*interceptor_)();
  Function* stand_in_;
};

// The real functions that are needed ahead of their hooks, or in other files.
// clang-format off
namespace [[gnu::visibility("hidden")]] real {
extern Real<int(int, sockaddr*, socklen_t*)> accept;
extern Real<int(int, sockaddr*, socklen_t*, int)> accept4;
extern Real<int(int)> close;
extern Real<int(int, const sockaddr*, socklen_t)> connect;
extern Real<int(int, int, int, epoll_event*)> epoll_ctl;
extern Real<int(int, epoll_event*, int, int)> epoll_wait;
extern Real<int(FILE*)> fclose;
extern Real<int(const char*, const char*, const addrinfo*, addrinfo**)> getaddrinfo;
extern Real<int(const void*, socklen_t, int, hostent*, char*, size_t, hostent**, int*)>
    gethostbyaddr_r;
extern Real<int(const char*, hostent*, char*, size_t, hostent**, int*)> gethostbyname_r;
extern Real<int(const char*, int, hostent*, char*, size_t, hostent**, int*)> gethostbyname2_r;
extern Real<int(const sockaddr*, socklen_t, char*, socklen_t, char*, socklen_t, int)> getnameinfo;
extern Real<int(int, unsigned long, void*)> ioctl;
extern Real<int(pollfd*, nfds_t, int)> poll;
extern Real<int(pollfd*, nfds_t, const timespec*, const sigset_t*)> ppoll;
extern Real<int(int, fd_set*, fd_set*, fd_set*, const timespec*, const sigset_t*)> pselect;
extern Real<ssize_t(int, void*, size_t)> read;
extern Real<ssize_t(int, const iovec*, int)> readv;
extern Real<ssize_t(int, void*, size_t, int)> recv;
extern Real<ssize_t(int, void*, size_t, int, sockaddr*, socklen_t*)> recvfrom;
extern Real<int(int, mmsghdr*, unsigned, int, timespec*)> recvmmsg;
extern Real<ssize_t(int, msghdr*, int)> recvmsg;
extern Real<ssize_t(int, const void*, size_t, int)> send;
extern Real<ssize_t(int, int, off_t*, size_t)> sendfile;
extern Real<int(int, mmsghdr*, unsigned, int)> sendmmsg;
extern Real<ssize_t(int, const msghdr*, int)> sendmsg;
extern Real<ssize_t(int, const void*, size_t, int, const sockaddr*, socklen_t)> sendto;
extern Real<ssize_t(int, off64_t*, int, off64_t*, size_t, unsigned)> splice;
extern Real<ssize_t(int, int, size_t, unsigned)> tee;
extern Real<ssize_t(int, const void*, size_t)> write;
extern Real<ssize_t(int, const iovec*, int)> writev;
}  // namespace real
// clang-format on

}  // namespace fiberio::detail::hooks
