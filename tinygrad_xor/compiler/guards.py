"""Guards: the facts about Python's state that a trace relied on, as one list of quick checks."""

import functools
import pickle
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..autograd.places import Place

MISSING = object()
PLAIN = (type(None), bool, int, float, complex, str, bytes, range, slice, np.generic, np.dtype)


def same(a: Any, b: Any) -> bool:
    """Equal in type and value. Unlike `==`, it tells 1 from 1.0 and 0.0 from -0.0."""
    return type(a) is type(b) and (a == b if type(a) in (int, str, bytes) else repr(a) == repr(b))


def contents(data: Any) -> Any:
    """A snapshot of an array, a frame or a long list, to compare with `==`."""
    if hasattr(data, "__array__") and (array := np.asarray(data)).dtype != object:
        return array.shape, array.dtype, array.tobytes()
    return pickle.dumps(data)


@dataclass
class Guard:
    test: (
        str  # a Python expression. The user's objects and text appear in it only by names of ours.
    )
    subject: str  # what it is about, in the user's words
    place: Place | None = None
    undo: Callable[[], Any] | None = None
    flag: tuple[Any, str] | None = None  # an object and an attribute, if it holds True or False


@dataclass
class Guards:
    each_call: list[Guard] = field(default_factory=list)
    # What only a side effect of the function itself could change in a way that matters.
    around_trace: list[Guard] = field(default_factory=list)
    namespace: dict[str, Any] = field(
        default_factory=lambda: {"same": same, "contents": contents, "MISSING": MISSING}
    )
    _names: dict[int, str] = field(default_factory=dict)

    def name(self, value: Any) -> str:
        """What the tests call `value`."""
        if value is None or value is True or value is False:
            return repr(value)
        name = self._names.setdefault(id(value), f"k{len(self._names)}")
        self.namespace[name] = value
        return name

    def holds(self, expression: str, value: Any) -> str:
        """A test that `expression` still gives `value`: by value if plain, else by identity."""
        name = self.name(value)
        if isinstance(value, PLAIN) and not isinstance(value, bool | None):
            return f"({expression} is {name} or same({expression}, {name}))"
        return f"{expression} is {name}"

    def broken(self, guards: list[Guard], **variables: Any) -> list[Guard]:
        """The guards that do not hold now."""
        namespace = self.namespace | variables
        if _passes(" and ".join(guard.test for guard in guards) or "True", namespace):
            return []
        return [guard for guard in guards if not _passes(guard.test, namespace)]


@functools.lru_cache(maxsize=256)
def compiled(source: str, mode: str) -> Any:
    return compile(source, "<guards>", mode)


def _passes(test: str, namespace: dict[str, Any]) -> bool:
    try:
        return bool(eval(compiled(test, "eval"), namespace))
    except (AttributeError, LookupError, ValueError, TypeError):  # what it looked at is gone
        return False
