"""Source that needs NumPy alone. For what NumPy lacks, it carries the recipes along."""

import inspect
from collections.abc import Mapping
from typing import Any

from ..errors import UnsupportedError
from ..ops import indexing
from ..staging.printer import Printer, subscript
from ..staging.program import Instruction, Var
from . import recipes

RECIPES = dict(inspect.getmembers(recipes, inspect.isfunction))


class Standalone(Printer):
    def __init__(self, names: Mapping[Var, str]) -> None:
        super().__init__(names)
        self._taken |= set(RECIPES)
        self._recipes: dict[str, None] = {}

    def need(self, value: Any, stem: str) -> str:
        if stem not in RECIPES:
            raise UnsupportedError(f"{value!r} has no spelling in plain NumPy.")
        self._recipes |= dict.fromkeys(["times"] * (stem == "times_matrix") + [stem])
        return stem

    def helpers(self) -> list[str]:
        return [inspect.getsource(RECIPES[name]).strip() for name in self._recipes]

    def expression(self, instruction: Instruction) -> str:
        op, settings = instruction.op, instruction.settings
        if op is indexing.scatter_add:
            values, *arrays = self.operands(instruction)
            index = f"np.s_[{subscript(settings['key'], arrays)}]"
            return f"{self.need(op, op.name)}({values}, {index}, {settings['shape']})"
        if op is indexing.setitem:
            x, values, *arrays = self.operands(instruction)
            index = f"np.s_[{subscript(settings['key'], arrays)}]"
            return f"{self.need(op, op.name)}({x}, {index}, {values})"
        if op.in_scipy:
            args = [*map(repr, (op.in_scipy, *settings.values())), *self.operands(instruction)]
            return f"{self.need(op, 'special')}({', '.join(args)})"
        return super().expression(instruction)
