"""Loading and storing a vector whose lanes lie at given offsets. Nothing past them is touched.

Arithmetic runs on a power-of-two number of lanes, or LLVM would fall back to scalars. Memory is
reached with the exact count, which LLVM splits into plain moves: masked ones are slow on some
processors, and a load cannot take its value straight from a masked store.
"""

from collections.abc import Sequence

import numpy as np

from .ir import BOOL, Function, Vector, scalar_type

_BYTE = np.dtype(np.uint8)


def round_up(lanes: int) -> int:
    return 1 << (lanes - 1).bit_length()


def _span(offsets: Sequence[int]) -> int:
    return max(offsets) - min(offsets) + 1


def _is_close(offsets: Sequence[int]) -> bool:
    return _span(offsets) <= (4 * len(offsets) if len(offsets) > 2 else 2)


def load_cost(offsets: Sequence[int], width: int) -> float:
    if not _is_close(offsets):
        half = round_up(len(offsets)) // 2
        return load_cost(offsets[:half], width) + load_cost(offsets[half:], width) + 1
    span = _span(offsets)
    pieces = span // width + (span % width).bit_count()
    return 2 * pieces - 1 + (span > 1 and len(_runs(offsets)) > 1) * -(-len(offsets) // width)


def store_cost(offsets: Sequence[int], width: int) -> float:
    return (
        sum(2 * (len(run) // width + (len(run) % width).bit_count()) for run in _runs(offsets)) - 1
    )


def load(
    code: Function, pointer: str, dtype: np.dtype, offsets: Sequence[int], lanes: int
) -> Vector:
    if dtype == BOOL:
        return load(code, pointer, _BYTE, offsets, lanes).astype(BOOL)
    if not _is_close(offsets):
        half = round_up(len(offsets)) // 2
        low, high = (
            load(code, pointer, dtype, part, half) for part in (offsets[:half], offsets[half:])
        )
        return low.pick(range(2 * half), high).pick([min(i, 2 * half) for i in range(lanes)])
    first, span = min(offsets), _span(offsets)
    address = code.moved(pointer, first, dtype.itemsize)
    block = Vector(
        code,
        code.assign(f"load <{span} x {scalar_type(dtype)}>, ptr {address}, align 1"),
        dtype,
        span,
    )
    padding = [0 if span == 1 else span] * (lanes - len(offsets))
    return block.pick([offset - first for offset in offsets] + padding)


def _runs(offsets: Sequence[int]) -> list[list[int]]:
    """The lanes, in runs that lie next to each other in memory."""
    runs = [[0]]
    for lane in range(1, len(offsets)):
        if offsets[lane] == offsets[lane - 1] + 1:
            runs[-1].append(lane)
        else:
            runs.append([lane])
    return runs


def store(vector: Vector, pointer: str, offsets: Sequence[int]) -> None:
    code = vector.code
    vector = vector.astype(_BYTE) if vector.dtype == BOOL else vector
    for run in _runs(offsets):
        address = code.moved(pointer, offsets[run[0]], vector.dtype.itemsize)
        code.lines.append(f"store {vector.pick(run)}, ptr {address}, align 1")
