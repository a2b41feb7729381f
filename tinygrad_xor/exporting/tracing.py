"""A model as a program of its inputs alone, with its weights as constants."""

import contextlib
import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..autograd import Tensor, as_tensor, no_grad
from ..errors import CompileError, ShapeError, UnsupportedError
from ..functional.random import generator
from ..nn import Module
from ..nn.journal import evaluating
from ..numpy_api.table import one_axis
from ..staging.loops import pretending
from ..staging.program import Program
from ..staging.tracer import Tracer
from ..training.data import as_quantities, columns_of, nesting, spreading, table, taking_batches
from ..trees import Structure, entries, flatten, unflatten
from .free_batch import Merger, Unlike

# Sizes that a model is unlikely to have for another axis. If one is, the next three get a turn.
_SIZES = (7, 11, 13), (29, 31, 37)


@dataclass
class Sample:
    """The example, and the model as a function of its arrays."""

    forward: Callable[[list[Tensor]], Any]
    arrays: list[np.ndarray]
    axes: list[int]  # of the batch

    @property
    def rows(self) -> int:
        return self.arrays[0].shape[self.axes[0]]

    def batch(self, size: int) -> list[np.ndarray]:
        pairs = zip(self.arrays, self.axes, strict=True)
        return [np.take(x, range(size), axis, mode="wrap") for x, axis in pairs]

    def outputs(self, arrays: list[np.ndarray]) -> list[np.ndarray]:
        with no_grad(), evaluating():
            results = flatten(self.forward([*map(as_tensor, arrays)]))[0]
        return [as_tensor(y).numpy() for y in results if y is not None]


@dataclass
class Traced:
    program: Program  # in which a `Size` stands for each number that grows with the batch
    inputs: Structure
    outputs: Structure
    present: list[bool]  # of each output: whether it is other than None
    sample: Sample
    columns: list[Any]  # of each input: their names if it was a DataFrame, or None


class _Frozen(Tracer):
    def write(self, tensor: Any, source: Any) -> None:
        if tensor is generator.counter:
            self.refuse("it draws random numbers", "Draw only while self.training is true.")
        if tensor.order < self.start:
            self.refuse("it changes its own state", "Do that only while self.training is true.")


def traced(
    model: Any, example: Any, batch_axis: int, expand: Callable[[Program], Program]
) -> Traced:
    weights = model.parameters() if isinstance(model, Module) else []
    dtype = as_tensor(weights[0]).dtype if weights else None
    is_several = nesting(example, None, model)[0]
    x = table(example, is_several, dtype)
    parts = [part for _, part in entries(example)] if is_several else [example]
    columns = [columns_of(part) if hasattr(part, "columns") else None for part in parts]
    forward = taking_batches(model, spreading(model, x), x, weights)
    leaves, structure = flatten(as_quantities(forward, x, np.dtype(dtype)))
    arrays, axes = [x._value for x in leaves], _batch_axes(leaves, batch_axis)
    sample = Sample(lambda inputs: forward(unflatten(structure, inputs)), arrays, axes)

    def at(size: int) -> tuple[Program, Any]:
        tracer = _Frozen()
        inputs = [*map(tracer.input, sample.batch(size))]

        def run() -> tuple[Program, Any]:
            results, layout = flatten(sample.forward(inputs))
            tensors = [as_tensor(y) for y in results if y is not None]
            return tracer.program(tensors), (layout, [y is not None for y in results])

        with no_grad(), evaluating():
            return tracer.run(run)

    for sizes in _SIZES:
        with _as_exports():
            traces = [pretending(functools.partial(at, n)) for n in sizes]
        programs, layouts = zip(*traces, strict=True)
        try:
            program = Merger(sizes).program(*map(expand, programs))
        except Unlike as error:
            unlike = error
        else:
            return Traced(program, structure, layouts[0][0], layouts[0][1], sample, columns)
    raise UnsupportedError(
        f"Cannot export with a free batch size, which changes {unlike}. Work on the whole batch "
        "at once, as with tx.vmap. If the batch is on another axis, pass batch_axis."
    )


def _batch_axes(leaves: list[Tensor], batch_axis: int) -> list[int]:
    """An input with too few axes for `batch_axis`, as `lengths` is, has the batch on its last."""
    first = one_axis(batch_axis, leaves[0].ndim)
    axes = [min(first, x.ndim - 1) for x in leaves]
    if (
        len({x.shape[i:][:1] for x, i in zip(leaves, axes, strict=True)}) > 1
        or -1 in axes
        or not leaves[0].size
    ):
        raise ShapeError(
            f"Each input needs the batch on axis {batch_axis}, with one or more rows, but their "
            f"shapes are {[x.shape for x in leaves]}."
        )
    return axes


@contextlib.contextmanager
def _as_exports() -> Any:
    try:
        yield
    except CompileError as error:
        error.args = (str(error).replace("Cannot compile", "Cannot export", 1),)
        raise
