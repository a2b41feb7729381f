"""Guards: the facts about Python's state that a trace relied on, as one list of quick checks."""

import functools
import types
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..places import Place

DRAW_WITH_OURS = "Draw with tx.rand or tx.randn, or pass the numbers in."
_ATOMS: set[type] = {type(None), type(...), bool, int, float, complex, str, bytes, range}
_ATOMS |= set(np.sctypeDict.values()) - {np.void, np.object_}
_LAZY_IMPORT = getattr(types, "LazyImportType", None)  # new in Python 3.15


class Subject(NamedTuple):
    """What a guard is about in the user's words, and a line of theirs that mentions it."""

    path: str
    place: Place | None = None

    def then(self, step: str, place: Place | None = None) -> Subject:
        return Subject(self.path + step, place or self.place)

    def aspect(self, name: str) -> Subject:
        return Subject(f"the {name} of {self.path}", self.place)


@dataclass
class Guard:
    test: str  # a Python expression, in which the user's objects and text appear only by our names
    subject: Subject
    undo: Callable[[], Any] | None = None
    switch: tuple[Any, str] | None = None  # an object and its attribute that is True or False
    is_draw: bool = False  # it is about a random generator

    @property
    def change(self) -> str:
        """What a function has done, if this no longer holds after it."""
        path = self.subject.path
        what = path if path.startswith("the ") else f"`{path}`"
        return f"changes {what}" + ", a random generator" * self.is_draw


def is_atom(value: Any) -> bool:
    """Whether it can neither change nor hold anything. An instance of a subclass could."""
    return type(value) in _ATOMS or issubclass(type(value), np.dtype)


def is_lazy(value: Any) -> bool:
    """Whether it stands in for a `lazy import`, which reading it by name would carry out."""
    return type(value) is _LAZY_IMPORT


def is_plain(value: Any) -> bool:
    """Whether it counts by its value, and not by its identity."""
    if type(value) is slice:
        value = value.start, value.stop, value.step
    return all(map(is_plain, value)) if type(value) is tuple else is_atom(value)


def same(a: Any, b: Any) -> bool:
    """Equal in type and value. Unlike `==`, it tells 1 from 1.0 and 0.0 from -0.0."""
    is_exact = isinstance(a, int | str | bytes | np.dtype)
    return type(a) is type(b) and (a == b if is_exact else repr(a) == repr(b))


class Guards:
    def __init__(self) -> None:
        self.each_call: list[Guard] = []
        self.around_trace: list[Guard] = []  # what matters only if the function itself changes it
        self.namespace: dict[str, Any] = {"same": same}
        self._names: dict[int, str] = {}

    def name(self, value: Any) -> str:
        """What the tests call `value`."""
        if value is None or value is True or value is False:
            return repr(value)
        if is_lazy(value):
            return f"{self.name([value])}[0]"
        name = self._names.setdefault(id(value), f"k{len(self._names)}")
        self.namespace[name] = value
        return name

    def add(self, test: str, subject: Subject, undo: Any = None, switch: Any = None) -> None:
        self.each_call.append(Guard(test, subject, undo, switch))

    def holds(self, expression: str, value: Any) -> str:
        """A test that `expression` still gives `value`: by value if plain, else by identity."""
        name = self.name(value)
        if is_plain(value) and not isinstance(value, bool | None):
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
