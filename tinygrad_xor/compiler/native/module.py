"""Assembles the kernels into one LLVM module, whose `run` takes steps until one stops.

`run(arrays, start, stop)` gets a tuple of ndarrays, and finds their data by CPython's and NumPy's
stable layouts, which is much quicker than fetching each address in Python. After the run's own
arrays come the constants, the scratch space, and the addresses in `Links`. It returns the first
step that it did not finish. The loop of a `scan` is a function of just the same kind.
"""

import itertools
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

from .blocks import emit_product, emit_transpose
from .ir import Function, Index
from .kernels import Callout, Kernel, Loop, Product, Repeat, Transpose
from .loops import LoopCode
from .memory import touched
from .target import Target
from .views import View

_EMITTERS: dict[type, Callable[..., Any]] = {
    Loop: LoopCode,
    Product: emit_product,
    Transpose: emit_transpose,
}
_FIRST_ITEM, _DATA = tuple.__basicsize__, object.__basicsize__
_PART_WORK = 150_000  # less than this is not worth another core's while
_MAX_PARTS = 8
_MOST_CALLS = 100  # in one function
# Up to so many kernels and so much work, buffers live in registers rather than in memory. That is
# slower to compile, which pays sooner in a loop that is known to be long.
_TINY_STEP, _TINY_TURN = (64, 2_000), (400, 6_000)
_LOCAL = 8192  # bytes, at most, in such a buffer
_HASTY = "noinline optnone"  # for code that only makes calls


class Links(IntEnum):
    CALLOUT, SPREAD, POOL, TURNS = range(4)  # from TURNS on, the turn that each loop is at


@dataclass
class _Frame:
    """What the function of one loop has at hand."""

    code: Function
    is_tiny: bool
    turns: list[Index]  # of each loop round it, and last its own
    bases: dict[Any, str] = field(default_factory=dict)  # by an array's position, or a buffer
    links: list[str] = field(default_factory=list)
    pointers: str = ""  # room for those of a kernel that is spread over the cores


class Assembly:
    def __init__(self, run: Repeat, count: int, target: Target) -> None:
        """`count` is the number of the run's own arrays."""
        self.callouts = [kernel for kernel in run.all_kernels() if isinstance(kernel, Callout)]
        self.depth = max((k.depth for k in run.all_kernels() if isinstance(k, Repeat)), default=0)
        self.has_tiny = self.is_parallel = False
        # Where BLAS is at work nearby, its threads and ours would fight for the cores.
        uses_blas = target.beside_blas or any(callout.is_product for callout in self.callouts)
        self._most_parts = 1 if uses_blas else _MAX_PARTS
        self._target, self._count = target, count
        self._touches = Counter(touched(run))
        self._positions = {id(callout): i for i, callout in enumerate(self.callouts)}
        self._functions: dict[str, str] = {}
        self._texts: list[str] = []
        self._declarations: set[str] = set()
        self._names = (f"loop{i}" if i else "run" for i in itertools.count())
        self._loop(run)
        bits = 8 * target.vector_bytes
        widths = f'"prefer-vector-width"="{bits}" "min-legal-vector-width"="{bits}"'
        attributes = f"attributes #0 = {{ nounwind {widths} }}"
        self.source = "\n".join([*self._texts, *sorted(self._declarations), attributes])

    def _define(self, head: str, code: Function, stop: str) -> str:
        self._declarations |= code.declarations
        return "\n".join([f"{head} #0 {{", *code.lines, "stop:", stop, "}"])

    def _loop(self, loop: Repeat) -> str:
        """The name of a function that takes the turns from `first` to `last`, until one stops."""
        own = [kernel for kernel in loop.kernels if not isinstance(kernel, Repeat)]
        name, frame = next(self._names), self._frame(own, loop.depth, _is_tiny(own, loop.depth))
        code = frame.code
        outer = "".join(f", i64 {turn}" for turn in frame.turns)
        has_callouts = any(isinstance(kernel, Callout) for kernel in loop.all_kernels())
        self._calls(frame, loop.kernels[: loop.once])

        def turn(i: Index, carried: Any) -> None:
            frame.turns.append(i)
            if has_callouts:
                place = code.moved(frame.bases[self._count + 2], Links.TURNS + loop.depth, 8)
                code.lines.append(f"store i64 {i}, ptr {place}")
            for is_apart, kernels in itertools.groupby(loop.kernels[loop.once :], _is_apart):
                for kernel in kernels if is_apart else ():
                    code.stop_if(self._hand_over(frame, kernel))
                self._calls(frame, list(kernels))

        code.loop("%first", "%last", turn)
        code.lines.append("ret i64 %last")
        code.begin("stopped")
        code.lines.append(f"ret i64 {frame.turns[-1]}")
        if not any("label %stop," in line for line in code.lines):
            code.lines[-1] = "unreachable"
        head = f"define i64 @{name}(ptr %arrays, i64 %first, i64 %last{outer})"
        self._texts.append(
            self._define(head if frame.is_tiny else f"{head} {_HASTY}", code, "br label %stopped")
        )
        return name

    def _calls(self, frame: _Frame, kernels: list[Kernel]) -> None:
        """LLVM's time grows faster than a function's length, so a long row of calls is cut up."""
        if frame.is_tiny or len(kernels) <= _MOST_CALLS:
            for kernel in kernels:
                self._call(frame, kernel)
            return
        for start in range(0, len(kernels), _MOST_CALLS):
            part = kernels[start : start + _MOST_CALLS]
            inner = self._frame(part, len(frame.turns), is_tiny=False)
            self._calls(inner, part)
            inner.code.lines.append("ret i1 false")
            params, args = (
                ", ".join(["ptr %arrays", *(f"i64 {turn}" for turn in side.turns)])
                for side in (inner, frame)
            )
            stopped = frame.code.assign(
                f"call i1 @{self._function(params, _HASTY, inner.code)}({args})"
            )
            if any(kernel.may_stop for kernel in part):
                frame.code.stop_if(stopped)

    def _frame(self, own: Sequence[Kernel], depth: int, is_tiny: bool) -> _Frame:
        self.has_tiny |= is_tiny
        code = Function(self._target)
        frame = _Frame(code, is_tiny, [f"%turn{i}" for i in range(depth)])
        touches = Counter(buffer for kernel in own for buffer in touched(kernel))
        for position in sorted(
            {b.array or 0 for b in touches} | {self._count + 1, self._count + 2}
        ):
            frame.bases[position] = self._data(code, position)
        links = frame.bases[self._count + 2]
        frame.links = [code.assign(f"load ptr, ptr {code.moved(links, i, 8)}") for i in Links]
        widest = max((len(touched(kernel)) for kernel in own), default=1)
        frame.pointers = code.assign(f"alloca ptr, i64 {widest}")
        for buffer, count in touches.items() if is_tiny else ():
            if buffer.array is None and count == self._touches[buffer] and buffer.nbytes <= _LOCAL:
                frame.bases[buffer] = code.assign(f"alloca [{buffer.nbytes} x i8], align 16")
        return frame

    def _data(self, code: Function, position: int) -> str:
        array = code.assign(f"load ptr, ptr {code.moved('%arrays', _FIRST_ITEM + 8 * position)}")
        return code.assign(f"load ptr, ptr {code.moved(array, _DATA)}")

    def _hand_over(self, frame: _Frame, kernel: Any) -> str:
        """Call NumPy or an inner loop. Returns whether it stopped."""
        code = frame.code
        if isinstance(kernel, Callout):
            args = f"ptr %arrays, i64 {self._positions[id(kernel)]}"
            failed = code.assign(f"call i32 {frame.links[Links.CALLOUT]}({args})")
            return code.assign(f"icmp ne i32 {failed}, 0")
        turns = "".join(f", i64 {turn}" for turn in [0, kernel.length, *frame.turns])
        taken = code.assign(f"call i64 @{self._loop(kernel)}(ptr %arrays{turns})")
        return code.assign(f"icmp ne i64 {taken}, {kernel.length}")

    def _call(self, frame: _Frame, kernel: Any) -> None:
        code = frame.code
        places = {view: self._place(frame, view) for view in kernel.reads + kernel.writes}
        distinct = {place: f"%p{i}" for i, place in enumerate(dict.fromkeys(places.values()))}
        name, turns = self._kernel(kernel, {v: distinct[p] for v, p in places.items()}, frame)
        pointers = [_pointer(frame, *place) for place in distinct]
        # Loops that are cut along short axes each cut another, so their data keeps changing cores.
        least = _PART_WORK * (8 if isinstance(kernel, Loop) and turns < 32 else 1)
        parts = min(kernel.work // least, self._most_parts, turns)
        if parts < 2 or getattr(kernel, "adds", False):  # two turns may add to one place
            stopped = _call_kernel(code, name, pointers, 0, turns, turns)
        else:
            parts = 1 << (parts.bit_length() - 1)
            for position, pointer in enumerate(pointers):
                place = code.moved(frame.pointers, position, 8)
                code.lines.append(f"store ptr {pointer}, ptr {place}")
            task = self._task(name, len(pointers), turns, parts)
            args = f"ptr {frame.links[Links.POOL]}, ptr @{task}, ptr {frame.pointers}, i64 {parts}"
            stopped = code.assign(f"call i1 {frame.links[Links.SPREAD]}({args})")
        if kernel.may_stop:
            code.stop_if(stopped)

    def _place(self, frame: _Frame, view: View) -> tuple[Any, int, Any]:
        """A key of `frame.bases`, the offset from there, and the moves."""
        buffer, root = view.buffer, view.buffer.root
        offset = buffer.start + view.offset * view.dtype.itemsize
        if root in frame.bases:
            return root, offset, buffer.moves
        home = self._count + 1 if root.array is None else root.array
        return home, root.offset + offset, buffer.moves

    def _function(self, params: str, style: str, code: Function) -> str:
        """The name of a function with this code, which returns whether it stopped."""
        key = "\n".join([params, style, *code.lines])
        if key not in self._functions:
            name = self._functions[key] = f"f{len(self._functions)}"
            head = f"define internal i1 @{name}({params}) {style}"
            self._texts.append(self._define(head, code, "ret i1 true"))
        return self._functions[key]

    def _kernel(self, kernel: Kernel, pointers: dict[View, str], frame: _Frame) -> tuple[str, int]:
        """A function that does this work, and the number of turns that it must take."""
        code = Function(self._target)
        _EMITTERS[type(kernel)](code, kernel, pointers)
        code.lines.append("ret i1 false")
        params = [f"ptr {p}" for p in dict.fromkeys(pointers.values())]
        style = "alwaysinline" if frame.is_tiny else "noinline"
        name = self._function(", ".join([*params, "i64 %from, i64 %to, i64 %turns"]), style, code)
        return name, code.turns

    def _task(self, name: str, arity: int, turns: int, parts: int) -> str:
        """The kernel as any thread can call it: with its pointers in one array, for one part."""
        self.is_parallel = True
        code = Function(self._target)
        pointers = [
            code.assign(f"load ptr, ptr {code.moved('%frame', i, 8)}") for i in range(arity)
        ]
        edges = "%part", code.assign("add i64 %part, 1")
        start, stop = (
            code.assign(f"udiv i64 {code.scaled(edge, turns)}, {parts}") for edge in edges
        )
        stopped = _call_kernel(code, name, pointers, start, stop, turns)
        code.lines.append(f"ret i1 {stopped}")
        return self._function("ptr %frame, i64 %part", _HASTY, code)


def _is_apart(kernel: Kernel) -> bool:
    return isinstance(kernel, Callout | Repeat)


def _is_tiny(kernels: Sequence[Any], depth: int) -> bool:
    most_kernels, most_work = _TINY_TURN if depth else _TINY_STEP
    is_short = len(kernels) <= most_kernels and not any(map(_is_apart, kernels))
    return is_short and sum(kernel.work for kernel in kernels) <= most_work


def _pointer(frame: _Frame, home: Any, offset: int, moves: Any) -> str:
    pointer = frame.code.moved(frame.bases[home], offset)
    for depth, step in moves:
        pointer = frame.code.moved(pointer, frame.turns[depth], step)
    return pointer


def _call_kernel(code: Function, name: str, pointers: list[str], *turns: Index) -> str:
    args = [*(f"ptr {pointer}" for pointer in pointers), *(f"i64 {turn}" for turn in turns)]
    return code.assign(f"call i1 @{name}({', '.join(args)})")
