// A descriptor is closed under its readers, and its number and FdContext are reused at once:
// FdContext (fd_context.h), FdWait (fd_wait.h) and FdOperation::retry (fd_operation.h). What the code
// does under the context's lock is one atomic step here.
//
// Checked: no syscall or event reaches a file other than its own, the end of one file does not
// close the next, and every reader returns.

#define READERS 3

// The kernel. Files are numbered 1 and 2, like the generations that stand for them.
byte file = 1;  // The one that has the descriptor's number, or 0.
bool has_byte[3];

// The context.
byte generation = 1;
bool closed;
byte uses, edges;
bool waiting[READERS];

#ifdef WITHOUT_THE_GENERATION_CHECK
#define is_open(mine) (!closed)
#else
#define is_open(mine) (!closed && generation == mine)
#endif

inline begin_use(mine) { atomic { using = is_open(mine); uses = uses + using } }

#ifdef WITHOUT_THE_LOOK_FOR_A_SUCCESSOR
#define is_current(mine) true
#else
#define is_current(mine) (generation == mine)
#endif

// The last use lasts until the kernel has closed the number, which may be adopted again by then.
inline end_use(mine) {
  atomic { last = is_current(mine) && closed && uses == 1; uses = uses - (is_current(mine) && !last) }
  if
  :: last ->
    file = 0;
    atomic {
      if
      :: is_current(mine) -> generation = mine; closed = true; uses = 0
      :: else
      fi
    }
  :: else
  fi
}

inline wake_waiters() { waiting[0] = false; waiting[1] = false; waiting[2] = false }

proctype reader(byte me; byte mine) {
  byte seen;
  bool using, last, got;
  do
  :: seen = edges;
    begin_use(mine);
    if
    :: !using -> assert(mine == 1); break  // EBADF. Nobody closes the second file.
    :: else
    fi;
    atomic { assert(file == mine); got = has_byte[file]; has_byte[file] = false }
    end_use(mine);
    if
    :: got -> break
    :: else
    fi;
    atomic {
      waiting[me] = true;
#ifndef WITHOUT_THE_LOOK_FOR_A_CLOSE
      waiting[me] = waiting[me] && is_open(mine);
#endif
#ifndef WITHOUT_THE_EDGE_COUNT
      waiting[me] = waiting[me] && edges == seen;
#endif
    }
    !waiting[me]
  od
}

// A byte arrives, and some time later a reactor reports it, perhaps long after the close.
proctype peer(byte mine) {
  has_byte[mine] = true;
  atomic {
    if
    :: is_open(mine) -> assert(generation == mine); edges++; wake_waiters()
    :: else
    fi
  }
}

proctype closer() {
  bool using, last;
  begin_use(1);
  if
  :: using ->
    atomic {
      if
      :: is_open(1) -> closed = true; wake_waiters()
      :: else
      fi
    }
    end_use(1)
  :: else
  fi
}

init {
  atomic { run reader(0, 1); run reader(1, 1); run peer(1); run closer(); run closer() }
  if
  :: skip  // Nothing reuses the number, so no later event can make up for a lost wakeup.
  :: skip ->
    atomic { file == 0 -> file = 2 }
    atomic { generation = 2; closed = false; uses = 0 }
    atomic { run reader(2, 2); run peer(2) }
  fi
}
