"""The five kinds of work that a native program is made of."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

from ...ops import Op, Shape, linalg, logic, reductions
from ...staging.gathering import insist
from ...staging.program import Instruction, Var
from .lowering import expect
from .views import View


@dataclass
class Loop:
    """Elementwise ops fused into one pass over `shape`, to which every view is broadcast."""

    shape: Shape
    loads: dict[Var, View] = field(default_factory=dict)
    instructions: list[Instruction] = field(default_factory=list)
    stores: list[tuple[Var, View]] = field(default_factory=list)
    fold: Op | None = None  # if given, the last store is reduced with it over the `folded` axes
    folded: tuple[int, ...] = ()
    adds: bool = False  # the stores add to what is there
    serial: tuple[int, ...] = ()  # axes along which two entries may meet at one place

    @property
    def reads(self) -> list[View]:
        indices = [
            index for view in [*self.loads.values(), *self.writes] for index, _ in view.indices
        ]
        return [*self.loads.values(), *indices]

    @property
    def writes(self) -> list[View]:
        return [view for _, view in self.stores]

    @property
    def steps(self) -> int:
        """The arithmetic on each entry, roughly, in additions."""
        return sum(15 if i.op.name in _SLOW else 1 for i in self.instructions)

    @property
    def work(self) -> int:
        return math.prod(self.shape) * (self.steps + 2 * len(self.loads) + 2 * len(self.stores))

    @property
    def may_refuse(self) -> bool:
        return any(instruction.op is insist for instruction in self.instructions)

    @property
    def only_checks(self) -> bool:
        steps = self.instructions
        return len(self.loads) == 1 and all(i.op in (logic.isfinite, expect, insist) for i in steps)

    @property
    def may_stop(self) -> bool:
        """Whether it can hand the step back to NumPy."""
        return self.may_overflow or any(map(_may_stop, self.instructions))

    @property
    def may_overflow(self) -> bool:
        """Whether it adds up enough floats for their order, which is not NumPy's, to matter."""
        is_sum = self.fold is reductions.total and self.writes[-1].dtype.kind == "f"
        return is_sum and math.prod(self.shape[i] for i in self.folded) > 2


def _may_stop(instruction: Instruction) -> bool:
    truncates = instruction.out.dtype.kind in "iu" and instruction.reads[0].dtype.kind == "f"
    return instruction.op in (insist, expect) or instruction.op.name in ("sin", "cos") or truncates


_SLOW = {"exp", "expm1", "log", "log1p", "tanh", "sin", "cos", "power", "sqrt"}


@dataclass
class Product:
    """`out = a @ b`, over any batch axes. The rows of `b` and `out` are contiguous."""

    a: View
    b: View
    out: View
    may_stop = True  # at a NaN that zero might absorb, or an overflow that another order avoids
    may_refuse = False

    @property
    def reads(self) -> list[View]:
        return [self.a, self.b]

    @property
    def writes(self) -> list[View]:
        return [self.out]

    @property
    def work(self) -> int:
        return self.out.size * self.a.shape[-1]


@dataclass
class Transpose:
    """A copy, where the columns of `source` and the rows of `out` are contiguous."""

    source: View
    out: View
    may_stop = may_refuse = False

    @property
    def reads(self) -> list[View]:
        return [self.source]

    @property
    def writes(self) -> list[View]:
        return [self.out]

    @property
    def work(self) -> int:
        return 12 * self.out.size


@dataclass
class Callout:
    """One instruction that native code asks NumPy to run."""

    instruction: Instruction
    args: dict[Var, View]
    out: View
    may_stop = may_refuse = True
    work = 0

    @property
    def is_product(self) -> bool:
        return self.instruction.op in (linalg.matmul, linalg.times_matrix)

    @property
    def reads(self) -> list[View]:
        return list(self.args.values())

    @property
    def writes(self) -> list[View]:
        return [self.out]


@dataclass
class Repeat:
    """Kernels that run turn after turn: a `scan`, or at depth 0 the steps of a run."""

    kernels: list[Kernel]
    once: int  # so many of them run only before the first turn
    depth: int
    length: int = 0  # at depth 0, the caller chooses

    @property
    def reads(self) -> list[View]:
        return [view for kernel in self.kernels for view in kernel.reads]

    @property
    def writes(self) -> list[View]:
        return [view for kernel in self.kernels for view in kernel.writes]

    @property
    def may_stop(self) -> bool:
        return any(kernel.may_stop for kernel in self.kernels)

    @property
    def may_refuse(self) -> bool:
        return any(kernel.may_refuse for kernel in self.kernels)

    def all_kernels(self) -> Iterator[Kernel]:
        for kernel in self.kernels:
            yield kernel
            yield from kernel.all_kernels() if isinstance(kernel, Repeat) else ()


Kernel = Loop | Product | Transpose | Callout | Repeat
