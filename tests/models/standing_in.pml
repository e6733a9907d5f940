// How the Monitor comes to stand in for a worker and leaves again (monitor.h), and how its ticks
// start and stop (ticker.h). One worker races the monitor and a thread that wakes two fibers.
//
// Checked, once nothing can move: the worker is not asleep beside a fiber, and it is marked as stuck
// exactly if a fiber keeps it for good.
//
// Steps are sequentially consistent, which is what the code's fences provide. Any busy worker counts
// as stuck. An alarm is taken and made up for as a tickle is, so it is left out.

#define FIBERS 2

bool busy, asleep, kept_for_good;
bool tickled;  // An event waits in the worker's epoll set.
byte queued;
bool tick_is_set;
bool is_stuck, is_owed;

active proctype worker() {
  do
  :: asleep = true;
     if
     :: queued > 0
     :: else -> end_asleep: atomic { tickled -> tickled = false }
     fi;
     asleep = false;
     busy = true;
     tick_is_set = true;
     do
     :: atomic { queued > 0 -> queued-- }
     :: atomic { queued > 0 -> kept_for_good = true; goto end_kept }
     :: else -> break
     od;
     busy = false
  od;
end_kept:
  false
}

active proctype waker() {
  byte woken;
  do
  :: woken < FIBERS ->
     atomic { woken++; queued++ }
     if
     :: atomic { asleep -> asleep = false } tickled = true
     :: else
     fi
  :: else -> break
  od
}

active proctype monitor() {
end_waiting:
  do
  :: if
     :: is_stuck && tickled ->
        if
        :: busy -> atomic { is_owed = is_owed || tickled; tickled = false }
        :: else
        fi
     // The ticks for a worker that is kept for good would go on for ever.
     :: atomic { tick_is_set && !(kept_for_good && is_stuck) -> tick_is_set = false }
        is_stuck = is_stuck || busy;
#ifndef WITHOUT_THE_NEXT_TICK
        if
        :: busy -> tick_is_set = true
        :: else
        fi
#endif
     fi;
     if
     :: is_stuck && !busy ->
        is_stuck = false;
#ifndef WITHOUT_THE_OWED_TICKLE
        tickled = tickled || is_owed;
#endif
        is_owed = false
     :: else
     fi
  od
}

active proctype judge() {
  timeout -> assert(is_stuck == kept_for_good && (kept_for_good || queued == 0))
}
