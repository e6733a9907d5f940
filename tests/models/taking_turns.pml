// Consumers of one descriptor take turns: FdWait (fd_wait.h) and FdOperation (fd_operation.h). What
// the code does under the context's lock is one atomic step here. The descriptor is edge-triggered or
// one-shot, and the first consumer may be interrupted whenever it waits.
//
// Checked: there is a token for each consumer, and each returns.

#define CONSUMERS 3
#define NOBODY 255

// The kernel.
byte tokens;
bool one_shot, armed, pending;

// The context. A line is a chain through `next`, and only its leader can be listed.
byte edges;
byte listed = NOBODY;
byte next[CONSUMERS] = NOBODY;
bool follows[CONSUMERS];
bool is_open[CONSUMERS];  // Its wait, which an event, a leader or an interruption may end.
bool chosen[CONSUMERS];

inline append(head, tail) {
  at = head;
  do
  :: next[at] != NOBODY -> at = next[at]
  :: else -> break
  od;
  next[at] = tail;
  follows[tail] = true;
  at = 0
}

inline join() {
  if
  :: listed == NOBODY -> listed = me
  :: listed != NOBODY && !chosen[me] -> append(listed, me)
  :: else -> append(me, listed); listed = me
  fi;
  chosen[me] = false;
  is_open[me] = true
}

inline leave() {
  if
  :: listed == me -> listed = NOBODY
  :: follows[me] ->
    for (at : 0 .. CONSUMERS - 1) { next[at] = (next[at] == me -> next[me] : next[at]) }
    next[me] = NOBODY;
    follows[me] = false;
    at = 0
  :: else
  fi
}

inline pass_turn() {
  do
  :: next[me] == NOBODY -> break
  :: else ->
    at = next[me];
    if
    :: is_open[at] ->
      is_open[at] = false; chosen[at] = true; follows[at] = false; next[me] = NOBODY
    :: else -> next[me] = next[at]; next[at] = NOBODY
    fi
  od;
  at = 0
}

proctype consumer(byte me) {
  byte seen, at;
  bool got, interrupted;
  do
  :: seen = edges;
    atomic { got = tokens > 0; tokens = tokens - got }
    if
    :: got -> break
    :: else
    fi;
    atomic {
      if
      :: edges == seen ->
        pending = pending || (tokens > 0 && (one_shot || !armed));
        armed = true;
        join()
      :: else
      fi
    }
    if
    :: !is_open[me]
    :: atomic { me == 0 && is_open[me] -> is_open[me] = false; interrupted = true }
    fi;
    if
    :: interrupted -> atomic { leave() }; break
    :: else
    fi
  od;
#ifdef WITHOUT_THE_PASS_AFTER_SUCCESS
  if
  :: got -> goto done
  :: else
  fi;
#endif
#ifdef WITHOUT_THE_PASS_AFTER_INTERRUPTION
  if
  :: interrupted -> goto done
  :: else
  fi;
#endif
  atomic { pass_turn() }
done:
  skip
}

proctype peer() {
  byte sent;
  for (sent : 1 .. CONSUMERS) { atomic { tokens++; pending = armed } }
}

proctype reactor() {
end:
  do
  :: atomic { pending -> pending = false; armed = !one_shot }
    atomic {
      edges++;
      if
      :: listed != NOBODY ->
        chosen[listed] = is_open[listed]; is_open[listed] = false; listed = NOBODY
      :: else
      fi
    }
  od
}

init {
  if
  :: one_shot = true
  :: skip
  fi;
  atomic { run consumer(0); run consumer(1); run consumer(2); run peer(); run reactor() }
}
