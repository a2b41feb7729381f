"""Code for a `Loop`: choose which axes fill the vector lanes, and nest loops over the rest."""

import functools
import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ...ops import reductions
from ...staging.expansion import uniform_value
from ...staging.program import Var
from . import access, elementwise
from .ir import Function, Index, Vector
from .kernels import Loop
from .views import View

_COMBINE = {
    reductions.total: elementwise.add,
    reductions.amax: elementwise.maximum,
    reductions.amin: elementwise.minimum,
}
_LONG_SUM = 4096  # float32 sums of more entries than this are added up in float64


@dataclass(eq=False)
class Axis:
    length: int
    strides: list[int]  # one for each view
    is_folded: bool
    is_serial: bool


Tile = dict[Axis, int]  # how many entries of each axis one vector holds
Body = Callable[[list[str], Tile, list[Vector]], list[Vector]]


def _axes(loop: Loop, views: list[View]) -> list[Axis]:
    """From the slowest to the fastest, with neighbours merged where every view allows."""
    guide = max(reversed(views), key=lambda view: sum(map(bool, view.strides)), default=None)
    is_guided = guide is not None and not any(view.indices for view in views)
    order = guide.order() if guide and is_guided else range(len(loop.shape))
    axes: list[Axis] = []
    for i in (i for i in order if loop.shape[i] != 1):
        axis = Axis(
            loop.shape[i], [view.strides[i] for view in views], i in loop.folded, i in loop.serial
        )
        outer = axes[-1] if axes else None
        is_alike = outer and (outer.is_folded, outer.is_serial) == (axis.is_folded, axis.is_serial)
        if outer and is_alike and outer.strides == [s * axis.length for s in axis.strides]:
            axis.length *= axes.pop().length
        axes.append(axis)
    return axes


def _offsets(tile: Tile, view: int) -> list[int]:
    steps = [
        range(0, n * axis.strides[view], axis.strides[view]) if axis.strides[view] else [0] * n
        for axis, n in tile.items()
    ]
    return [sum(parts) for parts in itertools.product(*steps)]


class LoopCode:
    def __init__(self, code: Function, loop: Loop, pointers: dict[View, str]) -> None:
        self.code, self.loop = code, loop
        self.views = list(pointers)
        dtypes = [view.dtype for view in self.views] + [i.out.dtype for i in loop.instructions]
        self.width = min(map(code.target.lanes, dtypes), default=1)
        axes = _axes(loop, self.views)
        self.tile = min(self._tiles(axes), key=lambda tile: self._cost(axes, tile))
        # The axes that fill the lanes go innermost, though a fold's own come inside those.
        axes.sort(key=lambda axis: (axis.is_folded, axis in self.tile))
        self.kept = [axis for axis in axes if not axis.is_folded]
        self.folded = [axis for axis in axes if axis.is_folded]
        self._nest(
            self.kept, list(pointers.values()), {}, [], self._fold if loop.fold else self._body
        )

    def _tiles(self, axes: list[Axis]) -> list[Tile]:
        tiles: list[Tile] = [{}]
        for is_folded in (False, True):
            free = [axis for axis in axes if axis.is_folded == is_folded and not axis.is_serial]
            tile: Tile = {}
            for axis in reversed(free):
                room = self.width // math.prod(tile.values())
                if not tile and axis.length >= 4 * room and self._waits:
                    tiles.append({axis: 4 * room})
                if room < 2:
                    break
                tile = {axis: min(room, axis.length)} | tile
                tiles.append(tile)
        return tiles

    @property
    def _waits(self) -> bool:
        """Whether each step mostly waits for the last, so that several vectors at once are free."""
        count = len(self.loop.instructions)
        return count < 4 if self.loop.fold else count > 24 and math.prod(self.loop.shape) > 50_000

    def _cost(self, axes: list[Axis], tile: Tile) -> float:
        def turns(group: list[Axis]) -> int:
            return math.prod(-(-axis.length // tile.get(axis, 1)) for axis in group)

        loop, registers = self.loop, -(-math.prod(tile.values()) // self.width)
        each: float = 1 + loop.steps * registers + bool(loop.fold) * max(registers, 3)
        each += sum(
            access.load_cost(self._lanes(tile, view), self.width) for view in loop.loads.values()
        )
        stores = [access.store_cost(self._lanes(tile, view), self.width) for view in loop.writes]
        across = 3 * math.log2(math.prod(n for axis, n in tile.items() if axis.is_folded))
        ending = 0 if not loop.fold else 1 + across if across else stores[-1]
        each += sum(stores[:-1] if loop.fold else stores)
        return turns(axes) * each + turns([axis for axis in axes if not axis.is_folded]) * ending

    def _lanes(self, tile: Tile, view: View) -> list[int]:
        return _offsets(tile, self.views.index(view))

    def _nest(
        self,
        axes: list[Axis],
        pointers: list[str],
        tile: Tile,
        carried: list[Vector],
        body: Body,
    ) -> list[Vector]:
        if not axes:
            return body(pointers, tile, carried)
        code, axis = self.code, axes[0]
        step = self.tile.get(axis, 1)
        turns, left = divmod(axis.length, step)

        def inner(turn: Index, count: int, carried: list[Vector]) -> list[Vector]:
            moves = zip(pointers, axis.strides, self.views, strict=True)
            moved = [
                code.moved(p, turn, step * stride * view.dtype.itemsize)
                for p, stride, view in moves
            ]
            return self._nest(
                axes[1:], moved, tile | {axis: count} if axis in self.tile else tile, carried, body
            )

        is_outermost = self.kept[:1] == [axis] and turns > 1
        repeat = code.repeat if is_outermost else functools.partial(code.loop, 0)
        carried = repeat(turns, lambda i, values: inner(i, step, values), carried)
        if left and is_outermost:  # whoever takes the last turn also takes what is left over
            code.only_if(code.assign("icmp eq i64 %to, %turns"), lambda: inner("%turns", left, []))
        elif left:
            carried = inner(turns, left, carried)
        return carried

    def _address(self, view: View, pointers: list[str]) -> str:
        pointer = pointers[self.views.index(view)]
        for index, stride in view.indices:
            position = self.code.assign(f"load i64, ptr {pointers[self.views.index(index)]}")
            pointer = self.code.moved(pointer, position, stride * view.dtype.itemsize)
        return pointer

    def _body(self, pointers: list[str], tile: Tile, totals: list[Vector]) -> list[Vector]:
        code, loop = self.code, self.loop
        code.live = math.prod(tile.values())
        lanes = totals[0].lanes if totals else access.round_up(code.live)

        def load(view: View) -> Vector:
            return access.load(
                code, self._address(view, pointers), view.dtype, self._lanes(tile, view), lanes
            )

        values = {var: load(view) for var, view in loop.loads.items()}

        def value(var: Var) -> Vector:
            return values.get(var) or code.constant(uniform_value(var.constant), var.dtype, lanes)  # type: ignore[arg-type]

        for step in loop.instructions:
            values[step.out] = elementwise.emit(step, [value(var) for var in step.reads])
        for var, view in loop.stores[: -1 if totals else None]:
            result = value(var).astype(view.dtype)
            result = elementwise.add(load(view), result) if loop.adds else result
            access.store(result, self._address(view, pointers), self._lanes(tile, view))
        if not totals:
            return []
        total = totals[0]
        updated = _COMBINE[loop.fold](total, value(loop.stores[-1][0]).astype(total.dtype))  # type: ignore[index]
        if code.live < lanes and any(
            axis.is_folded for axis in tile
        ):  # spare lanes stay as they were
            updated = updated.pick([i if i < code.live else lanes + i for i in range(lanes)], total)
        return [updated]

    def _fold(self, pointers: list[str], tile: Tile, carried: list[Vector]) -> list[Vector]:
        fold, out = self.loop.fold, self.loop.writes[-1]
        across = math.prod(n for axis, n in self.tile.items() if axis.is_folded)
        is_long = (
            fold is reductions.total and math.prod(axis.length for axis in self.folded) > _LONG_SUM
        )
        dtype = np.dtype(np.float64) if is_long and out.dtype.kind == "f" else out.dtype
        start = self.code.constant(
            _identity(fold, dtype), dtype, access.round_up(across * math.prod(tile.values()))
        )
        (total,) = self._nest(self.folded, pointers, tile, [start], self._body)
        while across > 1 and total.lanes > 1:
            half = total.lanes // 2
            total = _COMBINE[fold](total.pick(range(half)), total.pick(range(half, 2 * half)))  # type: ignore[index]
        total = total.astype(out.dtype)
        if self.loop.may_overflow:
            self.code.live = math.prod(tile.values())
            self.code.stop_unless(total.is_finite())
        access.store(total, self._address(out, pointers), self._lanes(tile, out))
        return []


def _identity(fold: object, dtype: np.dtype) -> float:
    if fold is reductions.total:
        return 0
    if dtype.kind in "fb":
        ends = (-np.inf, np.inf) if dtype.kind == "f" else (0, 1)
    else:
        ends = np.iinfo(dtype).min, np.iinfo(dtype).max
    return ends[fold is reductions.amin]
