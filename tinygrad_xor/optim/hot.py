"""Moving an eager optimizer's update to native code, once that is sure to pay."""

import time
from collections.abc import Callable
from typing import Any

_PATIENCE = 0.05  # seconds spent in NumPy before compiling, which is about what compiling costs
_MAX_TRACES = 4  # an update whose settings keep changing stays in NumPy


class WhenHot:
    """For a routine that only adds, multiplies, divides and takes roots, one entry at a time.

    Native code then rounds just as NumPy does, so the switch changes nothing but the speed.
    """

    __unguarded__ = True  # for the same reason, a compiled step need not watch what it holds

    def __init__(self) -> None:
        self.compiled: Any = None
        self._spent = 0.0

    def run(self, routine: Callable[[], None], can_compile: Callable[[], bool]) -> None:
        if self.compiled is not None and self.compiled.traces <= _MAX_TRACES:
            return self.compiled()
        began = time.perf_counter()
        routine()
        self._spent += time.perf_counter() - began
        if self.compiled is None and self._spent >= _PATIENCE:
            self._spent = 0.0  # so that after a no, the question does not come up at every step
            if can_compile():
                from ..compiler.compiled import compile_exactly

                self.compiled = compile_exactly(routine)

    def __reduce__(self) -> Any:
        return WhenHot, ()
