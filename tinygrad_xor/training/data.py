"""From the user's data to what the model takes: checked, cast and cut into batches."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ..autograd import Tensor, as_tensor, no_grad
from ..autograd.convert import to_array
from ..autograd.random import generator, preserved_random_state, skip
from ..autograd.tensor import as_float, wrap
from ..errors import ShapeError
from ..nn import Module
from ..ops.op import quiet
from ..ops.random import uniform

_ROWS_AT_ONCE = 1024  # bounds the memory that a prediction takes


@quiet
def paired(x: Any, y: Any, dtype: np.dtype, what: str) -> tuple[Tensor, Tensor]:
    """Private copies of features and targets, with any floats in `dtype`."""
    x, y = (data.numpy() if isinstance(data, Tensor) else to_array(data) for data in (x, y))
    if not (x.ndim and y.ndim and len(x) == len(y) > 0):
        raise ShapeError(
            f"The {what} need one row for each sample, and at least one sample, "
            f"but their shapes are {x.shape} and {y.shape}."
        )
    x, y = (wrap(a.astype(dtype, copy=False) if a.dtype.kind == "f" else a) for a in (x, y))
    return x, y


def matched(prediction: Any, target: Tensor) -> tuple[Any, Tensor]:
    """A target shaped like the prediction holds quantities, not labels, so it becomes floats."""
    if isinstance(prediction, Tensor) and prediction.shape == target.shape:
        target = as_float(target, prediction.dtype)
    return prediction, target


@contextlib.contextmanager
def switched(model: Any, training: bool) -> Iterator[None]:
    """Training or evaluation mode, for a while.

    A model that is already training is left alone, so that a layer frozen by `eval()` stays so.
    """
    is_due = isinstance(model, Module) and not (training and model.training)
    before = [(module, module.training) for module in model.modules()] if is_due else []
    if is_due:
        model.train(training)
    try:
        yield
    finally:
        for module, was in before:
            module.training = was


@quiet
def accepts(model: Any, sample: Any) -> bool:
    """Whether the model runs on `sample`. Trying leaves its buffers and the random state alone."""
    try:
        with no_grad(), switched(model, training=False), preserved_random_state():
            model(sample)
    except (AttributeError, IndexError, TypeError, ValueError):
        return False
    return True


def row_by_row(model: Any) -> Callable[[Tensor], Tensor]:
    """A model in micrograd's style, which takes one sample as a list, made to take batches."""
    return lambda batch: as_tensor([model(row) for row in batch.tolist()])


def predict(model: Any, forward: Callable[[Tensor], Any], x: Tensor) -> Any:
    """The outputs for all of `x`, in evaluation mode."""
    with no_grad(), switched(model, training=False):
        parts = [forward(x[i : i + _ROWS_AT_ONCE]) for i in range(0, len(x), _ROWS_AT_ONCE)]
        return parts[0] if len(parts) == 1 else _joined(parts)


def _joined(parts: Any) -> Any:
    if isinstance(parts[0], tuple):
        return tuple(map(_joined, zip(*parts, strict=True)))
    if isinstance(parts[0], dict):
        return {name: _joined([part[name] for part in parts]) for name in parts[0]}
    return np.concatenate([as_tensor(part) for part in parts])


class Batches:
    """Which rows each step takes."""

    def __init__(self, rows: int, size: int | None, shuffle: bool, drop_last: bool) -> None:
        self.rows, self.size = rows, min(size or rows, rows)
        self.is_whole = self.size == rows
        self.shuffle = shuffle and not self.is_whole
        self.full, rest = divmod(rows, self.size)
        self.rest = 0 if drop_last else rest
        self.count = self.full + bool(self.rest)
        sizes = np.append(np.full(self.full, self.size), self.rest)[: self.count]
        self.shares = sizes / sizes.sum()

    def upcoming(self, epochs: int) -> list[np.ndarray]:
        """The next epochs' steps, as tables with one row of indices for each step."""
        if self.is_whole:  # nothing to gather, so the indices only count the steps
            return [np.zeros((epochs, 1), int)]
        if self.shuffle:
            orders = uniform(generator.shuffles.numpy(), shape=(epochs, self.rows)).argsort(axis=1)
        else:
            orders = np.tile(np.arange(self.rows), (epochs, 1))
        cut = self.full * self.size
        if not self.rest:
            return [orders[:, :cut].reshape(-1, self.size)]
        return [t for row in orders for t in (row[:cut].reshape(-1, self.size), row[None, cut:])]

    def advance(self, epochs: int) -> None:
        """Only finished epochs count, however many were shuffled at once."""
        if self.shuffle:
            skip(generator.shuffles, epochs * self.rows)
