"""Finds what Python state a function can reach, and guards it.

The walk follows closures, defaults, named globals, containers, attributes and the user's own
helpers. An attribute counts only if reachable code names it, so that a list of losses kept beside
the model does not force a new trace.
"""

import contextvars
import functools
import inspect
import io
import keyword
import random
import sys
import types
import weakref
from collections import ChainMap, UserDict, UserList, deque
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from ..autograd import Tensor, Value
from ..ops.op import Op, Primitive
from . import mentions
from .guards import PLAIN, Guard, Guards, Subject, contents
from .snapshots import generator_access, is_bulk_data, restorer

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
    (type({}.keys()), type({}.values()), type({}.items())): ("mapping",),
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
        self._newcomers: list[set[str]] = []  # for each namespace, names that it must not gain
        self._pending = deque((value, Subject(path)) for path, value in roots.items())
        while self._pending:
            self._visit(*self._pending.popleft())
        if "random" in self.names:
            self._visit(random, Subject("random", self.names["random"]))
        if "random" in self.names or "numpy.random" in sys.modules:  # libraries draw from it too
            self._visit(np.random, Subject("np.random", self.names.get("random")))
        for names in self._newcomers:
            names.update(name.removesuffix("()") for name in self.names)
        self._is_settled = self._unnamed.isdisjoint(self.names)

    def _is_named(self, attribute: str, value: Any) -> bool:
        """`optimizer.step()` is no mention of a counter that is also called `step`."""
        spellings = {attribute, *_REFLECTION, *[f"{attribute}()"] * _may_be_called(value)}
        if self.names.keys().isdisjoint(spellings):
            self._unnamed |= spellings
            return False
        return True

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
        elif access := generator_access(value):
            self._generator(*access, subject)
        elif isinstance(value, types.ModuleType):
            public = [name for name in vars(value) if not name.startswith("__")]
            if mentions.is_users_module(value):
                self._attributes(
                    value, [n for n in public if self._is_named(n, vars(value)[n])], subject
                )
                self._namespace(value, subject)
        elif isinstance(value, Iterator) and not isinstance(value, io.IOBase):
            self.iterators.append(subject)
        elif isinstance(value, weakref.ref):
            self._edge(f"{self.guards.name(value)}()", value(), subject, None)
        elif isinstance(value, contextvars.ContextVar):
            self._edge(f"{self.guards.name(value.get)}(None)", value.get(None), subject, None)
        elif is_bulk_data(value):
            test = f"contents({self.guards.name(value)}) == {self.guards.name(contents(value))}"
            self.guards.add(test, subject, restorer(value))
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
            add(f"{name(box)} == {name(set(box))}", subject, restorer(box))
            self._pending += [(item, subject) for item in box]
        elif isinstance(box, _MAPPINGS):
            undo = restorer(box)
            if all(isinstance(key, PLAIN) for key in box):  # their order too
                add(f"[*{name(box)}] == {name(list(box))}", subject, undo)
            else:
                add(f"len({name(box)}) == {len(box)}", subject, undo)
            for key, item in box.items():
                step = f"[{key!r}]" if isinstance(key, PLAIN) else "[...]"
                self._edge(f"{name(box)}[{name(key)}]", item, subject.then(step), undo)
                self._pending.append((key, subject))
        elif isinstance(box, list | deque | np.ndarray):
            undo, row = restorer(box), box.flat if isinstance(box, np.ndarray) else box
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
            key, about = name(variable), Subject(variable, where)
            if variable in scope:
                undo = partial(scope.__setitem__, variable, scope[variable])
                self._edge(f"{name(scope)}[{key}]", scope[variable], about, undo)
            else:
                self.guards.add(
                    f"{key} not in {name(scope)}", about, partial(scope.pop, variable, 0)
                )
        for imported in sorted(others.keys() & code.co_names & sys.modules.keys()):
            if mentions.is_users_module(sys.modules[imported]):
                self._pending.append((sys.modules[imported], Subject(imported, others[imported])))
        if is_open:
            held = [
                n for n in ("__code__", "__defaults__", "__kwdefaults__") if getattr(function, n)
            ]
            held += [n for n, x in vars(function).items() if self._is_named(n, x)]
            self._attributes(function, held, subject)
            self._namespace(function, subject)

    def _object(self, value: Any, subject: Subject) -> None:
        kind = type(value)
        if kind.__module__ == "builtins":
            return
        ours = mentions.names_we_use(kind)
        used = {"data", "maps"} if isinstance(value, UserDict | UserList | ChainMap) else ours
        on_class = {
            n: x for base in kind.__mro__[::-1] for n, x in vars(base).items() if n[:2] != "__"
        }
        slots = [n for n, x in on_class.items() if inspect.ismemberdescriptor(x)]
        # A default on the class, such as `training`, can be overridden on the object at any time.
        held = {n: x for n, x in on_class.items() if isinstance(x, PLAIN)}
        held |= {n: getattr(value, n) for n in slots if hasattr(value, n)}
        held |= getattr(value, "__dict__", {})
        wanted = [
            n for n, x in held.items()
            if n in used or (ours and _builds_on_ours(x)) or self._is_named(n, x)
        ]  # fmt: skip
        self._attributes(value, wanted, subject)
        if hasattr(value, "__dict__"):
            self._namespace(value, subject, known=wanted, is_closed=True)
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
                    runs = n in ours or self._is_named(n, member)
                if runs:
                    about = subject.then(f".{n}", self.names.get(n))
                    undo = partial(setattr, base, n, member)
                    self._edge(f"{name(vars(base))}[{name(n)}]", member, about, undo)
            if mentions.is_users_class(base):
                self._namespace(base, subject, also=ours)

    def _namespace(
        self, owner: Any, subject: Subject, known: Any = (), also: Any = (), is_closed: bool = False
    ) -> None:
        """Guard against new attributes: any at all if `is_closed`, and otherwise those named."""
        now, before, named = vars(owner), {*vars(owner), *known}, set(also)
        self._newcomers.append(named)

        def newcomers() -> set[str]:
            return now.keys() - before if is_closed else (now.keys() - before) & named

        def undo() -> None:
            for attribute in newcomers():
                delattr(owner, attribute)

        name = self.guards.name
        test = f"(len({name(now)}) == {len(now)} or not {name(newcomers)}())"
        self.guards.add(test, subject.aspect("attributes"), undo)

    def _attributes(self, owner: Any, attributes: list[str], subject: Subject) -> None:
        name = self.guards.name
        for n in attributes:
            value = getattr(owner, n)
            is_simple = n.isascii() and n.isidentifier() and not keyword.iskeyword(n)
            code = f"{name(owner)}.{n}" if is_simple else f"getattr({name(owner)}, {name(n)})"
            switch = (owner, n) if isinstance(value, bool) else None
            about = subject.then(f".{n}", self.names.get(n))
            self._edge(code, value, about, partial(setattr, owner, n, value), switch)


def _may_be_called(value: Any) -> bool:
    return callable(value) or hasattr(type(value), "__get__")


def _builds_on_ours(value: Any) -> bool:
    """Whether it is, or holds, a Tensor, a Module, an optimizer or the like."""
    if isinstance(value, list | tuple | dict):
        return any(map(_builds_on_ours, value.values() if isinstance(value, dict) else value))
    return any(map(mentions.is_our_class, type(value).__mro__))
