"""Taking many steps in one go, one for each leading index of the arguments."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ..autograd import Tensor, as_tensor
from ..errors import ShapeError
from ..trees import flatten, map_leaves, unflatten
from .interrupts import held_interrupts, run_in_pieces
from .launch import MISS
from .variant import Variant


def with_arrays(arguments: Any) -> Any:
    """For `scan`, a list of numbers is an array to step through."""
    if isinstance(arguments, dict):
        return dict(zip(arguments, with_arrays(tuple(arguments.values())), strict=True))
    return tuple(as_tensor(x) if isinstance(x, list | range) else x for x in arguments)


class Scan:
    def __init__(self, leaves: list[Any]) -> None:
        shapes = [x.shape for x in leaves if isinstance(x, np.ndarray | Tensor)]
        lengths = {shape[:1] for shape in shapes}
        if len(lengths) != 1 or lengths & {(), (0,)}:
            raise ShapeError(
                "scan takes one step for each leading index, so it needs arrays whose first axes "
                f"have one length, from 1 up, not shapes {shapes}. Capture what stays the same."
            )
        self.count, self.done = shapes[0][0], 0
        # A copy of each Tensor, since a step might change the original.
        self._leaves = [x.copy() if isinstance(x, Tensor) else x for x in leaves]
        self._parts: list[Any] = []

    def _rows(self, index: Any) -> list[Any]:
        def rows(x: Any) -> Any:
            if isinstance(x, Tensor) and x.requires_grad:
                return x[index]
            array = x._value if isinstance(x, Tensor) else x
            return array[index, ...] if isinstance(array, np.ndarray) else x

        return [rows(x) for x in self._leaves]

    def next_row(self) -> list[Any]:
        return self._rows(self.done)

    def advance(self, variant: Variant) -> Any:
        """Take all the steps that this variant can."""
        count = self.count - self.done if variant.repeats else 1
        taken, failure = 0, None

        def drive(run: Callable[..., None], arrays: tuple[np.ndarray, ...]) -> None:
            nonlocal taken, failure
            try:
                taken = run_in_pieces(functools.partial(run, arrays), count, pressed)
            except Exception as error:
                taken, failure = getattr(error, "step", 0), error
                if not taken:  # otherwise it waits until the good steps are committed
                    raise

        with held_interrupts() as pressed:
            part = variant.call(
                self.next_row(), self._rows(slice(self.done, None)), (count,), drive
            )
            if part is MISS:
                return MISS
            self._parts.append(part if taken == count else _each_tensor(lambda x: x[:taken], part))
            self.done += taken
        if failure:
            raise failure
        return None

    @contextlib.contextmanager
    def noting_progress(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            vars(error).update(step=self.done, results=self.results() if self.done else None)
            error.add_note(f"scan stopped after {self.done} whole steps of {self.count}.")
            raise

    def results(self) -> Any:
        return self._parts[0] if len(self._parts) == 1 else _joined(self._parts)

    def advance_plainly(self, call: Callable[[list[Any]], Any]) -> None:
        """Take one step as a Python loop would, which an outer trace or transform can see."""

        def as_row(x: Any) -> Any:
            return x if x is None or isinstance(x, str) else as_tensor(x)[None]

        row = [x[self.done] if isinstance(x, np.ndarray | Tensor) else x for x in self._leaves]
        self._parts.append(map_leaves(as_row, call(row)))
        self.done += 1


def _each_tensor(function: Callable[[Tensor], Tensor], tree: Any) -> Any:
    return map_leaves(lambda x: function(x) if isinstance(x, Tensor) else x, tree)


def _joined(parts: list[Any]) -> Any:
    columns = zip(*(flatten(part)[0] for part in parts), strict=True)
    joined = [np.concatenate(c) if isinstance(c[0], Tensor) else c[0] for c in columns]
    for whole, part in zip(joined, flatten(parts[-1])[0], strict=True):
        if isinstance(whole, Tensor):
            whole._was_walked = part._was_walked
    return unflatten(flatten(parts[0])[1], joined)
