"""Subnormal results become zero while our code runs: they can slow a step sevenfold."""

from .ir import Function


class FloatMode:
    """Saves the processor's mode at the start of a function, to switch from and back to."""

    def __init__(self, code: Function) -> None:
        self._code, target = code, code.target
        self._modes: list[tuple[str, str]] = []  # the caller's and ours, as calls that set them
        if target.exact:
            return
        if target.is_x86:
            theirs, ours = code.assign("alloca i32"), code.assign("alloca i32")
            code.call("void", "llvm.x86.sse.stmxcsr", [f"ptr {theirs}"])
            flushing = code.assign(f"or i32 {code.assign(f'load i32, ptr {theirs}')}, {1 << 15}")
            code.lines.append(f"store i32 {flushing}, ptr {ours}")
            self._modes = [("llvm.x86.sse.ldmxcsr", f"ptr {mode}") for mode in (theirs, ours)]
        elif target.triple.startswith(("aarch64", "arm64")):
            theirs = code.call("i64", "llvm.aarch64.get.fpcr", [])
            ours = code.assign(f"or i64 {theirs}, {1 << 24}")
            self._modes = [("llvm.aarch64.set.fpcr", f"i64 {mode}") for mode in (theirs, ours)]

    def restore(self) -> None:
        for function, mode in self._modes[:1]:
            self._code.call("void", function, [mode])

    def flush(self) -> None:
        for function, mode in self._modes[1:]:
            self._code.call("void", function, [mode])
