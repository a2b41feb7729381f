"""The random generator. Its state is counters, held as Tensors, so compiled code can draw too."""

import contextlib
import math
import os
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..autograd.mode import no_grad
from ..autograd.tensor import Tensor, as_float
from ..calls import one_call
from ..errors import ArgumentError, ShapeError, UnsupportedError, whole_number
from ..numpy_api.convert import to_dtype
from ..ops import Array, Shape
from ..ops import random as ops
from ..ops.op import require
from .state import load_state, snapshot

_MOST_INTEGERS = 2**40  # a draw has 53 bits, so among more some would be noticeably likelier


class _Generator(threading.local):
    """Each thread has its own, so that seeded runs side by side do not disturb each other."""

    seeds: np.random.SeedSequence | None = None  # the latest seed, from which new threads start

    def __init__(self) -> None:
        starts: Array = np.frombuffer(os.urandom(16), np.uint64)
        if _Generator.seeds is not None:
            starts = _Generator.seeds.spawn(1)[0].generate_state(2, np.uint64)
        # Shuffles count apart from other draws, so that many epochs can be shuffled at once.
        self.counter, self.shuffles = Tensor(starts[0]), Tensor(starts[1])

    def named_state(self) -> dict[str, Tensor]:
        return {"counter": self.counter, "shuffles": self.shuffles}


generator = _Generator()


def manual_seed(seed: int) -> None:
    """Make this thread's initial weights, dropout masks and shuffles repeatable.

    >>> tx.manual_seed(1)
    >>> first = tx.rand(3).numpy()
    >>> tx.manual_seed(1)
    >>> np.array_equal(first, tx.rand(3).numpy())
    True
    """
    seeds = _Generator.seeds = np.random.SeedSequence(whole_number(seed, "A seed", least=0))
    starts = seeds.generate_state(2, np.uint64)
    generator.counter.assign(starts[0])
    generator.shuffles.assign(starts[1])


@contextlib.contextmanager
def preserved_random_state() -> Iterator[None]:
    """Undo, on leaving, whatever was drawn or seeded inside."""
    state, seeds = snapshot(generator.named_state()), _Generator.seeds
    try:
        yield
    finally:
        load_state(generator.named_state(), state)
        _Generator.seeds = seeds


def _shape(shape: tuple[int | Shape, ...]) -> Shape:
    lengths: Any = shape[0] if len(shape) == 1 and np.iterable(shape[0]) else shape
    return tuple([whole_number(n, "A length", least=0) for n in lengths])


def draw(counter: Tensor, shape: Shape) -> Tensor:
    with no_grad():
        draws = ops.uniform(counter, shape=shape)
        skip(counter, math.prod(shape))
    return draws


def skip(counter: Tensor, draws: int) -> None:
    counter.assign(counter + draws * ops.STRIDE % 2**64)


def _float_type(dtype: Any) -> np.dtype:
    kind = to_dtype(dtype)
    if kind.kind != "f":
        raise UnsupportedError(f"These draws are floats, not {kind}. For integers, use tx.randint.")
    return kind


@one_call
def rand(*shape: int | Shape, dtype: Any = None) -> Tensor:
    """Numbers drawn evenly from [0, 1). Under `tx.compile` they are drawn anew on every call.

    >>> tx.rand(2, 3).shape
    (2, 3)
    """
    kind = _float_type(dtype)
    draws: Array = draw(generator.counter, _shape(shape))
    if kind.itemsize < 8:  # cut off, since rounding could give 1
        steps = 2.0 ** (np.finfo(kind).nmant + 1)
        draws = np.floor(draws * steps) / steps
    return Tensor(draws, dtype=kind)


@one_call
def randn(*shape: int | Shape, dtype: Any = None) -> Tensor:
    """Numbers drawn from the standard normal distribution (by Box and Muller's method).

    >>> tx.randn(10_000, dtype="float32").std().round(1)
    Tensor(1., dtype=float32)
    """
    kind = _float_type(dtype)
    radius = np.sqrt(-2 * np.log(1 - rand(*shape)).astype(kind))
    return Tensor(radius * np.cos((2 * math.pi * rand(*shape)).astype(kind)))


@one_call
def randint(
    low: int, high: Any = None, shape: int | Shape = (), *, dtype: Any = np.int64
) -> Tensor:
    """Integers drawn evenly from `low` up to but not including `high`. One bound alone is `high`.

    >>> set(tx.randint(1, 4, 100).tolist())
    {1, 2, 3}
    """
    if high is None or isinstance(high, tuple | list):
        low, high, shape = 0, low, shape if high is None else tuple(high)
    low, kind = whole_number(low, "low", least=-(2**63)), to_dtype(dtype)
    count = whole_number(high, "high", least=low + 1) - low
    limits = np.iinfo(kind if kind.kind in "iu" else np.int64)
    if count > _MOST_INTEGERS or low < limits.min or high - 1 > min(limits.max, 2**63 - 1):
        raise ArgumentError(
            f"randint draws among up to 2**40 integers that fit {kind}, unlike {low} to {high}."
        )
    return ((rand(shape) * count).astype(np.int64) + low).astype(kind)


@one_call
def multinomial(probabilities: Any, count: int = 1, replacement: bool = True) -> Tensor:
    """`count` indices for each row of `probabilities`, which need not sum to 1.

    >>> tx.multinomial([[0, 2, 0], [0, 0, 0.1]], 2).tolist()
    [[1, 1], [2, 2]]
    """
    weights: Array = as_float(probabilities).detach().astype(np.float64)
    count = whole_number(count, "count", least=0)
    if not weights.shape[-1:] or not weights.shape[-1]:
        raise ShapeError(f"multinomial needs rows of probabilities, not shape {weights.shape}.")
    message = "A probability must be a finite number from 0 up, not {}. For logits, take a softmax."
    require((weights >= 0) & np.isfinite(weights), weights, message=message)
    possible, least = (weights > 0).sum(-1), 1 if replacement else count
    message = f"Each row needs {least} or more probabilities above 0, and one has {{}}."
    require(possible >= least, possible, message=message)
    weights = weights / weights.max(-1, keepdims=True)  # so that their sum is in range
    if not replacement:  # a race, in which each entry finishes at a rate that is its weight
        with np.errstate(divide="ignore", invalid="ignore"):
            times = -np.log(1 - rand(weights.shape)) / weights
        return np.argsort(times)[..., :count].copy()  # type: ignore[return-value]
    ends = np.cumsum(weights, -1)
    darts = rand(*weights.shape[:-1], count) * ends[..., -1:]
    if weights.ndim == 1:
        return np.searchsorted(ends, darts, "right")  # type: ignore[return-value]
    return (darts[..., None] >= ends[..., None, :]).sum(-1)
