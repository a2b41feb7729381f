"""The reference back end: print the program as NumPy source, and run exactly that text."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..autograd.mode import using
from ..autograd.tensor import wrap
from ..errors import CompileError
from ..ops.op import quiet
from ..staging.printer import Printer
from ..staging.program import Program


@dataclass(frozen=True)
class Binding:
    """Which of a run's arrays each input comes from and each output goes to.

    State that is read and written has one array for both. A `stepping` array has a leading axis,
    with one slice for each step of the run.
    """

    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    stepping: frozenset[int]


class NumPyBackend:
    def __init__(self, program: Program, binding: Binding) -> None:
        self.program, self.binding = program, binding
        self._shapes = dict(
            zip(binding.inputs + binding.outputs, program.inputs + program.outputs, strict=True)
        )

    @functools.cached_property
    def _printed(self) -> tuple[str, Callable[..., list[Any]]]:
        printer = Printer()
        source = printer.module(self.program, "program")
        namespace = {"np": np, **printer.needs}
        exec(compile(source, "<compiled program>", "exec"), namespace)
        return source, namespace["program"]

    @property
    def source(self) -> str:
        return self._printed[0]

    def _slice(self, arrays: tuple[np.ndarray, ...], position: int, step: int) -> np.ndarray:
        shape = self._shapes[position].shape
        if position in self.binding.stepping and arrays[position].shape != shape:
            return arrays[position][step, ...].reshape(shape)
        return arrays[position].reshape(shape)

    @quiet
    def run(self, arrays: tuple[np.ndarray, ...], start: int, stop: int) -> None:
        """Take the steps from `start` to `stop`. One that fails changes nothing, and raises."""
        for step in range(start, stop):
            inputs = [self._slice(arrays, position, step) for position in self.binding.inputs]
            try:
                results = self._compute(inputs)
            except Exception as error:
                error.step = step  # type: ignore[attr-defined]
                raise
            # A result may be a view of the very state that another result is about to replace.
            results = [x if getattr(x, "base", None) is None else x.copy() for x in results]
            for position, result in zip(self.binding.outputs, results, strict=True):
                self._slice(arrays, position, step)[...] = result

    def _compute(self, inputs: list[np.ndarray]) -> list[Any]:
        try:
            results = self._printed[1](*inputs)
        except IndexError, ValueError:  # again through the engine, which words it for the user
            with using(grad=False):
                self.program.evaluate([wrap(x) for x in inputs], wrap)
            raise
        for result, var in zip(results, self.program.outputs, strict=True):
            if result.shape != var.shape or result.dtype != var.dtype:
                raise CompileError(
                    f"A result that was {var.dtype}{var.shape} when traced is now "
                    f"{result.dtype}{result.shape}. A primitive's shape must not depend on values."
                )
        return results

    def report(self) -> list[str]:
        return [f"All {len(self.program.instructions)} ops run in NumPy."]
