"""One program for any batch size, from traces at three sizes."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..ops import Op, shapes
from ..staging.program import Body, Instruction, Program, Var

counting = Op("arange", lambda start, stop: np.arange(stop), ())  # its `start` is only a zero


class Unlike(Exception):
    """The traces differ in a way that no batch size explains. Its text says in what."""


@dataclass(frozen=True)
class Size:
    """A number that is `factor * n + offset`, for a batch of `n`."""

    factor: int
    offset: int

    def __repr__(self) -> str:
        if (self.factor, self.offset) == (1, 0):
            return "n"
        return f"({self.factor} * n + {self.offset})".replace(" + 0)", ")").replace("(1 * ", "(")


class Merger:
    """Two sizes fix how each number grows with the batch, and the third checks it."""

    def __init__(self, sizes: tuple[int, ...]) -> None:
        self._sizes = sizes

    def program(self, *programs: Program) -> Program:
        if len({len(program.instructions) for program in programs}) > 1:
            raise Unlike("the number of its ops, as in a Python loop over the rows")
        if len({len(program.outputs) for program in programs}) > 1:
            raise Unlike("the number of its results")
        merged: dict[tuple[Any, ...], Var] = {}
        steps: list[Instruction] = []

        def var(*given: Any) -> Any:
            if not all(isinstance(x, Var) for x in given):
                return self._value(*given)
            if given not in merged:
                if given[0].constant is None:
                    raise Unlike("the order of its ops")
                merged[given] = self._constant(given, steps)
            return merged[given]

        def define(*given: Var) -> Var:
            merged[given] = Var(self._value(*(x.shape for x in given)), given[0].dtype)
            return merged[given]

        inputs = list(map(define, *(program.inputs for program in programs), strict=True))
        for alike in zip(*(program.instructions for program in programs), strict=True):
            first = alike[0]
            if len({(step.op.name, len(step.args)) for step in alike}) > 1:
                raise Unlike(f"whether it runs {first.op.name!r}")
            args = tuple(map(var, *(step.args for step in alike), strict=True))
            settings = {
                k: self._value(*(step.settings[k] for step in alike)) for k in first.settings
            }
            steps.append(Instruction(first.op, args, settings, define(*(x.out for x in alike))))
        return Program(
            inputs, steps, list(map(var, *(program.outputs for program in programs), strict=True))
        )

    def _value(self, *given: Any) -> Any:
        first = given[0]
        if len(set(map(type, given))) > 1:
            raise Unlike(f"a setting such as {first!r:.40}")
        if isinstance(first, Body):
            program = self.program(*(body.program for body in given))
            return replace(first, program=program, length=self._value(*(x.length for x in given)))
        if len(set(map(repr, given))) == 1:
            return first
        if isinstance(first, tuple) and len(set(map(len, given))) == 1:
            return tuple(map(self._value, *given, strict=True))
        if isinstance(first, slice):
            return slice(*self._value(*((x.start, x.stop, x.step) for x in given)))
        if isinstance(first, int | float) and all(float(x).is_integer() for x in given):
            factor = int(given[1] - first) // (self._sizes[1] - self._sizes[0])
            size = Size(factor, int(first) - factor * self._sizes[0])
            if list(given) == [size.factor * n + size.offset for n in self._sizes]:
                return size
        other = next(x for x in given if repr(x) != repr(first))
        raise Unlike(f"a number that is {first!r:.30} and then {other!r:.30}")

    def _constant(self, given: tuple[Var, ...], steps: list[Instruction]) -> Var:
        """One that grows with the batch is made anew: one row repeated, or 0, 1, 2 and so on."""
        arrays: list[Any] = [var.constant for var in given]
        if any(array is None for array in arrays):
            raise Unlike("the order of its ops")
        if len({(x.shape, x.tobytes()) for x in arrays}) == 1:
            return given[0]

        def step(op: Op, arg: Any, out: Any, dtype: Any, /, **settings: Any) -> Var:
            steps.append(Instruction(op, (arg,), settings, Var(out, dtype)))
            return steps[-1].out

        shape, dtype = self._value(*(x.shape for x in arrays)), given[0].dtype
        row = tuple(slice(None if type(n) is int else 1) for n in shape)
        rows = {np.broadcast_to(arrays[0][row], x.shape).tobytes() == x.tobytes() for x in arrays}
        if rows == {True}:
            first = np.array(arrays[0][row])
            return step(
                shapes.broadcast_to, Var(first.shape, dtype, first), shape, dtype, shape=shape
            )
        if dtype == np.int64 and all(np.array_equal(x.ravel(), range(x.size)) for x in arrays):
            count = self._value(*(x.size for x in arrays))
            numbers = step(counting, Var((), dtype, np.array(0)), (count,), dtype, stop=count)
            return step(shapes.reshape, numbers, shape, dtype, shape=shape)
        raise Unlike(f"a constant of shape {shape}, or one that it draws at random")
