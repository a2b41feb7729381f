"""The random generator. Its state is counters, held as Tensors, so compiled code can draw too."""

import contextlib
import math
import os
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..errors import whole_number
from ..ops import Array, Shape
from ..ops import random as ops
from .mode import no_grad
from .state import load_state, snapshot
from .tensor import Tensor


class _Generator(threading.local):
    """Each thread has its own, so that seeded runs side by side do not disturb each other."""

    seeds: "np.random.SeedSequence | None" = None  # the latest seed, from which new threads start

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


def rand(*shape: int | Shape) -> Tensor:
    """Numbers drawn evenly from [0, 1). Under `tx.compile` they are drawn anew on every call.

    >>> tx.rand(2, 3).shape
    (2, 3)
    """
    return Tensor(draw(generator.counter, _shape(shape)))


def randn(*shape: int | Shape) -> Tensor:
    """Numbers drawn from the standard normal distribution (by Box and Muller's method).

    >>> abs(tx.randn(10_000).mean().item()) < 0.1
    True
    """
    radius = np.sqrt(-2 * np.log(1 - rand(*shape)))
    return Tensor(radius * np.cos(2 * math.pi * rand(*shape)))
