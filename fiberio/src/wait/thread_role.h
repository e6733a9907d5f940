#pragma once

// What a destructor must know about the thread that runs it.

namespace fiberio::detail {

class RuntimeState;

// While the thread runs a call that one of a runtime's fibers has offloaded: that runtime.
extern constinit thread_local const RuntimeState* offloading_for;
// Whether it runs an offloaded call at all, which may be a plain thread's.
extern constinit thread_local bool is_in_offloaded_call;

// glibc aborts if it has no memory to register a thread_local's destructor, so ask this first.
bool has_memory_for_a_thread_local();

// For each thread, before it runs fibers or an offloaded call. Without memory it does nothing.
void watch_for_exit();
// Whether the caller is one of those, inside exit, which is now destroying the statics. It
// will never finish, and anything may be waiting for it, so nothing can be waited for.
bool is_exiting_from_inside();

// Stops the process, except under such an exit or in a forked child, where the waiters were never
// unwound.
[[gnu::cold]] void destroyed_with_waiters(const char* primitive);

// Held by each runtime. One that an exit handler makes is unrelated to the exit, which is therefore
// forgotten for as long as it exists.
class ExitPause {
 public:
  ExitPause();
  ExitPause(const ExitPause&) = delete;
  ExitPause& operator=(const ExitPause&) = delete;
  ~ExitPause();

 private:
  bool was_exiting_;
};

}  // namespace fiberio::detail
