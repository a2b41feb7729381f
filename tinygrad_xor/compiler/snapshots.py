"""Data that guards compare whole, and how to put it back after a refused trace."""

import array
import inspect
import random
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from . import mentions
from .guards import PLAIN

_LONG = 64  # longer lists of plain data are compared whole, not entry by entry


def _is_plain_data(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_plain_data, value))
    return isinstance(value, PLAIN)


def is_bulk_data(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return (len(value) > _LONG or any(isinstance(x, list) for x in value)) and _is_plain_data(
            value
        )
    if isinstance(value, np.ndarray):
        return value.dtype != object
    is_frame = hasattr(type(value), "__array__") and not mentions.is_users_class(type(value))
    return is_frame or isinstance(value, bytearray | array.array)


def generator_access(value: Any) -> tuple[Callable[[], Any], Callable[..., Any]] | None:
    """How to get and set the state of a random generator that is not ours."""
    if value is random or (
        isinstance(value, random.Random) and type(value) is not random.SystemRandom
    ):
        return value.getstate, value.setstate
    home = value.__name__ if inspect.ismodule(value) else type(value).__module__
    if not home.startswith("numpy.random"):
        return None
    if hasattr(value, "get_state"):
        return partial(value.get_state, legacy=False), value.set_state
    bits = getattr(value, "bit_generator", value)
    return partial(getattr, bits, "state"), partial(setattr, bits, "state")


def restorer(box: Any) -> Callable[[], None] | None:
    """A function that gives a container back the contents that it has now."""
    if not isinstance(box, list | dict | set | deque | np.ndarray):
        return None
    saved: Any = box.copy()

    def restore() -> None:
        if isinstance(box, np.ndarray):
            box[...] = saved
        else:
            box.clear()
            (box.update if isinstance(box, dict | set) else box.extend)(saved)

    return restore
