#pragma once

// How a hook takes the place of a function, and how it reaches the one that it hides.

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

// Begins the definition of a hook. The assembler name keeps it apart from libc's declaration, whose
// fortified wrappers and attributes would get in the way.
#define FIBERIO_HOOK(Result, name, ...)                                                     \
  [[gnu::visibility("default"), gnu::used]] Result hook_##name(__VA_ARGS__) __asm__(#name); \
  Result hook_##name(__VA_ARGS__)

// Each function that a hook passes calls on to, with its type. Some are newer than the oldest glibc
// that will do, or are not declared by it.
// clang-format off
#define FIBERIO_REAL_FUNCTIONS(X) \
  X(sleep, unsigned(unsigned)) \
  X(usleep, int(useconds_t)) \
  X(nanosleep, int(const timespec*, timespec*)) \
  X(clock_nanosleep, int(clockid_t, int, const timespec*, timespec*)) \
  X(connect, int(int, const sockaddr*, socklen_t)) \
  X(listen, int(int, int)) \
  X(accept, int(int, sockaddr*, socklen_t*)) \
  X(accept4, int(int, sockaddr*, socklen_t*, int)) \
  X(setsockopt, int(int, int, int, const void*, socklen_t)) \
  X(read, ssize_t(int, void*, size_t)) \
  X(readv, ssize_t(int, const iovec*, int)) \
  X(recv, ssize_t(int, void*, size_t, int)) \
  X(recvfrom, ssize_t(int, void*, size_t, int, sockaddr*, socklen_t*)) \
  X(recvmsg, ssize_t(int, msghdr*, int)) \
  X(write, ssize_t(int, const void*, size_t)) \
  X(writev, ssize_t(int, const iovec*, int)) \
  X(send, ssize_t(int, const void*, size_t, int)) \
  X(sendto, ssize_t(int, const void*, size_t, int, const sockaddr*, socklen_t)) \
  X(sendmsg, ssize_t(int, const msghdr*, int)) \
  X(sendfile, ssize_t(int, int, off_t*, size_t)) \
  X(poll, int(pollfd*, nfds_t, int)) \
  X(ppoll, int(pollfd*, nfds_t, const timespec*, const sigset_t*)) \
  X(select, int(int, fd_set*, fd_set*, fd_set*, timeval*)) \
  X(pselect, int(int, fd_set*, fd_set*, fd_set*, const timespec*, const sigset_t*)) \
  X(epoll_wait, int(int, epoll_event*, int, int)) \
  X(epoll_pwait, int(int, epoll_event*, int, int, const sigset_t*)) \
  X(epoll_pwait2, int(int, epoll_event*, int, const timespec*, const sigset_t*)) \
  X(getaddrinfo, int(const char*, const char*, const addrinfo*, addrinfo**)) \
  X(getnameinfo, int(const sockaddr*, socklen_t, char*, socklen_t, char*, socklen_t, int)) \
  X(gethostbyname, hostent*(const char*)) \
  X(gethostbyname2, hostent*(const char*, int)) \
  X(gethostbyaddr, hostent*(const void*, socklen_t, int)) \
  X(gethostbyname_r, int(const char*, hostent*, char*, size_t, hostent**, int*)) \
  X(gethostbyname2_r, int(const char*, int, hostent*, char*, size_t, hostent**, int*)) \
  X(gethostbyaddr_r, int(const void*, socklen_t, int, hostent*, char*, size_t, hostent**, int*)) \
  X(close, int(int)) \
  X(close_range, int(unsigned, unsigned, int)) \
  X(closefrom, void(int)) \
  X(dup2, int(int, int)) \
  X(dup3, int(int, int, int)) \
  X(fclose, int(FILE*)) \
  X(pclose, int(FILE*)) \
  X(pthread_mutex_lock, int(pthread_mutex_t*)) \
  X(pthread_mutex_trylock, int(pthread_mutex_t*)) \
  X(pthread_mutex_timedlock, int(pthread_mutex_t*, const timespec*)) \
  X(pthread_mutex_clocklock, int(pthread_mutex_t*, clockid_t, const timespec*)) \
  X(pthread_mutex_unlock, int(pthread_mutex_t*)) \
  X(pthread_rwlock_rdlock, int(pthread_rwlock_t*)) \
  X(pthread_rwlock_tryrdlock, int(pthread_rwlock_t*)) \
  X(pthread_rwlock_timedrdlock, int(pthread_rwlock_t*, const timespec*)) \
  X(pthread_rwlock_clockrdlock, int(pthread_rwlock_t*, clockid_t, const timespec*)) \
  X(pthread_rwlock_wrlock, int(pthread_rwlock_t*)) \
  X(pthread_rwlock_trywrlock, int(pthread_rwlock_t*)) \
  X(pthread_rwlock_timedwrlock, int(pthread_rwlock_t*, const timespec*)) \
  X(pthread_rwlock_clockwrlock, int(pthread_rwlock_t*, clockid_t, const timespec*)) \
  X(pthread_rwlock_unlock, int(pthread_rwlock_t*)) \
  X(pthread_spin_lock, int(pthread_spinlock_t*)) \
  X(pthread_spin_trylock, int(pthread_spinlock_t*)) \
  X(pthread_spin_unlock, int(pthread_spinlock_t*)) \
  X(pthread_once, int(pthread_once_t*, void (*)())) \
  X(pthread_cond_wait, int(pthread_cond_t*, pthread_mutex_t*)) \
  X(pthread_cond_timedwait, int(pthread_cond_t*, pthread_mutex_t*, const timespec*)) \
  X(pthread_cond_clockwait, int(pthread_cond_t*, pthread_mutex_t*, clockid_t, const timespec*)) \
  X(pthread_cond_signal, int(pthread_cond_t*)) \
  X(pthread_cond_broadcast, int(pthread_cond_t*)) \
  X(mtx_lock, int(mtx_t*)) \
  X(mtx_trylock, int(mtx_t*)) \
  X(mtx_timedlock, int(mtx_t*, const timespec*)) \
  X(mtx_unlock, int(mtx_t*)) \
  X(cnd_wait, int(cnd_t*, mtx_t*)) \
  X(cnd_timedwait, int(cnd_t*, mtx_t*, const timespec*)) \
  X(cnd_signal, int(cnd_t*)) \
  X(cnd_broadcast, int(cnd_t*)) \
  X(call_once, void(::once_flag*, void (*)())) \
  X(flockfile, void(FILE*)) \
  X(ftrylockfile, int(FILE*)) \
  X(funlockfile, void(FILE*)) \
  X(sigaction, int(int, const struct ::sigaction*, struct ::sigaction*)) \
  X(signal, sighandler_t(int, sighandler_t)) \
  X(sysv_signal, sighandler_t(int, sighandler_t)) \
  X(longjmp, void(jmp_buf, int)) \
  X(_longjmp, void(jmp_buf, int)) \
  X(siglongjmp, void(sigjmp_buf, int)) \
  X(__longjmp_chk, void(jmp_buf, int)) \
  X(_Fork, pid_t()) \
  X(vfork, pid_t()) \
  X(posix_spawn, int(pid_t*, const char*, const posix_spawn_file_actions_t*, \
      const posix_spawnattr_t*, char* const*, char* const*)) \
  X(posix_spawnp, int(pid_t*, const char*, const posix_spawn_file_actions_t*, \
      const posix_spawnattr_t*, char* const*, char* const*)) \
  X(popen, FILE*(const char*, const char*)) \
  X(system, int(const char*)) \
  X(quick_exit, void(int))
// clang-format on

namespace fiberio::detail::hooks {

// The definition that follows ours, or null. A sanitizer that is linked into the same file comes
// before libc, and only its `interceptor` leads there.
void* find_next(const char* name, void* interceptor);
[[noreturn]] void missing_from_libc(const char* name);

// Found at first use, since other libraries' constructors run before ours. Every thread finds the
// same address, so the cache is relaxed.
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

  Function* find() {
    auto* found =
        reinterpret_cast<Function*>(find_next(name_, reinterpret_cast<void*>(interceptor_)));
    if (found == nullptr) found = stand_in_;
    function_.store(found, std::memory_order_relaxed);
    return found;
  }

  // Tests use this to put a resolver of their own beneath the hooks.
  Function* exchange(Function* function) { return function_.exchange(function); }

 private:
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

// NOLINTBEGIN(bugprone-macro-parentheses,readability-identifier-naming)
#define FIBERIO_DECLARE_REAL(name, ...)                                           \
  [[gnu::weak, gnu::visibility("default")]] void interceptor_of_##name() __asm__( \
      "__interceptor_" #name);                                                    \
  [[gnu::visibility("hidden")]] inline constinit Real<__VA_ARGS__> name(#name,    \
                                                                        interceptor_of_##name);
namespace real {
FIBERIO_REAL_FUNCTIONS(FIBERIO_DECLARE_REAL)
}  // namespace real
// NOLINTEND(bugprone-macro-parentheses,readability-identifier-naming)

}  // namespace fiberio::detail::hooks
