// How workers sleep and are woken: Dispatcher and WorkerSlot (dispatcher.h), Worker::search and
// Idler::sleep. Two workers race a thread that queues two fibers, each in any queue.
//
// Checked: once nothing can move, no worker is asleep beside a fiber that it could run.
//
// Steps are sequentially consistent, which is what the code's fences provide between a write to the
// queues or states and the reads after it. Borrowed workers, which can be away, are left out.

#define WORKERS 2
#define FIBERS 2
#define ANY WORKERS

mtype = { running, searching, sleeping };

mtype state[WORKERS] = running;
short searchers, idle;
bool tickled[WORKERS];  // An event waits in its epoll set.
bool other_event = true;  // Once, a sleep may end without a tickle.

byte pinned[WORKERS];
byte queued[WORKERS + 1];  // Any worker may take these. The last queue is nobody's own.

#define has_spare_work (queued[0] + queued[1] + queued[ANY] > 0)

// Goes on at `done` if it has woken the slot.
#define wake_if_sleeping(slot, done) \
  if \
  :: atomic { state[slot] == sleeping -> state[slot] = searching } \
     searchers++; \
     atomic { tickled[slot] = true; goto done } \
  :: else \
  fi

#define require(condition, done) if :: condition :: else -> goto done fi

#define wake_any_if(wanted, done) \
  require(searchers <= 0, done); \
  require(idle > 0 && wanted, done); \
  wake_if_sleeping(0, done); \
  wake_if_sleeping(1, done)

#define announce(slot, done) \
  wake_if_sleeping(slot, done); \
  require(state[slot] == running, done); \
  wake_any_if(has_spare_work, done)

// Goes on at `found` with a fiber.
#define next(found) \
  if \
  :: atomic { pinned[me] > 0 -> pinned[me]--; goto found } \
  :: atomic { queued[me] > 0 -> queued[me]--; goto found } \
  :: atomic { queued[ANY] > 0 -> queued[ANY]--; goto found } \
  :: else \
  fi

#define next_or_stolen(found) \
  next(found); \
  if \
  :: atomic { queued[1 - me] > 0 -> queued[1 - me]--; goto found } \
  :: else \
  fi

#define end_sleep \
  if \
  :: state[me] == searching \
  :: atomic { state[me] == sleeping -> state[me] = searching } searchers++ \
  fi

active [WORKERS] proctype worker() {
  byte me = _pid;
switching:
  next(run_fiber);

  state[me] = searching;
  idle++;
  searchers++;
  do
  :: next_or_stolen(found);
     state[me] = sleeping;
     searchers--;
#ifndef WITHOUT_THE_LAST_LOOK
     next_or_stolen(found_at_last);
#endif
     if
     :: atomic { other_event -> other_event = false }
     :: skip -> end_asleep: atomic { tickled[me] -> tickled[me] = false }
     fi;
     end_sleep
  od;
found_at_last:
  end_sleep;
found:
  state[me] = running;
  idle--;
  searchers--;
#ifndef WITHOUT_THE_QUESTION
  wake_any_if(has_spare_work, run_fiber);
#endif

run_fiber:
  if
  :: goto switching
  :: skip  // The fiber keeps its worker for good.
  fi
}

active proctype publisher() {
  byte published;
done:
  if
  :: atomic { published < FIBERS -> published++ }
  :: else -> goto finished
  fi;
  if
  :: queued[ANY]++; wake_any_if(true, done)
  :: queued[0]++; announce(0, done)
  :: queued[1]++; announce(1, done)
  :: pinned[0]++; announce(0, done)
  :: pinned[1]++; announce(1, done)
  fi;
  goto done;
finished:
  skip
}

#define oversleeps(slot) (state[slot] != running && (pinned[slot] > 0 || has_spare_work))

active proctype judge() {
  timeout -> assert(!oversleeps(0) && !oversleeps(1))
}
