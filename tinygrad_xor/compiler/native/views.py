"""Where numbers live: buffers, and strided views of them. Reshaping and slicing cost nothing."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...ops import Shape


@dataclass(eq=False)
class Buffer:
    nbytes: int
    array: int | None = None  # its position among a run's arrays, or None for scratch space
    offset: int = 0  # in bytes, within that array, the scratch space or the parent
    parent: Buffer | None = None  # another buffer that it lies in
    step: int = 0  # the bytes by which it moves on in each turn of a loop
    depth: int = 0  # how deep that loop is: 0 for the loop over a run's steps

    @property
    def root(self) -> Buffer:
        return self.parent.root if self.parent else self

    @property
    def start(self) -> int:
        """Its offset within the root."""
        return self.offset + self.parent.start if self.parent else 0

    @property
    def moves(self) -> tuple[tuple[int, int], ...]:
        """The depth and the step of each loop that it moves with."""
        own = ((self.depth, self.step),) if self.step else ()
        return own + self.parent.moves if self.parent else own


_NOWHERE = np.zeros(1, np.uint8)


@dataclass(frozen=True)
class View:
    buffer: Buffer
    dtype: np.dtype
    shape: Shape
    strides: tuple[int, ...]  # in entries, as is the offset
    offset: int = 0
    # For a gather or a scatter: each entry lies further on by `index * stride`, for each pair.
    indices: tuple[tuple[View, int], ...] = ()

    @classmethod
    def whole(
        cls,
        shape: Shape,
        dtype: np.dtype,
        buffer: Buffer | None = None,
        order: Sequence[int] | None = None,
    ) -> View:
        """A dense view, with its axes laid out in `order` from the slowest to the fastest."""
        strides, step = [0] * len(shape), 1
        for axis in reversed(order or range(len(shape))):
            strides[axis], step = step, step * shape[axis]
        return cls(buffer or Buffer(step * dtype.itemsize), dtype, shape, tuple(strides))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_full(self) -> bool:
        """Whether it is broadcast along no axis."""
        return all(stride or n == 1 for n, stride in zip(self.shape, self.strides, strict=True))

    @property
    def layout(self) -> tuple[Any, ...]:
        """Equal for two views that visit the same places in the same order."""
        steps = [(n, stride) for n, stride in zip(self.shape, self.strides, strict=True) if n != 1]
        return self.offset, self.dtype, *steps

    def through(self, rearrange: Callable[[np.ndarray], np.ndarray]) -> View:
        """The view that a NumPy function would make of this one. NumPy does the bookkeeping."""
        # One byte stands for each entry. Only addresses are worked out, and nothing is ever read.
        before = np.lib.stride_tricks.as_strided(_NOWHERE, self.shape, self.strides)
        after = rearrange(before)
        moved = after.ctypes.data - before.ctypes.data
        return replace(self, shape=after.shape, strides=after.strides, offset=self.offset + moved)

    def rows(self, depth: int, reverse: bool) -> View:
        """The row that a loop of this depth is at."""
        whole = self.through(lambda x: x[::-1]) if reverse else self
        size, (step, *strides) = self.dtype.itemsize, whole.strides
        nbytes = math.prod(self.shape[1:]) * size
        buffer = Buffer(nbytes, None, whole.offset * size, self.buffer, step * size, depth)
        return View(buffer, self.dtype, self.shape[1:], tuple(strides))

    def broadcast(self, shape: Shape) -> View:
        own = [stride if n != 1 else 0 for n, stride in zip(self.shape, self.strides, strict=True)]
        return replace(self, shape=shape, strides=(0,) * (len(shape) - len(own)) + tuple(own))

    def once(self) -> View:
        """Without its broadcasting."""
        pairs = zip(self.shape, self.strides, strict=True)
        return replace(self, shape=tuple(n if stride else min(n, 1) for n, stride in pairs))

    def permuted(self, order: Sequence[int]) -> View:
        shape, strides = (tuple(values[i] for i in order) for values in (self.shape, self.strides))
        return replace(self, shape=shape, strides=strides)

    @property
    def mT(self) -> View:
        last = len(self.shape) - 1
        return self.permuted([*range(last - 1), last, last - 1])

    def order(self) -> list[int]:
        """The axes from the slowest to the fastest."""
        moves = [
            abs(s) if s and n != 1 else math.inf
            for n, s in zip(self.shape, self.strides, strict=True)
        ]
        return sorted(range(len(moves)), key=lambda i: -moves[i])
