// Two workers share one timerfd: ReactorGroup::set_alarm (reactor_group.h), called as Driver::sleep
// and Driver::deliver do (driver.cc). Each sleeps up to twice, with any deadline or none, and may
// then stay busy for good.
//
// Checked: once nothing can move, no worker is asleep past its deadline.

#define WORKERS 2
#define SLEEPS 2
#define LAST_TIME 2
#define NEVER (LAST_TIME + 1)

// The kernel. An epoll set reports an edge of the timerfd only if that is still readable.
byte time;
byte armed_for = NEVER;
bool readable;
bool has_edge[WORKERS], tickled[WORKERS];

// The SharedTimer.
bool locked;
byte expiry = NEVER;
byte deadline[WORKERS] = NEVER;

byte asleep_until[WORKERS] = NEVER;

active [WORKERS] proctype worker() {
  byte me = _pid, other = 1 - _pid;
  byte sleeps, collected_at, earliest;
  do
  :: break  // A fiber keeps the worker for good.
  :: atomic { sleeps < SLEEPS && !locked -> locked = true; sleeps++ }
    if
    :: deadline[me] = 1
    :: deadline[me] = LAST_TIME
    :: deadline[me] = NEVER
    fi;
    asleep_until[me] = deadline[me];
    if
    :: deadline[other] <= collected_at ->
      deadline[other] = NEVER;
#ifndef WITHOUT_THE_TICKLE
      tickled[other] = true
#endif
    :: else
    fi;
#ifdef WITHOUT_THE_SHARERS_DEADLINE
    earliest = deadline[me];
#else
    earliest = (deadline[other] < deadline[me] -> deadline[other] : deadline[me]);
#endif
#ifndef WITHOUT_THE_LOOK_FOR_A_SPENT_EXPIRY
    expiry = (expiry <= collected_at -> NEVER : expiry);
#endif
    if
    :: (earliest == NEVER -> expiry != NEVER : earliest < expiry) ->
      atomic { armed_for = earliest; readable = false; expiry = earliest }
    :: else
    fi;
    atomic { earliest = 0; locked = false }

    if
    :: skip  // Some descriptor's event ends the sleep.
    :: skip -> end_asleep: tickled[me] || (has_edge[me] && readable)
    fi;
    atomic { tickled[me] = false; has_edge[me] = false; asleep_until[me] = NEVER }
    collected_at = time
  od
}

// The timer fires some time after it is due, and never before. The clock may stop at any time, so
// that a wakeup which is merely late counts as lost.
active proctype kernel() {
  bool stopped;
end:
  do
  :: atomic { !stopped && time < LAST_TIME -> time++ }
  :: atomic { !stopped -> stopped = true }
  :: atomic {
      armed_for <= time -> armed_for = NEVER; readable = true; has_edge[0] = true; has_edge[1] = true
    }
  od
}

active proctype judge() {
  timeout -> assert(asleep_until[0] > time && asleep_until[1] > time)
}
