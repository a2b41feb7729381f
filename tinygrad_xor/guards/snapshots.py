"""Data that guards compare whole, and how to put it back after a refused trace."""

import contextlib
import pickle
import random
import sys
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from .checks import is_atom
from .mentions import package_of
from .purity import TRUSTED

_LONG = 64  # longer collections of plain data are compared whole, not entry by entry


def _is_plain_data(value: Any) -> bool:
    if type(value) in (list, tuple, dict):
        return all(map(_is_plain_data, value.items() if type(value) is dict else value))
    return is_atom(value)


def is_bulk_data(value: Any) -> bool:
    if type(value) in (list, tuple, dict):
        is_large = len(value) > _LONG or any(type(x) is list for x in value)
        return is_large and _is_plain_data(value)
    if isinstance(value, np.ndarray):
        return value.dtype != object
    return hasattr(type(value), "__array__") and package_of(type(value)) in TRUSTED


def contents(data: Any) -> Any:
    """A snapshot of an array, a frame, a long list or a native object, to compare with `==`."""
    if isinstance(data, np.ndarray):
        return data.shape, data.dtype, np.ndarray.tobytes(data)
    if not hasattr(type(data), "__array__"):
        with contextlib.suppress(TypeError):
            return bytes(memoryview(data))
    return pickle.dumps(data.copy() if hasattr(data, "columns") else data)


def generator_access(value: Any) -> tuple[Callable[[], Any], Callable[..., Any]] | None:
    """How to get and set the state of a random generator that is not ours."""
    if isinstance(value, random.Random) and not isinstance(value, random.SystemRandom):
        return value.getstate, value.setstate
    if "numpy.random" not in sys.modules:
        return None
    if isinstance(value, np.random.RandomState):
        return partial(value.get_state, legacy=False), value.set_state
    bits = value.bit_generator if isinstance(value, np.random.Generator) else value
    if isinstance(bits, np.random.BitGenerator):
        return partial(getattr, bits, "state"), partial(setattr, bits, "state")
    return None


def restorer(box: Any) -> Callable[[], None] | None:
    """A function that gives a container back the contents that it has now."""
    if isinstance(box, np.ndarray | bytearray):
        return partial(box.__setitem__, ... if hasattr(box, "ndim") else slice(None), box.copy())
    if hasattr(type(box), "iloc"):
        return partial(box._update_inplace, box.copy())
    if not isinstance(box, list | dict | set | deque):
        return None
    saved: Any = list(box.items() if isinstance(box, dict) else box)

    def restore() -> None:
        box.clear()
        if isinstance(box, dict):
            for key, item in saved:  # a Counter's `update` would count them
                box[key] = item
        else:
            (box.update if isinstance(box, set) else box.extend)(saved)

    return restore
