"""The four kinds of work that a native program is made of."""

import math
from dataclasses import dataclass, field

from ...ops import Op, Shape, linalg
from ..program import Instruction, Var
from .lowering import expect, insist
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
    def may_stop(self) -> bool:
        """Whether it can hand the step back to NumPy."""
        return any(map(_may_stop, self.instructions))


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
    may_stop: bool  # at a NaN, which zero might have had to absorb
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


Kernel = Loop | Product | Transpose | Callout
