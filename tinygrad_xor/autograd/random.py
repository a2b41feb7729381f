"""The random generator. Its whole state is one counter, a Tensor, so compiled code can draw too."""

import contextlib
import math
import numbers
import os
import threading
from collections.abc import Iterator

import numpy as np

from ..errors import ArgumentError
from ..ops import Shape
from ..ops import random as ops
from .numpy_api.table import integers
from .tensor import Tensor


class _Generator(threading.local):
    """Each thread has its own stream, so that seeded runs side by side do not disturb each other."""

    seeds: "np.random.SeedSequence | None" = None  # from which new threads start
    counter: Tensor

    def __init__(self) -> None:
        start = (
            _Generator.seeds.spawn(1)[0].generate_state(1, np.uint64)[0]
            if _Generator.seeds
            else int.from_bytes(os.urandom(8))
        )
        self.counter = Tensor(np.uint64(start))


generator = _Generator()


def manual_seed(seed: int) -> None:
    """Make this thread's initial weights, dropout masks and shuffles repeatable.

    >>> tx.manual_seed(1)
    >>> first = tx.rand(3).numpy()
    >>> tx.manual_seed(1)
    >>> np.array_equal(first, tx.rand(3).numpy())
    True
    """
    if not isinstance(seed, numbers.Integral) or seed < 0:
        raise ArgumentError(f"A seed is a whole number from 0 up, not {seed!r}.")
    seeds = _Generator.seeds = np.random.SeedSequence(int(seed))
    generator.counter.assign(seeds.generate_state(1, np.uint64)[0])


@contextlib.contextmanager
def preserved_random_state() -> Iterator[None]:
    """Undo, on leaving, whatever was drawn or seeded inside."""
    counter, seeds = generator.counter.detach(), _Generator.seeds
    try:
        yield
    finally:
        generator.counter.assign(counter)
        _Generator.seeds = seeds


def _shape(shape: tuple[int | Shape, ...]) -> Shape:
    lengths = integers(shape[0] if len(shape) == 1 else shape)
    if any(n < 0 for n in lengths):
        raise ArgumentError(f"A shape has no negative lengths, unlike {lengths}.")
    return lengths


def rand(*shape: int | Shape) -> Tensor:
    """Numbers drawn evenly from [0, 1). Under `tx.compile` they are drawn anew on every call.

    >>> tx.rand(2, 3).shape
    (2, 3)
    """
    counter, lengths = generator.counter, _shape(shape)
    draws = ops.uniform(counter.detach(), shape=lengths)
    counter.assign(counter + math.prod(lengths) * ops.STRIDE % 2**64)
    return draws


def randn(*shape: int | Shape) -> Tensor:
    """Numbers drawn from the standard normal distribution (by Box and Muller's method).

    >>> abs(tx.randn(10_000).mean().item()) < 0.1
    True
    """
    radius = np.sqrt(-2 * np.log(1 - rand(*shape)))
    return radius * np.cos(2 * math.pi * rand(*shape))
