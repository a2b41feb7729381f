"""The matrix of a linear map, from what it makes of the unit vectors."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ..autograd import Tensor, as_tensor
from ..autograd.mode import is_tracing
from ..autograd.tensor import wrap
from ..errors import CompileError
from ..staging.batching import Batch, Rows, in_chunks
from ..staging.loops import LOOP
from ..staging.program import Body
from ..staging.staged import stage
from ..terminal import Progress
from .rows import FEW_ROWS, by_rows

LinearMap = Callable[..., list[Tensor]]


def matrix_blocks(linear_map: LinearMap, sources: list[Tensor], targets: list[Tensor]) -> list[Any]:
    """Block `[s][t]` has the shape `sources[s].shape + targets[t].shape`."""
    blocks = []
    with Progress("row", sum(x.size for x in sources), False if is_tracing() else None) as bar:
        for position, source in enumerate(sources):

            def alone(seed: Tensor, position: int = position) -> list[Tensor]:
                return linear_map([seed if i == position else None for i in range(len(sources))])

            pieces = [[wrap(np.zeros((0, *x.shape), x.dtype))] for x in targets]
            for count, rows in _images(alone, source):
                bar.advance(count)
                for piece, part in zip(pieces, rows, strict=True):
                    piece.append(part)
            joined = [p[1] if len(p) == 2 else np.concatenate(p) for p in pieces]
            pairs = zip(joined, targets, strict=True)
            blocks.append([x.reshape(source.shape + t.shape).astype(t.dtype) for x, t in pairs])
    return blocks


def _units(source: Tensor, start: Any, count: int) -> Tensor:
    """The unit vectors from `start` on, along a last axis."""
    is_one = np.arange(source.size).reshape(*source.shape, 1) == start + np.arange(count)
    return as_tensor(is_one).astype(source.dtype)


def _unit(source: Tensor, entry: int) -> Tensor:
    return wrap(np.eye(1, source.size, entry, source.dtype).reshape(source.shape))


def _images(linear_map: LinearMap, source: Tensor) -> Iterator[tuple[int, list[Any]]]:
    """Some rows of the matrix at a time, and how many."""
    staged = None
    if source.size > (1 if is_tracing() else FEW_ROWS):
        with contextlib.suppress(CompileError):  # a user's rule may do what no program can
            staged = stage(linear_map, [_unit(source, 0)])
    if staged is None or staged.written:
        for entry in range(source.size):
            yield 1, [y[None] for y in linear_map(_unit(source, entry))]
        return
    program = staged.program
    chunks = in_chunks(program, program.inputs[:1], source.size)

    def rows_from(start: Any, count: int) -> list[Any]:
        batch = Batch(count, by_rows)
        results = batch.evaluate(program, [Rows(_units(source, start, count)), *staged.captured])
        return [np.moveaxis(batch.whole(y), -1, 0) for y in results]

    if not is_tracing() or len(chunks) == 1:
        yield from ((len(rows), rows_from(rows.start, len(rows))) for rows in chunks)
        return
    count = len(chunks[0])  # the last chunk runs over the end, with rows of zeros
    starts = wrap(np.arange(len(chunks)) * count)
    turn = stage(lambda start: rows_from(start, count), [wrap(np.array(0))])
    body = Body(turn.program, 0, 1, len(chunks), reverse=False)
    stacks = LOOP(starts, *turn.captured, body=body)
    yield source.size, [y.reshape(len(chunks) * count, *y.shape[2:])[: source.size] for y in stacks]
