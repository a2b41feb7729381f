"""Moving an eager optimizer's update to native code, once that is sure to pay."""

import contextlib
from collections.abc import Callable
from typing import Any

from ..errors import CompileError

# Work is counted in entries. This much takes NumPy about as long as compiling does.
_PATIENCE = 10_000_000
_PER_ARRAY = 3000  # what NumPy's calls cost for an array, however small
_MAX_TRACES = 4  # an update whose settings keep changing stays in NumPy


class WhenHot:
    """For a routine that only adds, multiplies, divides and takes roots, one entry at a time.

    Native code then rounds just as NumPy does, so the switch changes nothing but the speed.
    """

    __unguarded__ = ()  # for the same reason, a compiled step need not watch what it holds

    def __init__(self) -> None:
        self.compiled: Any = None
        self._spent = 0

    def run(
        self, routine: Callable[[], None], leaves: Any, can_compile: Callable[[], bool]
    ) -> None:
        if self.compiled is not None and self.compiled.traces <= _MAX_TRACES:
            with contextlib.suppress(CompileError):  # as at a debugger's prompt
                return self.compiled()
        routine()
        self._spent += sum(_PER_ARRAY + getattr(leaf, "size", 1) for leaf in leaves)
        if self.compiled is None and self._spent >= _PATIENCE:
            self._spent = 0  # so that after a no, the question does not come up at every step
            if can_compile():
                from ..compiler.compiled import compile_for_one_core

                self.compiled = compile_for_one_core(routine)

    def __reduce__(self) -> Any:
        return WhenHot, ()
