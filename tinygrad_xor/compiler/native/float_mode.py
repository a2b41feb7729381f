"""Having subnormal results become zero while our code runs. `rounding` says when they may."""

from .ir import Function

_FLUSH_TO_ZERO = 1 << 15  # in x86's MXCSR. It leaves subnormal operands as they are.


class FloatMode:
    """Saves the processor's mode at the start of a function, to switch from and back to."""

    def __init__(self, code: Function) -> None:
        self._code = code
        self._flushes = code.target.flushes
        if self._flushes:
            self._theirs, self._ours = code.assign("alloca i32"), code.assign("alloca i32")
            code.call("void", "llvm.x86.sse.stmxcsr", [f"ptr {self._theirs}"])
            mode = code.assign(f"load i32, ptr {self._theirs}")
            flushing = code.assign(f"or i32 {mode}, {_FLUSH_TO_ZERO}")
            code.lines.append(f"store i32 {flushing}, ptr {self._ours}")

    def switch(self, ours: bool) -> None:
        if self._flushes:
            mode = self._ours if ours else self._theirs
            self._code.call("void", "llvm.x86.sse.ldmxcsr", [f"ptr {mode}"])
