"""State that is single floats, such as a Value's. A program takes and gives them as one vector."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..ops import indexing, shapes
from ..staging.lanes import in_lanes
from ..staging.program import Instruction, Program, Var

_FLOAT = np.dtype(float)


@dataclass(eq=False)
class Slot:
    """A Value's `data` or `grad`, or a Tensor's `_value`. None stands for no gradient at all."""

    owner: Any
    name: str
    before: Var | None
    after: Var | None = None

    @property
    def is_written(self) -> bool:
        return self.after is not self.before


class Slots:
    def __init__(self, slots: list[Slot]) -> None:
        self.all = slots
        self.numbers = [slot for slot in slots if slot.before or slot.after]
        self.before, self.after = (Var((len(self.numbers),), _FLOAT) for _ in "ab")

    def packed(self, program: Program) -> Program:
        """`program`, cutting its single numbers from `before`, and joining `after` from them."""
        if not self.numbers:
            return program
        cuts, rows = [], []
        for i, slot in enumerate(self.numbers):
            old = slot.before or Var((), _FLOAT)
            cuts.append(Instruction(indexing.getitem, (self.before,), {"key": (i,)}, old))
            args = (slot.after or old,)
            rows.append(Instruction(shapes.reshape, args, {"shape": (1,)}, Var((1,), _FLOAT)))
        pieces = tuple(row.out for row in rows)
        join = Instruction(shapes.concatenate, pieces, {"axis": 0}, self.after)
        taken = {cut.out for cut in cuts}
        inputs = [var for var in program.inputs if var not in taken] + [self.before]
        steps = [*cuts, *program.instructions, *rows, join]
        return in_lanes(Program(inputs, steps, program.outputs).without_dead_code())
