"""Spreading a kernel's parts over the cores.

The caller takes parts from the front and helpers from the back, until they meet. So the caller
never waits for a helper that is late or absent, each core mostly sees the same data again, and the
result does not depend on who did what. Helpers spin while work keeps coming, and then sleep.
"""

import ctypes
import functools
import os
import queue
import threading

import numpy as np

from .target import MachineCode, host

_MAX_THREADS = 8
_YIELD = "SwitchToThread" if os.name == "nt" else "sched_yield"

# The pool is an array of 64-bit words. The first says whether a caller has taken it.
# Those that threads contend for have a cache line each.
_TASK, _FRAME, _CLAIMS, _DONE, _RUNS = 1, 2, 8, 16, 24

_SOURCE = f"""
declare i32 @{_YIELD}()

; Do parts until none is left. A claim is one word: the front in its high half, the back in its low.
define internal i1 @drain(ptr %pool, i1 %from_front) {{
start:
  %claims = getelementptr i64, ptr %pool, i64 {_CLAIMS}
  br label %look
look:
  %worked = phi i1 [false, %start], [%worked, %claim], [true, %work]
  %seen = load atomic i64, ptr %claims acquire, align 8
  %front = lshr i64 %seen, 32
  %back = and i64 %seen, 4294967295
  %any = icmp ult i64 %front, %back
  br i1 %any, label %claim, label %end
claim:
  %change = select i1 %from_front, i64 4294967296, i64 -1
  %wanted = add i64 %seen, %change
  %outcome = cmpxchg ptr %claims, i64 %seen, i64 %wanted acq_rel acquire
  %won = extractvalue {{i64, i1}} %outcome, 1
  br i1 %won, label %work, label %look
work:
  %last = sub i64 %back, 1
  %part = select i1 %from_front, i64 %front, i64 %last
  %task_at = getelementptr i64, ptr %pool, i64 {_TASK}
  %frame_at = getelementptr i64, ptr %pool, i64 {_FRAME}
  %task = load ptr, ptr %task_at
  %frame = load ptr, ptr %frame_at
  %stopped = call i1 %task(ptr %frame, i64 %part)
  %news = select i1 %stopped, i64 4294967297, i64 1
  %done_at = getelementptr i64, ptr %pool, i64 {_DONE}
  atomicrmw add ptr %done_at, i64 %news acq_rel
  br label %look
end:
  ret i1 %worked
}}

; Run all parts of a task, and say whether any stopped. If the pool is taken, use a private one.
define i1 @spread(ptr %shared, ptr %task, ptr %frame, i64 %parts) {{
start:
  %private = alloca [{_RUNS} x i64], align 64
  %outcome = cmpxchg ptr %shared, i64 0, i64 1 acquire monotonic
  %won = extractvalue {{i64, i1}} %outcome, 1
  %pool = select i1 %won, ptr %shared, ptr %private
  %task_at = getelementptr i64, ptr %pool, i64 {_TASK}
  %frame_at = getelementptr i64, ptr %pool, i64 {_FRAME}
  %done_at = getelementptr i64, ptr %pool, i64 {_DONE}
  %claims = getelementptr i64, ptr %pool, i64 {_CLAIMS}
  store ptr %task, ptr %task_at
  store ptr %frame, ptr %frame_at
  store atomic i64 0, ptr %done_at monotonic, align 8
  store atomic i64 %parts, ptr %claims release, align 8
  call i1 @drain(ptr %pool, i1 true)
  br label %wait
wait:
  %spins = phi i64 [0, %start], [%more, %again], [0, %rest]
  %news = load atomic i64, ptr %done_at acquire, align 8
  %done = and i64 %news, 4294967295
  %finished = icmp eq i64 %done, %parts
  br i1 %finished, label %end, label %again
again:
  %more = add i64 %spins, 1
  %tired = icmp ugt i64 %more, 20000
  br i1 %tired, label %rest, label %wait
rest:
  call i32 @{_YIELD}()
  br label %wait
end:
  store atomic i64 0, ptr %pool release, align 8
  %stopped = icmp ne i64 %news, %done
  ret i1 %stopped
}}

; Help until no run is going on, and nothing has come for a little while.
define void @help(ptr %pool) {{
start:
  %runs_at = getelementptr i64, ptr %pool, i64 {_RUNS}
  br label %look
look:
  %idle = phi i64 [0, %start], [%longer, %look], [%since, %rest]
  %worked = call i1 @drain(ptr %pool, i1 false)
  %next = add i64 %idle, 1
  %longer = select i1 %worked, i64 1, i64 %next
  %phase = and i64 %longer, 4095
  %pause = icmp eq i64 %phase, 0
  br i1 %pause, label %rest, label %look
rest:
  call i32 @{_YIELD}()
  %runs = load atomic i64, ptr %runs_at monotonic, align 8
  %busy = icmp ne i64 %runs, 0
  %since = select i1 %busy, i64 0, i64 %longer
  %stay = icmp ult i64 %since, 32768
  br i1 %stay, label %look, label %end
end:
  ret void
}}
"""


def _limits_by_name() -> list[int]:
    """What the environment allows. threadpoolctl cannot see Apple's BLAS, to ask it."""
    values = [os.environ.get(name, "") for name in ("OMP_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")]
    firsts = [value.partition(",")[0].strip() for value in values]  # OpenMP takes a list
    return [int(first) for first in firsts if first.isdecimal() and int(first)]


class Pool:
    def __init__(self) -> None:
        import threadpoolctl  # only large programs come here

        self._code = MachineCode(_SOURCE, host())
        self._help = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(self._code.address("help"))
        self._words = np.zeros(_RUNS + 8, np.int64)
        self._libraries = (
            threadpoolctl.ThreadpoolController().select(user_api="blas").lib_controllers
        )
        self.spread, self.address = self._code.address("spread"), self._words.ctypes.data
        self._reset()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._words[:] = 0
        self._lock = threading.Lock()
        self._calls: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._started = self._awake = 0

    def limit(self) -> int:
        """As many threads as NumPy's BLAS may use, which is what joblib and users restrict."""
        limits = [blas.num_threads for blas in self._libraries] or _limits_by_name()
        return min([_MAX_THREADS, os.process_cpu_count() or 1, *limits])

    def _serve(self) -> None:
        while True:
            self._calls.get()
            self._help(self.address)
            with self._lock:
                if self._words[_RUNS]:  # one began just now, and counts on this helper
                    self._calls.put(None)
                else:
                    self._awake -= 1

    def __enter__(self) -> None:
        wanted = self.limit() - 1
        with self._lock:
            self._words[_RUNS] += 1
            while self._awake < wanted:
                self._awake += 1
                self._calls.put(None)
            while self._started < self._awake:
                self._started += 1
                threading.Thread(target=self._serve, name="tinygrad_xor", daemon=True).start()

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._words[_RUNS] -= 1


pool = functools.cache(Pool)
