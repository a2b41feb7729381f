"""Finds what Python state a function can reach, and guards it.

The walk follows closures, defaults, named globals, containers, attributes and the user's own
helpers. An attribute counts only if reachable code names it, so that a list of losses kept beside
the model does not force a new trace.
"""

import array
import contextvars
import functools
import inspect
import io
import keyword
import random
import sys
import types
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from ..autograd import Tensor, Value
from ..ops.op import Op, Primitive
from . import mentions
from .guards import PLAIN, Guard, Guards, Subject, contents

_LONG = 64  # longer lists of plain data are compared whole, not entry by entry
_REFLECTION = {"getattr", "hasattr", "setattr", "vars", "__dict__", "asdict", "astuple"}
_EMPTY_CELL = types.CellType()
_MAPPINGS = (dict, types.MappingProxyType)

# Things that never change themselves, and the attributes through which they lead on.
_LEADS: dict[Any, tuple[str, ...]] = {
    types.MethodType: ("__self__", "__func__"),
    types.BuiltinMethodType: ("__self__",),
    partial: ("func", "args", "keywords"),
    property: ("fget", "fset"),
    (functools.cached_property, functools.partialmethod): ("func",),
    (staticmethod, classmethod, type(functools.cache(len))): ("__wrapped__",),
    Primitive: ("forward", "rules"),
}


class Reach:
    def __init__(self, roots: dict[str, Any]) -> None:
        self.names: mentions.Mentions = {}
        self._is_settled = False
        while not self._is_settled:
            self._walk(roots)

    def _walk(self, roots: dict[str, Any]) -> None:
        self.guards = Guards()
        self.tensors: dict[int, tuple[Tensor, Subject]] = {}
        self.iterators: list[Subject] = []
        self._seen: dict[int, Any] = {}
        self._unnamed: set[str] = set()  # attributes passed over, for want of a mention so far
        self._pending = deque((value, Subject(path)) for path, value in roots.items())
        while self._pending:
            self._visit(*self._pending.popleft())
        if "random" in self.names:
            for module in (random, np.random):
                self._visit(module, Subject("random", self.names["random"]))
        self._is_settled = self._unnamed.isdisjoint(self.names)

    def _is_named(self, attribute: str) -> bool:
        if attribute in self.names or not _REFLECTION.isdisjoint(self.names):
            return True
        self._unnamed |= {attribute, *_REFLECTION}
        return False

    def _edge(self, code: str, value: Any, subject: Subject, undo: Any, switch: Any = None) -> None:
        """Guard that `code` keeps giving `value`, and go on to what `value` reaches."""
        self.guards.add(self.guards.holds(code, value), subject, undo, switch)
        self._pending.append((value, subject))

    def _visit(self, value: Any, subject: Subject) -> None:
        if isinstance(value, PLAIN) or id(value) in self._seen or type(value) is Op:
            return
        if hasattr(type(value), "__unguarded__"):
            return
        self._seen[id(value)] = value
        leads = next((names for kind, names in _LEADS.items() if isinstance(value, kind)), ())
        if isinstance(value, Tensor):
            tensor = getattr(value, "owner", value)
            self.tensors[id(tensor)] = tensor, subject
        elif isinstance(value, Value):
            self._attributes(value, ["data", "grad"], subject)
        elif isinstance(value, types.FunctionType):
            self._function(value, subject)
        elif isinstance(value, type):
            self._class(value, subject, is_called=True)
        elif leads or hasattr(type(value), "__wrapped__"):
            self._pending += [(getattr(value, lead), subject) for lead in leads or ["__wrapped__"]]
        elif access := _generator_access(value):
            self._generator(*access, subject)
        elif isinstance(value, types.ModuleType):
            public = [name for name in vars(value) if not name.startswith("__")]
            if mentions.is_users_module(value):
                self._attributes(value, [*filter(self._is_named, public)], subject)
        elif isinstance(value, Iterator) and not isinstance(value, io.IOBase):
            self.iterators.append(subject)
        elif isinstance(value, weakref.ref):
            self._edge(f"{self.guards.name(value)}()", value(), subject, None)
        elif isinstance(value, contextvars.ContextVar):
            self._edge(f"{self.guards.name(value.get)}(None)", value.get(None), subject, None)
        elif _is_bulk_data(value):
            test = f"contents({self.guards.name(value)}) == {self.guards.name(contents(value))}"
            self.guards.add(test, subject, _restorer(value))
        else:
            self._entries(value, subject)
            self._object(value, subject)

    def _generator(self, get: Callable[[], Any], put: Callable[..., Any], subject: Subject) -> None:
        state, name = get(), self.guards.name
        test = f"contents({name(get)}()) == {name(contents(state))}"
        self.guards.around_trace.append(Guard(test, subject.aspect("state"), partial(put, state)))

    def _entries(self, box: Any, subject: Subject) -> None:
        name, add = self.guards.name, self.guards.add
        if isinstance(box, tuple):
            self._pending += [(item, subject.then(f"[{i}]")) for i, item in enumerate(box)]
        elif isinstance(box, set):
            add(f"{name(box)} == {name(set(box))}", subject, _restorer(box))
            self._pending += [(item, subject) for item in box]
        elif isinstance(box, _MAPPINGS):
            undo = _restorer(box)
            if all(isinstance(key, PLAIN) for key in box):  # their order too
                add(f"[*{name(box)}] == {name(list(box))}", subject, undo)
            else:
                add(f"len({name(box)}) == {len(box)}", subject, undo)
            for key, item in box.items():
                step = f"[{key!r}]" if isinstance(key, PLAIN) else "[...]"
                self._edge(f"{name(box)}[{name(key)}]", item, subject.then(step), undo)
                self._pending.append((key, subject))
        elif isinstance(box, list | deque | np.ndarray):
            undo, row = _restorer(box), box.flat if isinstance(box, np.ndarray) else box
            add(f"len({name(row)}) == {len(row)}", subject, undo)
            for i in range(len(row)):
                self._edge(f"{name(row)}[{i}]", row[i], subject.then(f"[{i}]"), undo)

    def _function(self, function: types.FunctionType, subject: Subject) -> None:
        code, name, scope = function.__code__, self.guards.name, function.__globals__
        is_open = mentions.is_open(function)
        variables, others = mentions.mentions(code) if is_open else ({}, {})
        self.names = others | {n: variables[n] for n in _REFLECTION & variables.keys()} | self.names
        for variable, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            if variable != "__class__" and cell != _EMPTY_CELL:
                held, where = cell.cell_contents, others.get(variable, subject.place)
                undo = partial(setattr, cell, "cell_contents", held)
                self._edge(f"{name(cell)}.cell_contents", held, Subject(variable, where), undo)
        for variable, where in variables.items():
            if variable in scope:
                undo = partial(scope.__setitem__, variable, scope[variable])
                self._edge(
                    f"{name(scope)}[{name(variable)}]",
                    scope[variable],
                    Subject(variable, where),
                    undo,
                )
            else:
                test = f"{name(variable)} not in {name(scope)}"
                self.guards.add(test, Subject(variable, where), partial(scope.pop, variable, None))
        imported = [
            module for module in others if module in code.co_names and module in sys.modules
        ]
        self._pending += [
            (sys.modules[m], Subject(m, others[m]))
            for m in imported
            if mentions.is_users_module(sys.modules[m])
        ]
        if is_open:
            held = [
                n for n in ("__code__", "__defaults__", "__kwdefaults__") if getattr(function, n)
            ]
            self._attributes(function, [*held, *filter(self._is_named, vars(function))], subject)

    def _object(self, value: Any, subject: Subject) -> None:
        kind, name = type(value), self.guards.name
        if kind.__module__ == "builtins":
            return
        ours = mentions.names_we_use(kind)
        on_class = {
            n: x for base in reversed(kind.__mro__) for n, x in vars(base).items() if n[:2] != "__"
        }
        slots = [
            n for n, x in on_class.items() if inspect.ismemberdescriptor(x) and hasattr(value, n)
        ]
        own = {n: getattr(value, n) for n in slots} | getattr(value, "__dict__", {})
        # A default on the class, such as `training`, can be overridden on the object at any time.
        defaults = [n for n, x in on_class.items() if isinstance(x, PLAIN) and n not in own]
        wanted = [
            n for n in [*own, *defaults]
            if n in ours or (ours and _builds_on_ours(own.get(n))) or self._is_named(n)
        ]  # fmt: skip
        self._attributes(value, wanted, subject)
        if hasattr(value, "__dict__"):
            now, known = name(vars(value)), {*own, *wanted}
            test = f"(len({now}) == {len(vars(value))} or {now}.keys() <= {name(known)})"
            self.guards.add(
                test, subject.aspect("attributes"), partial(_keep_only, vars(value), known)
            )
        self._class(kind, Subject(kind.__name__, subject.place), is_called=False)

    def _class(self, kind: type, subject: Subject, is_called: bool) -> None:
        ours, name = mentions.names_we_use(kind), self.guards.name
        for base in kind.__mro__:
            if mentions.is_our_class(base) or not (mentions.is_users_class(base) or ours):
                continue
            for n, member in vars(base).items():
                if n.startswith("__"):
                    runs = inspect.isfunction(member) and (is_called or n not in mentions.NOT_RUN)
                else:
                    runs = n in ours or self._is_named(n)
                if runs:
                    about, undo = (
                        subject.then(f".{n}", self.names.get(n)),
                        partial(setattr, base, n, member),
                    )
                    self._edge(f"{name(vars(base))}[{name(n)}]", member, about, undo)

    def _attributes(self, owner: Any, attributes: list[str], subject: Subject) -> None:
        name = self.guards.name
        for n in attributes:
            value = getattr(owner, n)
            is_simple = n.isascii() and n.isidentifier() and not keyword.iskeyword(n)
            code = f"{name(owner)}.{n}" if is_simple else f"getattr({name(owner)}, {name(n)})"
            switch = (owner, n) if isinstance(value, bool) else None
            about = subject.then(f".{n}", self.names.get(n))
            self._edge(code, value, about, partial(setattr, owner, n, value), switch)


def _builds_on_ours(value: Any) -> bool:
    """Whether it is, or holds, a Tensor, a Module, an optimizer or the like."""
    if isinstance(value, list | tuple | dict):
        return any(map(_builds_on_ours, value.values() if isinstance(value, dict) else value))
    return any(map(mentions.is_our_class, type(value).__mro__))


def _is_plain_data(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_plain_data, value))
    return isinstance(value, PLAIN)


def _is_bulk_data(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return (len(value) > _LONG or any(isinstance(x, list) for x in value)) and _is_plain_data(
            value
        )
    if isinstance(value, np.ndarray):
        return value.dtype != object
    is_frame = hasattr(type(value), "__array__") and not mentions.is_users_class(type(value))
    return is_frame or isinstance(value, bytearray | array.array)


def _generator_access(value: Any) -> tuple[Callable[[], Any], Callable[..., Any]] | None:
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


def _keep_only(attributes: dict[str, Any], known: set[str]) -> None:
    for name in attributes.keys() - known:
        del attributes[name]


def _restorer(box: Any) -> Callable[[], None] | None:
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
