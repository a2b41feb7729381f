"""Guards on what an object holds other than by attribute: entries, bytes, or a native state."""

import contextvars
import gc
import io
import operator
import sys
import threading
import types
import weakref
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import numpy as np

from ..autograd import Tensor
from ..places import Place
from ..trees import frozendict
from . import purity
from .checks import Guard, Guards, Subject
from .mentions import package_of, words
from .snapshots import contents, generator_access, is_bulk_data, restorer

_ATTRIBUTES_ONLY = (None, types.SimpleNamespace, threading.local, int, float, str, bytes)
_VIEWS: tuple[type, ...] = (
    types.MappingProxyType,
    type({}.keys()),
    type({}.values()),
    type({}.items()),
    slice,
)
_CACHED = type(cache(len))
_FEW = 64
_PASS_IT_IN = "Take what is needed from it outside, and pass that in."


class Insides:
    def __init__(self, guards: Guards) -> None:
        self.guards = guards
        self.refusals: list[tuple[str, str, Place | None]] = []  # each a cause, a fix and a line
        self.compared: set[int] = set()  # the ids of objects whose whole state is guarded
        self.is_foreign = False  # whether something was met that might act unseen

    def follow(self, value: Any, subject: Subject) -> None:
        raise NotImplementedError

    def mention(self, names: dict[str, Place | None]) -> None:
        raise NotImplementedError

    def edge(self, code: str, value: Any, subject: Subject, undo: Any, switch: Any = None) -> None:
        """Guard that `code` keeps giving `value`, and go on to what `value` reaches."""
        self.guards.add(self.guards.holds(code, value), subject, undo, switch)
        self.follow(value, subject)

    def look_inside(self, value: Any, subject: Subject) -> bool:
        """Returns whether the object's attributes may matter as well."""
        kind, name = type(value), self.guards.name
        base = purity.native_base(kind)
        if kind in weakref.ProxyTypes:
            self.follow(value.__repr__.__self__, subject)
            return False
        if access := generator_access(value):
            self._generator(*access, subject)
        elif is_bulk_data(value):
            self._compare(value, subject)
            return isinstance(value, np.ndarray)
        elif isinstance(value, tuple | list | deque | np.ndarray | set | dict):
            self._entries(value, subject)
        elif isinstance(value, frozendict):
            for key, item in frozendict.items(value):
                self.follow(key, subject)
                self.follow(item, subject.then(_step(key)))
        elif isinstance(value, weakref.ref):
            self.edge(f"{name(value)}()", value(), subject, None)
        elif kind is contextvars.ContextVar:
            self.edge(f"{name(value.get)}(None)", value.get(None), subject, None)
            self._held(value, subject)
        elif kind is types.CellType:
            self.edge(f"{name(value)}.cell_contents", value.cell_contents, subject, None)
        elif kind is _CACHED:
            self._cache(value, subject)
        elif base not in _ATTRIBUTES_ONLY:
            self._native(value, base or kind, subject)
            return package_of(kind) not in purity.TRUSTED
        return True

    def _generator(self, get: Callable[[], Any], put: Callable[..., Any], subject: Subject) -> None:
        state, name = get(), self.guards.name
        test = f"{name(contents)}({name(get)}()) == {name(contents(state))}"
        guard = Guard(test, subject.aspect("state"), partial(put, state), is_draw=True)
        self.guards.around_trace.append(guard)

    def _compare(self, value: Any, subject: Subject) -> None:
        name = self.guards.name
        test = f"{name(contents)}({name(value)}) == {name(contents(value))}"
        self.guards.add(test, subject, restorer(value))
        self.compared.add(id(value))

    def _entries(self, box: Any, subject: Subject) -> None:
        name, undo = self.guards.name, restorer(box)
        items = list(box.flat if isinstance(box, np.ndarray) else box)
        is_text = all(type(key) is str for key in items)
        if isinstance(box, dict) and (
            len(box) < 2 if is_text else all(isinstance(x, Tensor) for x in items)
        ):
            self.guards.add(f"len({name(box)}) == {len(box)}", subject, undo)
        elif isinstance(box, dict) and is_text:
            self.guards.add(f"[*{name(box)}] == {name(items)}", subject, undo)
        elif type(box) is list and len(box) <= _FEW:  # quicker, and equal numbers pass
            self.guards.add(f"len({name(box)}) == {len(box)}", subject, undo)
            for i, item in enumerate(box):
                self.guards.add(
                    self.guards.holds(f"{name(box)}[{i}]", item), subject.then(f"[{i}]"), undo
                )
        elif not isinstance(box, tuple):
            row = f"{name(box)}.ravel()" if isinstance(box, np.ndarray) else name(box)
            self.guards.add(f"{name(_holds_just)}({row}, {name(items)})", subject, undo)
        for i, item in enumerate(items):
            self.follow(item, subject if isinstance(box, set | dict) else subject.then(f"[{i}]"))
        if isinstance(box, dict):
            get = f"{name(box)}[{{}}]" if type(box) is dict else f"dict.get({name(box)}, {{}})"
            for key, item in dict.items(box):
                self.edge(get.format(name(key)), item, subject.then(_step(key)), undo)
        if isinstance(box, defaultdict):
            self.edge(f"{name(box)}.default_factory", box.default_factory, subject, None)

    def _cache(self, cached: Any, subject: Subject) -> None:
        """What a user's cache holds must stay, though it may grow. A library's is its affair."""
        self.follow(cached.__wrapped__, subject)
        if not purity.is_users_module(sys.modules.get(cached.__module__)):
            return
        self.is_foreign = True  # so that a second run sees what this one adds
        for part in (part for part in gc.get_referents(cached) if part is not vars(cached)):
            if type(part) is not dict:
                self.follow(part, subject)
                continue
            for key, entry in part.items():
                test = f"{self.guards.name(part.get)}({self.guards.name(key)})"
                self.guards.add(self.guards.holds(test, entry), subject, None)
                if type(entry).__name__ != "_lru_list_elem":  # whose result is among the parts
                    self.follow(entry, subject)

    def _native(self, value: Any, base: type, subject: Subject) -> None:
        """An object whose state Python cannot read attribute by attribute."""
        is_cython = base.__name__ in ("cython_function_or_method", "fused_cython_function")
        is_pure = purity.is_pure_package(package_of(value if is_cython else base))
        is_file = isinstance(value, io.IOBase) and not isinstance(value, io.StringIO | io.BytesIO)
        is_function = callable(value) or hasattr(base, "__get__")
        if isinstance(value, Iterator) and not (
            isinstance(value, io.IOBase) and _is_written(value)
        ):
            self._refuse(
                "draws from the iterator", "Take the next item outside, and pass it in.", subject
            )
        elif is_file or (is_cython and is_pure):  # a use of a file shows as a call
            self.is_foreign = True
        elif is_function and not is_pure:
            self._refuse("may call native code that is not known to be pure,", _PASS_IT_IN, subject)
        elif is_function or isinstance(value, _VIEWS) or _is_immutable(value, base):
            self._held(value, subject)
        else:
            try:
                self._compare(value, subject)
            except Exception:  # an object can refuse to be pickled in any way at all
                self.is_foreign = True
                if not is_pure:
                    self._refuse(
                        f"reads a {base.__name__}, whose state is hidden,", _PASS_IT_IN, subject
                    )

    def _held(self, holder: Any, subject: Subject) -> None:
        """Follow what a method, a partial, a view or the like was made from."""
        if type(holder) is types.BuiltinFunctionType:
            self.is_foreign |= not purity.is_pure(holder, by_user=True)
        own = getattr(holder, "__dict__", None) if purity.is_native_class(type(holder)) else None
        for part in gc.get_referents(holder):
            if type(part) is types.BuiltinFunctionType and not purity.is_pure(part, by_user=True):
                self._refuse(f"calls {part.__name__}() by way of", _PASS_IT_IN, subject)  # unseen
            if isinstance(holder, operator.attrgetter | operator.methodcaller):
                self.mention(dict.fromkeys(words(part), subject.place))
            is_home = type(holder) is types.BuiltinFunctionType and isinstance(
                part, types.ModuleType
            )
            if part is not own and not is_home:
                self.follow(part, subject)

    def _refuse(self, action: str, fix: str, subject: Subject) -> None:
        self.refusals.append((f"it {action} `{subject.path}`", fix, subject.place))


def _step(key: Any) -> str:
    return f"[{key!r}]" if isinstance(key, str | int) else "[...]"


def _holds_just(box: Any, items: list[Any]) -> bool:
    """By identity, since 2 equals 2.0 and an array's `==` gives no one answer."""
    return len(box) == len(items) and all(map(operator.is_, box, items, strict=True))


def _is_written(file: Any) -> bool:
    return file.closed or file.writable()


def _is_immutable(value: Any, base: type) -> bool:
    """What hashes by its value does not change."""
    try:
        return base.__hash__ is not object.__hash__ and base.__hash__(value) is not None  # type: ignore[call-arg]
    except TypeError, ValueError:
        return False
