"""Assembles the kernels into one LLVM module, whose `run` takes steps until one stops.

`run(arrays, start, stop)` gets a tuple of ndarrays, and finds their data by CPython's and NumPy's
stable layouts, which is much quicker than fetching each address in Python. After the run's own
arrays come the constants, the scratch space, and the addresses in `Links`. It returns the first
step that it did not finish.
"""

from collections.abc import Callable
from enum import IntEnum
from typing import Any

from .blocks import emit_product, emit_transpose
from .float_mode import FloatMode
from .ir import Function, Index
from .kernels import Callout, Kernel, Loop, Product, Transpose
from .loops import LoopCode
from .target import Target
from .views import Buffer, View

_EMITTERS: dict[type, Callable[..., Any]] = {
    Loop: LoopCode,
    Product: emit_product,
    Transpose: emit_transpose,
}
_FIRST_ITEM, _DATA = tuple.__basicsize__, object.__basicsize__
_PART_WORK = 150_000  # less than this is not worth another core's while
_MAX_PARTS = 8
_TINY_WORK = 2_000  # up to this much work, buffers live in registers rather than in memory
_HASTY = "noinline optnone"  # for code that only makes calls


class Links(IntEnum):
    CALLOUT, SPREAD, POOL = range(3)


class Module:
    def __init__(
        self, kernels: list[Kernel], once: int, strides: dict[int, int], count: int, target: Target
    ) -> None:
        """The first `once` kernels run before the steps.

        `count` is the number of the run's own arrays, and `strides` the bytes per step of each.
        """
        has_callouts = any(isinstance(kernel, Callout) for kernel in kernels)
        self.is_tiny = (
            not has_callouts and len(kernels) <= 64 and sum(k.work for k in kernels) <= _TINY_WORK
        )
        self.is_parallel = False
        # Where BLAS is at work nearby, its threads and ours would fight for the cores.
        uses_blas = target.exact or any(isinstance(k, Callout) and k.is_product for k in kernels)
        self._most_parts = 1 if uses_blas else _MAX_PARTS
        self._target, self._count, self._strides = target, count, strides
        self._functions: dict[str, str] = {}
        self._texts: list[str] = []
        self._declarations: set[str] = set()
        self._run(kernels, once)
        bits = 8 * target.vector_bytes
        widths = f'"prefer-vector-width"="{bits}" "min-legal-vector-width"="{bits}"'
        attributes = f"attributes #0 = {{ nounwind {widths} }}"
        self.source = "\n".join([*self._texts, *sorted(self._declarations), attributes])

    def _define(self, head: str, code: Function, stop: str) -> str:
        self._declarations |= code.declarations
        return "\n".join([f"{head} #0 {{", *code.lines, "stop:", stop, "}"])

    def _run(self, kernels: list[Kernel], once: int) -> None:
        code = Function(self._target)
        self._bases = [self._data(code, position) for position in range(self._count + 3)]
        self._links = [
            code.assign(f"load ptr, ptr {code.moved(self._bases[-1], link, 8)}") for link in Links
        ]
        widest = max((len(kernel.reads + kernel.writes) for kernel in kernels), default=1)
        self._frame = code.assign(f"alloca ptr, i64 {widest}")
        views = [view for kernel in kernels for view in kernel.writes] if self.is_tiny else []
        scratch = dict.fromkeys(view.buffer for view in views if view.buffer.array is None)
        self._locals = {b: code.assign(f"alloca [{b.nbytes} x i8], align 16") for b in scratch}
        self._mode = FloatMode(code)
        self._mode.flush()
        for kernel in kernels[:once]:
            self._call(code, kernel, self._bases)
        steps = []

        def step(i: Index, carried: Any) -> None:
            steps.append(i)
            bases = [
                code.moved(base, i, self._strides.get(k, 0)) for k, base in enumerate(self._bases)
            ]
            for position, kernel in enumerate(kernels[once:], once):
                if isinstance(kernel, Callout):
                    self._callout(code, position, i)
                else:
                    self._call(code, kernel, bases)

        code.loop("%first", "%last", step)
        self._mode.restore()
        code.lines.append("ret i64 %last")
        code.begin("stopped")
        self._mode.restore()
        code.lines.append(f"ret i64 {steps[0]}")
        if not any("label %stop," in line for line in code.lines):
            code.lines[-1] = "unreachable"
        head = "define i64 @run(ptr %arrays, i64 %first, i64 %last)"
        head += "" if self.is_tiny else f" {_HASTY}"
        self._texts.append(self._define(head, code, "br label %stopped"))

    def _data(self, code: Function, position: int) -> str:
        array = code.assign(f"load ptr, ptr {code.moved('%arrays', _FIRST_ITEM + 8 * position)}")
        return code.assign(f"load ptr, ptr {code.moved(array, _DATA)}")

    def _callout(self, code: Function, position: int, step: Index) -> None:
        self._mode.restore()
        failed = code.assign(
            f"call i32 {self._links[Links.CALLOUT]}(ptr %arrays, i64 {position}, i64 {step})"
        )
        self._mode.flush()
        code.stop_if(code.assign(f"icmp ne i32 {failed}, 0"))

    def _call(self, code: Function, kernel: Kernel, bases: list[str]) -> None:
        places = {view: self._place(view) for view in kernel.reads + kernel.writes}
        distinct = list(dict.fromkeys(places.values()))
        name, turns = self._kernel(kernel, {v: f"%p{distinct.index(p)}" for v, p in places.items()})
        pointers = [code.moved(self._locals.get(home) or bases[home], at) for home, at in distinct]
        parts = min(kernel.work // _PART_WORK, self._most_parts, turns)
        if parts < 2 or getattr(kernel, "adds", False):  # two turns may add to one place
            stopped = _call_kernel(code, name, pointers, 0, turns, turns)
        else:
            parts = 1 << (parts.bit_length() - 1)
            for position, pointer in enumerate(pointers):
                code.lines.append(
                    f"store ptr {pointer}, ptr {code.moved(self._frame, position, 8)}"
                )
            task = self._task(name, len(pointers), turns, parts)
            args = f"ptr {self._links[Links.POOL]}, ptr @{task}, ptr {self._frame}, i64 {parts}"
            stopped = code.assign(f"call i1 {self._links[Links.SPREAD]}({args})")
        if kernel.may_stop:
            code.stop_if(stopped)

    def _place(self, view: View) -> tuple[Any, int]:
        buffer: Buffer = view.buffer
        offset = view.offset * view.dtype.itemsize
        if buffer in self._locals:
            return buffer, offset
        return self._count + 1 if buffer.array is None else buffer.array, buffer.offset + offset

    def _function(self, params: str, style: str, code: Function) -> str:
        """The name of a function with this code, which returns whether it stopped."""
        key = "\n".join([params, style, *code.lines])
        if key not in self._functions:
            name = self._functions[key] = f"f{len(self._functions)}"
            head = f"define internal i1 @{name}({params}) {style}"
            self._texts.append(self._define(head, code, "ret i1 true"))
        return self._functions[key]

    def _kernel(self, kernel: Kernel, pointers: dict[View, str]) -> tuple[str, int]:
        """A function that does this work, and the number of turns that it must take."""
        code = Function(self._target)
        _EMITTERS[type(kernel)](code, kernel, pointers)
        code.lines.append("ret i1 false")
        params = [f"ptr {p}" for p in dict.fromkeys(pointers.values())]
        style = "alwaysinline" if self.is_tiny else "noinline"
        name = self._function(", ".join([*params, "i64 %from, i64 %to, i64 %turns"]), style, code)
        return name, code.turns

    def _task(self, name: str, arity: int, turns: int, parts: int) -> str:
        """The kernel as any thread can call it: with its pointers in one array, for one part."""
        self.is_parallel = True
        code = Function(self._target)
        mode = FloatMode(code)
        mode.flush()
        pointers = [
            code.assign(f"load ptr, ptr {code.moved('%frame', i, 8)}") for i in range(arity)
        ]
        edges = "%part", code.assign("add i64 %part, 1")
        start, stop = (
            code.assign(f"udiv i64 {code.scaled(edge, turns)}, {parts}") for edge in edges
        )
        stopped = _call_kernel(code, name, pointers, start, stop, turns)
        mode.restore()
        code.lines.append(f"ret i1 {stopped}")
        return self._function("ptr %frame, i64 %part", _HASTY, code)


def _call_kernel(code: Function, name: str, pointers: list[str], *turns: Index) -> str:
    args = [*(f"ptr {pointer}" for pointer in pointers), *(f"i64 {turn}" for turn in turns)]
    return code.assign(f"call i1 @{name}({', '.join(args)})")
