"""Ops with several outputs. A node holds one array, so they travel in it end to end."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..errors import ShapeError, UnsupportedError

Function = Callable[..., Any]


class SeveralOutputs(Exception):
    """A forward function has turned out to return a tuple."""


class Pack:
    """The outputs of one call: how to lay them in a row, and take them apart again."""

    __unguarded__ = ()

    def __init__(self, name: str) -> None:
        self._name = name
        self._kind: Any = None  # of tuple, or None for a lone output
        self._layout: list[tuple[tuple[int, ...], np.dtype]] = []

    def forward(self, function: Function) -> Function:
        def packed(*args: Any, **settings: Any) -> Any:
            out = function(*args, **settings)
            if not isinstance(out, tuple):
                return out
            parts = [self._checked(i, part) for i, part in enumerate(out)]
            layout = [(part.shape, part.dtype) for part in parts]
            shapes, before = ([shape for shape, _ in x] for x in (layout, self._layout))
            if not parts or (before and shapes != before):
                raise ShapeError(
                    f"{self._name} must give outputs of the same shapes for arguments of the same "
                    f"shapes, but gave {shapes} after {before}. Keep the shapes, as with np.where."
                )
            self._kind, self._layout = getattr(out, "_make", tuple), layout
            return np.concatenate([part.reshape(-1) for part in parts])

        return packed

    def rule(self, rule: Function) -> Function:
        return lambda g, out, *args, **settings: rule(
            self.unpack(g, cast=False), self.unpack(out), *args, **settings
        )

    def unpack(self, row: Any, cast: bool = True) -> Any:
        if self._kind is None:
            return row
        parts, start = [], 0
        for shape, dtype in self._layout:
            part = row[start : (start := start + math.prod(shape))].reshape(shape)
            parts.append(part.astype(dtype) if cast or dtype.kind == "f" else part)
        return self._kind(parts)

    def _checked(self, position: int, part: Any) -> Any:
        array = np.asarray(part) if isinstance(part, int | float | np.generic) else part
        if not hasattr(array, "dtype") or array.dtype.kind not in "biuf":
            raise UnsupportedError(
                f"Output {position} of {self._name} is a {type(part).__name__}, not an array. If "
                "it is a cache, leave it out: each rule gets the result and the arguments anyway."
            )
        if type(array) is np.ndarray and array.dtype.kind in "iu" and np.any(abs(array) > 2**53):
            raise UnsupportedError(
                f"Output {position} of {self._name} has integers beyond 2**53, which would be "
                "rounded beside the others. Give it an op of its own."
            )
        return array
