"""Finds what Python state a function can reach, and guards it.

The walk follows closures, defaults, named globals, containers, attributes and the user's own
helpers. An attribute counts only if reachable code names it, so that a list of losses kept beside
the model does not force a new trace.
"""

import collections
import dis
import functools
import inspect
import io
import keyword
import random
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ..autograd import Node, Tensor
from ..autograd.places import PACKAGE, Place, is_ours, is_users
from ..ops.op import Op, Primitive
from .guards import MISSING, PLAIN, Guard, Guards, contents

_LONG = 64  # longer containers of plain data are compared whole, not entry by entry
_REFLECTION = {"getattr", "hasattr", "setattr", "vars", "__dict__", "asdict", "astuple"}
_NOT_RUN = {"__init__", "__post_init__", "__repr__", "__dict__", "__weakref__", "extra_repr"}


@functools.lru_cache(maxsize=1024)
def _mentions(code: types.CodeType, filename: str) -> tuple[dict[str, Place], dict[str, Place]]:
    """The globals, and all the other names, in some code: each with its most telling line."""
    found: tuple[dict[str, Place], dict[str, Place]] = ({}, {})
    for instruction in dis.get_instructions(code):
        kind, name = instruction.opname, instruction.argval
        line = instruction.positions and instruction.positions.lineno
        place = filename, line or code.co_firstlineno
        if isinstance(name, types.CodeType):
            for ours, inner in zip(found, _mentions(name, filename), strict=True):
                ours.update(inner | ours)
        elif isinstance(name, str) and "FAST" not in kind and line:
            names = found[0] if "GLOBAL" in kind or kind == "LOAD_NAME" else found[1]
            if name not in names or kind.startswith("STORE"):
                names[name] = place
    return found


def _is_from_here(kind: type) -> bool:
    return kind.__module__.partition(".")[0] == PACKAGE


def _builds_on_ours(value: Any) -> bool:
    """Whether it is, or holds, a Tensor, a Module, an optimizer or the like."""
    if isinstance(value, list | tuple | dict):
        return any(map(_builds_on_ours, value.values() if isinstance(value, dict) else value))
    return any(map(_is_from_here, type(value).__mro__))


def _is_plain_data(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_plain_data, value))
    return isinstance(value, PLAIN)


class Reach:
    def __init__(self, roots: dict[str, Any]) -> None:
        self.names: dict[str, Place] = {}
        count = -1
        while count < len(self.names):  # names found late can open up objects seen early
            count = len(self.names)
            self.guards = Guards()
            self.tensors: dict[int, tuple[Tensor, str]] = {}
            self.iterators: list[Guard] = []
            self._seen: dict[int, Any] = {}
            self._pending = collections.deque((x, path, None) for path, x in roots.items())
            self._visit_shared_generators()
            while self._pending:
                self._visit(*self._pending.popleft())

    def _visit_shared_generators(self) -> None:
        self._generator(
            random.getstate, random.setstate, "Python's random generator", self.names.get("random")
        )
        if "numpy.random" in sys.modules or "random" in self.names:
            self._generator(
                np.random.get_state,
                np.random.set_state,
                "NumPy's random generator",
                self.names.get("random"),
            )

    def _generator(
        self, get: Callable[[], Any], put: Callable[[Any], Any], path: str, place: Place | None
    ) -> None:
        state, name = get(), self.guards.name
        test = f"contents({name(get)}()) == {name(contents(state))}"
        self.guards.around_trace.append(
            Guard(test, f"the state of {path}", place, lambda: put(state))
        )

    def _guard(self, test: str, path: str, place: Place | None, undo: Any = None) -> None:
        self.guards.each_call.append(Guard(test, path, place, undo))

    def _edge(
        self, expression: str, value: Any, path: str, place: Place | None, undo: Any = None
    ) -> None:
        self._guard(self.guards.holds(expression, value), path, place, undo)
        self._pending.append((value, path, place))

    def _visit(self, value: Any, path: str, place: Place | None) -> None:
        if isinstance(value, PLAIN) or id(value) in self._seen or type(value) is Op:
            return
        self._seen[id(value)] = value
        inner: list[Any] = []
        if isinstance(value, Tensor):
            self._tensor(value, path, place)
        elif isinstance(value, Node):
            for attribute in ("data", "grad"):
                self._attribute(value, attribute, path, place)
        elif isinstance(value, types.FunctionType):
            self._function(value, path, place)
        elif isinstance(value, types.MethodType):
            inner = [value.__self__, value.__func__]
        elif isinstance(value, types.BuiltinMethodType):
            inner = [value.__self__]
        elif isinstance(value, functools.partial):
            inner = [value.func, value.args, value.keywords]
        elif isinstance(value, property):
            inner = [value.fget, value.fset]
        elif isinstance(value, functools.cached_property | functools.partialmethod):
            inner = [value.func]
        elif isinstance(value, Primitive):
            inner = [value.forward, value.rules]
        elif isinstance(value, types.ModuleType):
            if is_users(getattr(value, "__file__", None) or "<frozen") or value.__spec__ is None:
                self._attributes(
                    value, [name for name in vars(value) if name in self.names], path, place
                )
        elif isinstance(value, type):
            self._class(value, path, place, constructed=True)
        elif isinstance(value, random.Random) and not isinstance(value, random.SystemRandom):
            self._generator(value.getstate, value.setstate, path, place)
        elif type(value).__module__.startswith("numpy.random"):
            self._generator(value.__reduce__, lambda state: None, path, place)
        elif isinstance(value, Iterator) and not isinstance(value, io.IOBase):
            self.iterators.append(Guard("False", path, place))
        elif hasattr(type(value), "__wrapped__") or isinstance(value, _WRAPPERS):
            inner = [value.__wrapped__]
        else:
            self._data(value, path, place)
        self._pending += [(x, path, place) for x in inner]

    def _tensor(self, tensor: Tensor, path: str, place: Place | None) -> None:
        tensor = getattr(tensor, "owner", tensor)
        self.tensors[id(tensor)] = tensor, path

    def _data(self, value: Any, path: str, place: Place | None) -> None:
        name = self.guards.name
        is_array = hasattr(type(value), "__array__") and getattr(value, "dtype", None) != object
        is_long = isinstance(value, list | tuple) and len(value) > _LONG and _is_plain_data(value)
        if is_array or is_long or isinstance(value, bytearray):
            self._guard(
                f"contents({name(value)}) == {name(contents(value))}", path, place, _restorer(value)
            )
        elif isinstance(value, tuple):
            self._pending += [(x, f"{path}[{i}]", place) for i, x in enumerate(value)]
        elif isinstance(value, list | dict | set | collections.deque | np.ndarray):
            self._container(value, path, place)
        if type(value).__module__ != "builtins" and (not is_array or hasattr(value, "forward")):
            self._object(value, path, place)

    def _container(self, box: Any, path: str, place: Place | None) -> None:
        name, undo = self.guards.name, _restorer(box)
        self._guard(f"len({name(box)}) == {len(box)}", path, place, undo)
        if isinstance(box, set):
            self._guard(f"{name(box)} == {name(set(box))}", path, place, undo)
        elif isinstance(box, dict):
            if len(box) > 1 and not all(isinstance(key, Node) for key in box):
                self._guard(f"[*{name(box)}] == {name(list(box))}", path, place, undo)
            for key, item in box.items():
                label = repr(key) if isinstance(key, PLAIN) else "..."
                self._edge(
                    f"{name(box)}.get({name(key)}, MISSING)"
                    if type(box) is not dict
                    else f"{name(box)}[{name(key)}]",
                    item,
                    f"{path}[{label}]",
                    place,
                    undo,
                )
        else:
            flat = box.flat if isinstance(box, np.ndarray) else box
            for position, item in enumerate(list(flat)):
                self._edge(f"{name(flat)}[{position}]", item, f"{path}[{position}]", place, undo)

    def _function(self, function: types.FunctionType, path: str, place: Place | None) -> None:
        code, name = function.__code__, self.guards.name
        is_open = is_users(code.co_filename) or (
            _uses_us(function) and not is_ours(code.co_filename)
        )
        variables, others = _mentions(code, code.co_filename) if is_open else ({}, {})
        self.names.update(
            others | {n: variables[n] for n in _REFLECTION & variables.keys()} | self.names
        )
        if "random" in variables:
            self.names.setdefault("random", variables["random"])
        for variable, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            value = _cell_value(cell)
            if value is not MISSING and variable != "__class__":
                undo = functools.partial(setattr, cell, "cell_contents", value)
                self._edge(
                    f"{name(cell)}.cell_contents",
                    value,
                    variable,
                    others.get(variable, place),
                    undo,
                )
        scope = function.__globals__
        for variable, where in variables.items():
            value = scope.get(variable, MISSING)
            if value is MISSING:
                self._guard(
                    f"{name(variable)} not in {name(scope)}",
                    variable,
                    where,
                    functools.partial(scope.pop, variable, None),
                )
            else:
                self._edge(
                    f"{name(scope)}[{name(variable)}]",
                    value,
                    variable,
                    where,
                    functools.partial(scope.__setitem__, variable, value),
                )
        if is_open:
            self._guard(f"{name(function)}.__code__ is {name(code)}", f"the code of {path}", place)
            held = [n for n in ("__defaults__", "__kwdefaults__") if getattr(function, n)]
            self._attributes(
                function, held + [n for n in vars(function) if n in self.names], path, place
            )

    def _object(self, value: Any, path: str, place: Place | None) -> None:
        kind, name = type(value), self.guards.name
        own = dict(getattr(value, "__dict__", {}))
        slots = [
            n for k in kind.__mro__ for n, x in vars(k).items() if inspect.ismemberdescriptor(x)
        ]
        own |= {n: getattr(value, n) for n in slots if not n.startswith("__") and hasattr(value, n)}
        reflects, extends_ours = not _REFLECTION.isdisjoint(self.names), _builds_on_ours(value)
        inherited = {n for k in kind.__mro__ if _is_from_here(k) for n in _names_used_by(k)}
        wanted = [
            n for n, x in own.items()
            if reflects or n in self.names or n in inherited or (extends_ours and _builds_on_ours(x))
        ]  # fmt: skip
        # A default on the class, such as `training`, can be overridden on the object at any time.
        wanted += [
            n for n in [*self.names, *sorted(inherited)]
            if n not in own and not n.startswith("__") and isinstance(_on_class(kind, n), PLAIN)
        ]  # fmt: skip
        self._attributes(value, list(dict.fromkeys(wanted)), path, place)
        if hasattr(value, "__dict__"):
            known = {*own, *wanted}
            undo = lambda: [delattr(value, n) for n in vars(value).keys() - known]  # noqa: E731
            new = Guard(
                f"vars({name(value)}).keys() <= {name(known)}",
                f"the attributes of {path}",
                place,
                undo,
            )
            is_closed = _is_from_here(kind) and not hasattr(kind, "__len__") and own
            self.guards.around_trace.append(new)
            if not is_closed and (reflects or extends_ours or not _is_from_here(kind)):
                self._guard(f"len({name(vars(value))}) == {len(vars(value))}", new.subject, place)
                self.guards.each_call[-1].flag = (value, "__dict__")
        self._class(kind, kind.__name__, place, constructed=False)

    def _class(self, kind: type, path: str, place: Place | None, constructed: bool) -> None:
        hooks = {n for k in kind.__mro__ if _is_from_here(k) for n in vars(k)}
        for base in kind.__mro__:
            if _is_from_here(base) or not (hooks or _is_users_class(base)):
                continue
            for n, member in vars(base).items():
                runs = n in hooks or (n.startswith("__") and inspect.isfunction(member))
                is_wanted = (n in self.names or runs) and (constructed or n not in _NOT_RUN)
                is_theirs = _is_users_class(base) or inspect.isfunction(member)
                if is_wanted and is_theirs and (callable(member) or not n.startswith("__")):
                    expression = f"{self.guards.name(vars(base))}[{self.guards.name(n)}]"
                    undo = functools.partial(setattr, base, n, member)
                    self._edge(expression, member, f"{path}.{n}", self.names.get(n, place), undo)

    def _attributes(
        self, owner: Any, attributes: list[str], path: str, place: Place | None
    ) -> None:
        for attribute in attributes:
            self._attribute(owner, attribute, path, place)

    def _attribute(self, owner: Any, attribute: str, path: str, place: Place | None) -> None:
        value, name = getattr(owner, attribute), self.guards.name
        is_simple = (
            attribute.isascii() and attribute.isidentifier() and not keyword.iskeyword(attribute)
        )
        expression = (
            f"{name(owner)}.{attribute}"
            if is_simple
            else f"getattr({name(owner)}, {name(attribute)})"
        )
        undo = functools.partial(setattr, owner, attribute, value)
        self._edge(expression, value, f"{path}.{attribute}", self.names.get(attribute, place), undo)
        if isinstance(value, bool):
            self.guards.each_call[-1].flag = owner, attribute


_WRAPPERS = (staticmethod, classmethod, type(functools.cache(len)))


def _on_class(kind: type, name: str) -> Any:
    return next((vars(base)[name] for base in kind.__mro__ if name in vars(base)), MISSING)


@functools.cache
def _names_used_by(kind: type) -> frozenset[str]:
    """The attributes that one of our classes reads while a model runs."""
    members = [getattr(x, "fget", x) for n, x in vars(kind).items() if n not in _NOT_RUN]
    functions = [inspect.unwrap(x) for x in members if inspect.isfunction(x)]
    return frozenset(name for function in functions for name in function.__code__.co_names)


def _is_users_class(kind: type) -> bool:
    module = sys.modules.get(kind.__module__)
    return (
        module is None
        or kind.__module__ == "__main__"
        or is_users(getattr(module, "__file__", None) or "<frozen")
    )


def _uses_us(function: types.FunctionType) -> bool:
    """An installed module that imports this package holds models, and is walked like the user's."""
    homes = (
        getattr(x, "__name__", "") for x in function.__globals__.values() if inspect.ismodule(x)
    )
    return any(home.partition(".")[0] == PACKAGE for home in homes)


def _cell_value(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return MISSING


def _restorer(box: Any) -> Callable[[], None] | None:
    """A function that gives a container back the contents that it has now."""
    if not isinstance(box, list | dict | set | collections.deque | np.ndarray):
        return None
    saved: Any = box.copy()

    def restore() -> None:
        if isinstance(box, np.ndarray):
            box[...] = saved
        else:
            box.clear()
            box.update(saved) if isinstance(box, dict | set) else box.extend(saved)

    return restore
