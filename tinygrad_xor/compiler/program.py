"""A `Program`: a straight list of ops in which each variable is set once."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..ops import Op, Shape


@dataclass(eq=False, slots=True)
class Var:
    shape: Shape
    dtype: np.dtype
    constant: np.ndarray | None = None

    @classmethod
    def like(cls, array: np.ndarray) -> "Var":
        return cls(array.shape, array.dtype)


Operand = Var | float | int | bool  # a Python number adopts the dtype of what it meets


@dataclass(eq=False, slots=True)
class Instruction:
    op: Op
    args: tuple[Operand, ...]
    settings: dict[str, Any]
    out: Var

    @property
    def reads(self) -> list[Var]:
        return [arg for arg in self.args if isinstance(arg, Var)]

    def run(self, operands: list[Any]) -> Any:
        return self.op(*operands, **self.settings)


@dataclass(eq=False)
class Program:
    inputs: list[Var]
    instructions: list[Instruction]
    outputs: list[Var]

    def without_dead_code(self) -> "Program":
        """Only what the outputs need, and the checks that could refuse."""
        needed, kept = set(self.outputs), []
        for instruction in reversed(self.instructions):
            if instruction.out in needed or instruction.op.may_refuse:
                kept.append(instruction)
                needed.update(instruction.reads)
        return Program(self.inputs, kept[::-1], self.outputs)

    def evaluate(
        self,
        inputs: Sequence[Any],
        constant: Callable[[np.ndarray], Any],
        run: Callable[[Instruction, list[Any]], Any] = Instruction.run,
    ) -> list[Any]:
        """`run` each instruction in turn on `inputs`, with `constant(array)` for each constant."""
        values: dict[Var, Any] = dict(zip(self.inputs, inputs, strict=True))

        def value(arg: Operand) -> Any:
            if isinstance(arg, Var) and arg.constant is not None:
                return constant(arg.constant)
            return values[arg] if isinstance(arg, Var) else arg

        for step in self.instructions:
            values[step.out] = run(step, [value(arg) for arg in step.args])
        return [value(var) for var in self.outputs]

    def signature(self) -> Hashable:
        """Equal for two programs that do the same work."""
        numbers = {var: i for i, var in enumerate(self.inputs + [i.out for i in self.instructions])}

        def describe(arg: Operand) -> Hashable:
            if isinstance(arg, Var) and arg.constant is not None:
                return arg.shape, arg.dtype, arg.constant.tobytes()
            return numbers[arg] if isinstance(arg, Var) else repr(arg)

        steps = [(i.op, *map(describe, i.args), repr(i.settings)) for i in self.instructions]
        kinds = [(var.shape, var.dtype) for var in self.inputs]
        return tuple(kinds), tuple(steps), tuple(map(describe, self.outputs))
