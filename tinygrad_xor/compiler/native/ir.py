"""A small builder of LLVM IR text, in which every number is a vector."""

import itertools
import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .target import Target

BOOL = np.dtype(bool)
Index = int | str  # known now, or the name of an i64


def scalar_type(dtype: np.dtype) -> str:
    if dtype.kind == "f":
        return "float" if dtype.itemsize == 4 else "double"
    return "i1" if dtype.kind == "b" else f"i{8 * dtype.itemsize}"


def _operator(
    for_floats: str, for_integers: str, swap: bool = False
) -> Callable[[Vector, Any], Vector]:
    def method(self: Vector, other: Any) -> Vector:
        a, b = (self.like(other), self) if swap else (self, self.like(other))
        return self.then(f"{for_floats if self.dtype.kind == 'f' else for_integers} {a}, {b.name}")

    return method


def _comparison(relation: str) -> Callable[[Vector, Any], Vector]:
    return lambda self, other: self.compare(relation, other)


@dataclass(eq=False, slots=True)
class Vector:
    code: Function
    name: str
    dtype: np.dtype
    lanes: int

    @property
    def type(self) -> str:
        return f"<{self.lanes} x {scalar_type(self.dtype)}>"

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def like(self, value: Any) -> Vector:
        return (
            value
            if isinstance(value, Vector)
            else self.code.constant(value, self.dtype, self.lanes)
        )

    def then(self, instruction: str, dtype: np.dtype | None = None, lanes: int = 0) -> Vector:
        return Vector(
            self.code, self.code.assign(instruction), dtype or self.dtype, lanes or self.lanes
        )

    __add__ = __radd__ = _operator("fadd", "add")
    __mul__ = __rmul__ = _operator("fmul", "mul")
    __sub__, __rsub__ = _operator("fsub", "sub"), _operator("fsub", "sub", swap=True)
    __truediv__ = _operator("fdiv", "")
    __and__, __or__, __xor__ = _operator("", "and"), _operator("", "or"), _operator("", "xor")
    __lshift__, __rshift__ = _operator("", "shl"), _operator("", "ashr")
    __lt__, __le__, __gt__, __ge__ = map(_comparison, ("lt", "le", "gt", "ge"))

    def __neg__(self) -> Vector:
        return self.then(f"fneg {self}") if self.dtype.kind == "f" else 0 - self

    def __invert__(self) -> Vector:
        return self ^ ~self.dtype.type(0)

    def compare(self, relation: str, other: Any) -> Vector:
        if self.dtype.kind == "f":
            test = "fcmp une" if relation == "ne" else f"fcmp o{relation}"
        else:
            sign = "" if relation in ("eq", "ne") else "s" if self.dtype.kind == "i" else "u"
            test = f"icmp {sign}{relation}"
        return self.then(f"{test} {self}, {self.like(other).name}", BOOL)

    def is_finite(self) -> Vector:
        return self.intrinsic("fabs") < np.inf

    def where(self, condition: Vector, other: Any) -> Vector:
        """This, but `other` where the condition holds."""
        return self.then(f"select {condition}, {self.like(other)}, {self}")

    def intrinsic(self, name: str, *others: Any) -> Vector:
        args = [self, *map(self.like, others)]
        return Vector(
            self.code,
            self.code.call(self.type, f"llvm.{name}.{self.suffix}", args),
            self.dtype,
            self.lanes,
        )

    def fenced(self) -> Vector:
        """The same. It keeps LLVM from a long and fruitless search for better shuffles."""
        return self.intrinsic("arithmetic.fence") if self.dtype.kind == "f" else self

    @property
    def suffix(self) -> str:
        bits = 1 if self.dtype == BOOL else 8 * self.dtype.itemsize
        return f"v{self.lanes}{'f' if self.dtype.kind == 'f' else 'i'}{bits}"

    def convert(self, how: str, dtype: Any) -> Vector:
        dtype = np.dtype(dtype)
        return self.then(f"{how} {self} to <{self.lanes} x {scalar_type(dtype)}>", dtype)

    def astype(self, dtype: Any) -> Vector:
        source, dtype = self.dtype, np.dtype(dtype)
        is_signed, grows = source.kind == "i", dtype.itemsize > source.itemsize or source == BOOL
        if scalar_type(source) == scalar_type(dtype):
            return Vector(self.code, self.name, dtype, self.lanes)
        if dtype == BOOL:
            return self.compare("ne", 0)
        if source.kind != "f" and dtype.kind != "f":
            return self.convert(("sext" if is_signed else "zext") if grows else "trunc", dtype)
        if source == BOOL:
            return self.code.constant(0, dtype, self.lanes).where(self, 1)
        if source.kind != "f":
            return self.convert("sitofp" if is_signed else "uitofp", dtype)
        if dtype.kind == "f":
            return self.convert("fpext" if grows else "fptrunc", dtype)
        # A float that no integer can hold is left to NumPy, whose answer depends on the processor.
        limits = np.iinfo(dtype)
        self.code.stop_unless((self >= limits.min) & (self < limits.max))
        return self.convert("fptosi" if dtype.kind == "i" else "fptoui", dtype)

    def pick(self, positions: Sequence[int], other: Vector | None = None) -> Vector:
        """Lanes by position. Positions past the last lane are those of `other`, or are zero."""
        if other is None and list(positions) == list(range(self.lanes)):
            return self
        mask = f"<{len(positions)} x i32> <{', '.join([f'i32 {i}' for i in positions])}>"
        return self.then(
            f"shufflevector {self}, {other or self.type + ' zeroinitializer'}, {mask}",
            lanes=len(positions),
        )


LoopBody = Callable[[Index, list[Vector]], Any]


class Function:
    """The body of one function, written from top to bottom."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self.declarations: set[str] = set()
        self.lines: list[str] = ["start:"]
        self.block = "start"
        self.live = 0  # how many lanes of the vectors in hand hold entries
        self.turns = 0  # of the loop that the caller steers, if there is one
        self._is_repeating = False
        self._numbers = itertools.count()

    def assign(self, instruction: str) -> str:
        name = f"%v{next(self._numbers)}"
        self.lines.append(f"{name} = {instruction}")
        return name

    def label(self) -> str:
        return f"b{next(self._numbers)}"

    def begin(self, block: str) -> None:
        self.lines.append(f"{block}:")
        self.block = block

    def call(self, result: str, function: str, args: Sequence[Any]) -> str:
        types = ", ".join(
            [
                str(arg).rpartition(" ")[0] if not isinstance(arg, Vector) else arg.type
                for arg in args
            ]
        )
        self.declarations.add(f"declare {result} @{function}({types})")
        text = f"call {result} @{function}({', '.join(map(str, args))})"
        if result != "void":
            return self.assign(text)
        self.lines.append(text)
        return ""

    def constant(self, value: Any, dtype: np.dtype, lanes: int) -> Vector:
        if dtype.kind == "f":
            text = "0x" + struct.pack(">d", dtype.type(value)).hex()
        else:
            text = str(int(value))
        return Vector(self, f"splat ({scalar_type(dtype)} {text})", dtype, lanes)

    def stop_if(self, condition: str) -> None:
        """Leave the function by its `stop` block."""
        onward = self.label()
        self.lines.append(f"br i1 {condition}, label %stop, label %{onward}")
        self.begin(onward)

    def stop_unless(self, ok: Vector) -> None:
        bad = (~ok).pick([i if i < self.live else ok.lanes for i in range(ok.lanes)])
        self.stop_if(self.call("i1", f"llvm.vector.reduce.or.{bad.suffix}", [bad]))

    def only_if(self, condition: str, body: Callable[[], Any]) -> None:
        inside, after = self.label(), self.label()
        self.lines.append(f"br i1 {condition}, label %{inside}, label %{after}")
        self.begin(inside)
        body()
        self.lines.append(f"br label %{after}")
        self.begin(after)

    def loop(
        self,
        start: Index,
        stop: Index,
        body: LoopBody,
        carried: Sequence[Vector] = (),
    ) -> list[Vector]:
        """`for i in range(start, stop): carried = body(i, carried)`, which runs at least once."""
        if isinstance(start, int) and stop == start + 1:
            return body(start, list(carried)) or []
        before, top, after = self.block, self.label(), self.label()
        self.lines.append(f"br label %{top}")
        self.begin(top)
        first = len(self.lines)
        counter = self.assign("")  # the phis are completed below, once their other halves exist
        current = [vector.then("") for vector in carried]
        results = body(counter, current) or []
        following = self.assign(f"add nsw i64 {counter}, 1")
        self.lines[first] += f"phi i64 [{start}, %{before}], [{following}, %{self.block}]"
        for line, (old, new) in enumerate(zip(carried, results, strict=True), first + 1):
            self.lines[line] += (
                f"phi {old.type} [{old.name}, %{before}], [{new.name}, %{self.block}]"
            )
        more = self.assign(f"icmp slt i64 {following}, {stop}")
        self.lines.append(f"br i1 {more}, label %{top}, label %{after}")
        self.begin(after)
        return results

    def scaled(self, index: Index, factor: int) -> Index:
        if isinstance(index, int) or factor == 0:
            return int(index) * factor if factor else 0
        return index if factor == 1 else self.assign(f"mul nsw i64 {index}, {factor}")

    def at_most(self, index: Index, limit: int) -> Index:
        if isinstance(index, int):
            return min(index, limit)
        return self.call("i64", "llvm.smin.i64", [f"i64 {index}", f"i64 {limit}"])

    def moved(self, pointer: str, index: Index, nbytes: int = 1) -> str:
        """`pointer`, moved on by `index` times `nbytes`."""
        offset = self.scaled(index, nbytes)
        return (
            pointer
            if offset == 0
            else self.assign(f"getelementptr i8, ptr {pointer}, i64 {offset}")
        )

    def repeat(self, count: int, body: LoopBody, carried: Sequence[Vector] = ()) -> list[Vector]:
        """A loop of `count` turns. In the outermost such loop, the caller chooses which to take.

        So one function serves arrays of any length, and several cores can share the turns.
        """
        if count == 1 or self._is_repeating or self.turns not in (0, count):
            return self.loop(0, count, body, carried)
        self.turns, self._is_repeating = count, True
        results = self.loop("%from", "%to", body, carried)
        self._is_repeating = False
        return results
