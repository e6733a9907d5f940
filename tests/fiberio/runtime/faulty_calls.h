#pragma once

// Takes over the calls by which fiberio asks the system for something, so that one of them can be
// made to fail. It defines their symbols, so only one file of a program may include it.

#include <dlfcn.h>

#include <atomic>
#include <cerrno>
#include <cstdint>
#include <initializer_list>
#include <string_view>
#include <vector>

#include "support/scale.h"

namespace fiberio::test {

// In place of an errno: the call is made, but with half of its third argument.
inline constexpr int kShort = -1;

class FaultyCall {
 public:
  // How the call reports an error.
  enum class Style : std::uint8_t { in_errno, negated, returned };
  // Each of them takes up to six integers or pointers, and returns one.
  using Function = long(long, long, long, long, long, long);

  FaultyCall(const char* symbol, Function* interceptor, Style style,
             std::initializer_list<int> faults)
      : name_(symbol),
        faults_(faults),
        style_(style),
        real_(interceptor != nullptr ? interceptor
                                     : reinterpret_cast<Function*>(dlsym(RTLD_NEXT, symbol))) {}

  static std::vector<FaultyCall*>& all() {
    static auto& calls = *new std::vector<FaultyCall*>;
    return calls;
  }

  [[nodiscard]] std::string_view name() const { return name_; }
  [[nodiscard]] const std::vector<int>& faults() const { return faults_; }

  // Counts from zero again, and gives the fault to the nth call, or to none if that is 0.
  void arm(int nth = 0, int fault = 0) {
    nth_ = 0;
    count_ = passed_ = 0;
    fault_ = fault;
    nth_ = nth;
  }
  void disarm() { nth_ = 0; }
  [[nodiscard]] int count() const { return count_; }
  [[nodiscard]] int passed_on() const { return passed_; }

  long operator()(long a, long b, long c, long d, long e, long f) {
    const int fault = count_.fetch_add(1, kRelaxed) + 1 == nth_.load(kRelaxed) ? fault_.load() : 0;
    if (fault > 0) {
      if (style_ == Style::in_errno) errno = fault;
      return style_ == Style::in_errno ? -1 : (style_ == Style::negated ? -fault : fault);
    }
    passed_.fetch_add(1, kRelaxed);
    return real_(a, b, fault == kShort ? (c + 1) / 2 : c, d, e, f);
  }

 private:
  static constexpr auto kRelaxed = std::memory_order_relaxed;  // So as to hide no race from TSan.

  const char* name_;
  std::vector<int> faults_;
  Style style_;
  Function* real_;
  std::atomic<int> count_ = 0;
  std::atomic<int> passed_ = 0;
  std::atomic<int> nth_ = 0;
  std::atomic<int> fault_ = 0;
};

#ifdef __clang__
#define FIBERIO_ANY_SIGNATURE [[clang::no_sanitize("function")]]
#else
#define FIBERIO_ANY_SIGNATURE
#endif

// Under clang's sanitizers, RTLD_NEXT would pass over their interceptors.
#define FIBERIO_FAULTY(symbol, style, ...)                                                       \
  [[gnu::weak]] FaultyCall::Function intercepted_##symbol __asm__("__interceptor_" #symbol);     \
  inline FaultyCall& faulty_##symbol() {                                                         \
    static auto& call =                                                                          \
        *new FaultyCall(#symbol, intercepted_##symbol, FaultyCall::Style::style, {__VA_ARGS__}); \
    return call;                                                                                 \
  }                                                                                              \
  inline const bool listed_##symbol = (FaultyCall::all().push_back(&faulty_##symbol()), true);   \
  FaultyCall::Function replaced_##symbol __asm__(#symbol);                                       \
  FIBERIO_ANY_SIGNATURE long replaced_##symbol(long a, long b, long c, long d, long e, long f) { \
    return faulty_##symbol()(a, b, c, d, e, f);                                                  \
  }                                                                                              \
  static_assert(true)

// Each has the passing failures that its manual page allows. A short recv is not among them: TCP
// gives one only with the last of its data. Calls on an eventfd or a timerfd cannot fail at all.
FIBERIO_FAULTY(accept4, in_errno, EMFILE, ENOMEM, EINTR);
FIBERIO_FAULTY(bind, in_errno, ENOMEM);
FIBERIO_FAULTY(connect, in_errno, ENOMEM);
FIBERIO_FAULTY(epoll_create1, in_errno, EMFILE);
FIBERIO_FAULTY(epoll_ctl, in_errno, ENOMEM, ENOSPC);
FIBERIO_FAULTY(epoll_wait, in_errno, EINTR);
FIBERIO_FAULTY(eventfd, in_errno, EMFILE);
FIBERIO_FAULTY(fstat, in_errno, ENOMEM);
FIBERIO_FAULTY(fsync, in_errno, ENOSPC, EINTR);
FIBERIO_FAULTY(getsockname, in_errno, ENOBUFS);
FIBERIO_FAULTY(listen, in_errno, EADDRINUSE);
FIBERIO_FAULTY(madvise, in_errno, ENOMEM, EINTR);
FIBERIO_FAULTY(mmap, in_errno, ENOMEM);
FIBERIO_FAULTY(mprotect, in_errno, ENOMEM);
FIBERIO_FAULTY(munmap, in_errno);
FIBERIO_FAULTY(open, in_errno, EMFILE, ENOSPC, EINTR);
FIBERIO_FAULTY(pipe2, in_errno, EMFILE);
FIBERIO_FAULTY(poll, in_errno, ENOMEM, EINTR);
FIBERIO_FAULTY(ppoll, in_errno, ENOMEM, EINTR);
FIBERIO_FAULTY(pread, in_errno, ENOMEM, EINTR, kShort);
FIBERIO_FAULTY(preadv2, in_errno, ENOMEM, EINTR, EOPNOTSUPP);
FIBERIO_FAULTY(pwritev2, in_errno, ENOMEM, EINTR, EOPNOTSUPP);
FIBERIO_FAULTY(pwrite, in_errno, ENOSPC, EINTR, kShort);
FIBERIO_FAULTY(read, in_errno, ENOMEM, EINTR, kShort);
FIBERIO_FAULTY(recv, in_errno, ENOMEM, EINTR);
FIBERIO_FAULTY(recvfrom, in_errno, ENOMEM, EINTR);
FIBERIO_FAULTY(recvmsg, in_errno, ENOMEM, EINTR);
FIBERIO_FAULTY(send, in_errno, ENOMEM, EINTR, kShort);
FIBERIO_FAULTY(sendfile, in_errno, ENOMEM, EINTR);
FIBERIO_FAULTY(sendmsg, in_errno, ENOMEM, EINTR);
FIBERIO_FAULTY(sendto, in_errno, ENOMEM, EINTR);
FIBERIO_FAULTY(setsockopt, in_errno, ENOMEM);
#ifndef FIBERIO_TEST_SANITIZED  // A sanitizer calls it before instrumented code can run.
FIBERIO_FAULTY(sigaltstack, in_errno, ENOMEM);
#endif
FIBERIO_FAULTY(signalfd, in_errno, EMFILE);
FIBERIO_FAULTY(socket, in_errno, EMFILE);
FIBERIO_FAULTY(socketpair, in_errno, EMFILE);
FIBERIO_FAULTY(splice, in_errno, ENOMEM, EINTR);
FIBERIO_FAULTY(statx, in_errno, ENOMEM);
FIBERIO_FAULTY(timerfd_create, in_errno, EMFILE);
FIBERIO_FAULTY(writev, in_errno, ENOMEM, EINTR);
FIBERIO_FAULTY(pthread_create, returned, EAGAIN);
FIBERIO_FAULTY(io_uring_queue_init_params, negated, ENOMEM, EMFILE);
FIBERIO_FAULTY(io_uring_register, negated, ENOMEM, EINTR);
FIBERIO_FAULTY(io_uring_submit_and_get_events, negated, EAGAIN, EINTR);
FIBERIO_FAULTY(io_uring_submit_and_wait, negated, EAGAIN, EINTR);

}  // namespace fiberio::test
