"""Which rows each step takes."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ..autograd import Tensor
from ..functional.random import generator, skip
from ..ops.random import uniform
from ..trees import map_leaves


class Cut(NamedTuple):
    """How a step takes its batch from the data, given one row of a table of `Batches`."""

    size: int
    is_whole: bool

    def __call__(self, data: Any, rows: Any) -> Any:
        if not isinstance(data, Tensor):
            return map_leaves(lambda part: self(part, rows), data)
        if self.is_whole:
            return data.copy()
        if np.ndim(rows):
            return data[rows]
        count = len(data) // self.size  # `rows` is the number of a batch, in the data's own order
        return data[: count * self.size].reshape(count, self.size, *data.shape[1:])[rows].copy()

    def indices(self, rows: np.ndarray) -> np.ndarray:
        return rows.copy() if np.ndim(rows) else rows * self.size + np.arange(self.size)


class Batches:
    def __init__(self, rows: int, size: int | None, shuffle: bool, drop_last: bool) -> None:
        self.rows, self.size = rows, min(size or rows, rows)
        self.cut = Cut(self.size, is_whole=self.size == rows)
        self.shuffle = shuffle and not self.cut.is_whole
        self.full, rest = divmod(rows, self.size)
        self.rest = 0 if drop_last else rest
        self.count = self.full + bool(self.rest)
        sizes = np.append(np.full(self.full, self.size), self.rest)[: self.count]
        self.shares = sizes / sizes.sum()

    def upcoming(self, epochs: int) -> list[np.ndarray]:
        """The next epochs' steps, as tables with a row for each: its indices, or its number."""
        end = self.full * self.size
        if self.shuffle:
            orders = uniform(generator.shuffles.numpy(), shape=(epochs, self.rows)).argsort(axis=1)
            full, rest = orders[:, :end].reshape(epochs, self.full, self.size), orders[:, end:]
        else:
            full = np.tile(np.arange(self.full), (epochs, 1))
            rest = np.tile(np.arange(end, end + self.rest), (epochs, 1))
        if not self.rest:
            return [full.reshape(-1, *full.shape[2:])]
        return [table for pair in zip(full, rest[:, None], strict=True) for table in pair]

    def is_short(self, table: np.ndarray) -> bool:
        return table.shape[1:] == (self.rest,)

    def in_order(self) -> Iterator[np.ndarray]:
        """The rows of each whole batch, with no shuffle."""
        return (np.arange(i * self.size, (i + 1) * self.size) for i in range(self.full))

    def advance(self, epochs: int) -> None:
        """Only finished epochs count, however many were shuffled at once."""
        if self.shuffle:
            skip(generator.shuffles, epochs * self.rows)
