"""Guards: the facts about Python's state that a trace relied on, as one list of quick checks."""

import functools
import pickle
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..autograd.places import Place

PLAIN = (type(None), bool, int, float, complex, str, bytes, range, slice, np.generic, np.dtype)


class Subject(NamedTuple):
    """What a guard is about in the user's words, and a line of theirs that mentions it."""

    path: str
    place: Place | None = None

    def then(self, step: str, place: Place | None = None) -> "Subject":
        return Subject(self.path + step, place or self.place)

    def aspect(self, name: str) -> "Subject":
        return Subject(f"the {name} of {self.path}", self.place)


@dataclass
class Guard:
    test: str  # a Python expression, in which the user's objects and text appear only by our names
    subject: Subject
    undo: Callable[[], Any] | None = None
    switch: tuple[Any, str] | None = None  # an object and its attribute that is True or False


def _is_plain(value: Any) -> bool:
    return all(map(_is_plain, value)) if type(value) is tuple else isinstance(value, PLAIN)


def same(a: Any, b: Any) -> bool:
    """Equal in type and value. Unlike `==`, it tells 1 from 1.0 and 0.0 from -0.0."""
    is_exact = isinstance(a, int | str | bytes | np.dtype)
    return type(a) is type(b) and (a == b if is_exact else repr(a) == repr(b))


def contents(data: Any) -> Any:
    """A snapshot of an array, a frame, a long list or a generator's state, to compare with `==`."""
    if type(data) is np.ndarray:
        return data.shape, data.dtype, data.tobytes()
    return pickle.dumps(data.copy() if hasattr(data, "columns") else data)


class Guards:
    def __init__(self) -> None:
        self.each_call: list[Guard] = []
        self.around_trace: list[Guard] = []  # what matters only if the function itself changes it
        self.namespace: dict[str, Any] = {"same": same, "contents": contents}
        self._names: dict[int, str] = {}

    def name(self, value: Any) -> str:
        """What the tests call `value`."""
        if value is None or value is True or value is False:
            return repr(value)
        name = self._names.setdefault(id(value), f"k{len(self._names)}")
        self.namespace[name] = value
        return name

    def add(self, test: str, subject: Subject, undo: Any = None, switch: Any = None) -> None:
        self.each_call.append(Guard(test, subject, undo, switch))

    def holds(self, expression: str, value: Any) -> str:
        """A test that `expression` still gives `value`: by value if plain, else by identity."""
        name = self.name(value)
        if _is_plain(value) and not isinstance(value, bool | None):
            return f"({expression} is {name} or same({expression}, {name}))"
        return f"{expression} is {name}"

    def broken(self, guards: list[Guard], **variables: Any) -> list[Guard]:
        """The guards that do not hold now."""
        namespace = self.namespace | variables
        if _passes(all_of(guards), namespace):
            return []
        return [guard for guard in guards if not _passes(guard.test, namespace)]


def all_of(guards: list[Guard]) -> str:
    return " and ".join([guard.test for guard in guards]) or "True"


GONE = (AttributeError, LookupError, ValueError, TypeError)  # what a guard looked at is not there


@functools.lru_cache(maxsize=512)
def compiled(source: str, mode: str) -> Any:
    return compile(source, "<guards>", mode)


def _passes(test: str, namespace: dict[str, Any]) -> bool:
    try:
        return bool(eval(compiled(test, "eval"), namespace))
    except GONE:
        return False
