"""Guards the Python state that a function relies on, as its code comes to run.

Each piece of code is read just before it starts, so nothing has changed yet. Its globals and its
closure are guarded, and so is whatever those hold. An attribute counts only once running code has
named it, so that a list of losses kept beside the model does not force a new trace.
"""

import inspect
import keyword
import sys
import threading
import types
from collections import defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from ..autograd import Tensor, Value
from ..ops.op import Op, Primitive
from ..places import PACKAGE, Place, is_users, package_in, users_place
from ..trees import entries
from . import purity
from .checks import Guard, Guards, Subject, is_atom, is_lazy
from .insides import Insides
from .members import (
    import_if_lazy,
    is_intercepted,
    is_method,
    is_submodule,
    may_be_called,
    own_attributes,
    slots_of,
)
from .mentions import WHOLE, mentions, names_we_use, package_of, words

# Code that mentions one of these may look up any attribute.
_REFLECTION = {
    "getattr", "hasattr", "setattr", "vars", "dir", "repr", "__dict__", "__getstate__",
    "__reduce_ex__", "attrgetter", "methodcaller", "pickle",
}  # fmt: skip
_EMPTY_CELL = types.CellType()
_LONGEST_TEMPLATE = 1000  # characters of a string that may be a template such as "{0.rate}"


@dataclass
class _Namespace:
    """The attributes of one object that have no guard yet."""

    unnamed: dict[str, Any]
    guard: Callable[[str, Any], None]
    owner: Any
    package: str | None  # whose reflection opens it, besides the user's; None if nobody's does

    def open(self, names: Any) -> None:
        for name in [name for name in self.unnamed if name in names]:
            self.guard(name, self.unnamed.pop(name))

    def open_named(self, named: dict[str, Any], called: set[str]) -> None:
        """`optimizer.step()` is no mention of a counter that is also called `step`."""
        if WHOLE in named and isinstance(self.owner, types.SimpleNamespace):
            self.open(self.unnamed)  # its `==` and its text are native code, which names nothing
        methods = {n for n in self.unnamed.keys() & called if may_be_called(self.unnamed[n])}
        if names := methods | (self.unnamed.keys() & named.keys()):
            self.open(names)


class Reach(Insides):
    def __init__(self, guards: Guards, adopt: Callable[[Value], bool] | None = None) -> None:
        """`adopt` may take a Value's numbers for state, which then need no guard."""
        super().__init__(guards)
        self._adopt = adopt
        self.tensors: dict[int, tuple[Tensor, Subject]] = {}
        self.names: dict[str, Place | None] = {}  # the attributes that running code has named
        self.known: dict[int, list[Callable[[], None]]] = defaultdict(list)  # by a code's id
        self._called: set[str] = set()  # those that it has named only to call them
        self._reflecting: set[str] = set()  # packages, and "" for the user's code
        self._running: dict[tuple[int, int], Any] = {}  # by the ids of a code and of its globals
        self._has_run: set[int] = set()
        self._namespaces: dict[int, _Namespace] = {}  # by the owner's id
        self._seen: dict[int, Any] = {}
        self._pending: deque[tuple[Any, Subject]] = deque()

    def follow(self, value: Any, subject: Subject) -> None:
        self._pending.append((value, subject))

    def begin(self, fn: Any, others: list[tuple[str, Any]]) -> None:
        """Start from a function, and from what it is given."""
        self.follow(fn, Subject(getattr(fn, "__name__", "self")))
        for name, value in others:
            self.follow(value, Subject(name))
        if "numpy.random" in sys.modules:  # libraries draw from it unseen
            self.follow(sys.modules["numpy.random"].mtrand._rand, Subject("np.random"))
        self.settle()

    def settle(self) -> None:
        """Guard all that has been found, and all that it leads to."""
        while self._pending:
            self._visit(*self._pending.popleft())

    def mention(self, names: dict[str, Place | None]) -> None:
        new = {n: place for n, place in names.items() if n not in self.names}
        called = {n.removesuffix("()") for n in new if n.endswith("()")}
        self.names |= new
        self._called |= called
        for namespace in self._namespaces.values() if new else ():
            namespace.open_named(new, called)

    def enter(self, frame: types.FrameType) -> None:
        """The code of `frame` is about to run."""
        code, scope = frame.f_code, frame.f_globals
        found, is_library = mentions(code), not is_users(code.co_filename)
        if (id(code), id(scope)) not in self._running:
            self._running[id(code), id(scope)] = code, scope
            self._read(frame, is_library)
        if not _REFLECTION.isdisjoint([*found.variables, *found.attributes]):
            self._reflect(frame, is_library)
        self.settle()

    def _read(self, frame: types.FrameType, is_library: bool) -> None:
        code, scope, caller = frame.f_code, frame.f_globals, users_place(frame)
        variables, attributes, imports = (
            {n: caller if is_library else (code.co_filename, line) for n, line in lines.items()}
            for lines in mentions(code)
        )
        self.mention(attributes)
        if "__globals__" in attributes and not is_library:
            fix = "Name the variable itself."
            self.refusals.append(("it reads __globals__", fix, attributes["__globals__"]))
        for variable, place in variables.items():
            self._global(frame, variable, Subject(variable, place), is_library)
        modules = [*imports, str(scope.get("__package__"))] if imports else []
        if "modules" in attributes and not is_library:  # `sys.modules[name]` may be any of them
            modules = [n for n, module in sys.modules.items() if purity.is_users_module(module)]
        for module in (module for module in modules if sys.modules.get(module)):
            self.follow(sys.modules[module], Subject(module, imports.get(module)))
        for inner in filter(inspect.iscode, code.co_consts):
            self.known.setdefault(id(inner), [])
        self._has_run.add(id(code))
        while self.known[id(code)]:
            self.known[id(code)].pop()()

    def _global(self, frame: types.FrameType, name: str, about: Subject, is_library: bool) -> None:
        scope, spell = frame.f_globals, self.guards.name
        if name not in scope and not is_library:
            self.guards.add(
                f"{spell(name)} not in {spell(scope)}", about, partial(scope.pop, name, 0)
            )
            is_added = name in frame.f_builtins and package_of(frame.f_builtins[name]) != "builtins"
            scope = frame.f_builtins if is_added else scope
        if name in scope:
            import_if_lazy(scope, name)
            undo = partial(scope.update, {name: scope[name]})
            self.edge(f"{spell(scope)}[{spell(name)}]", scope[name], about, undo)

    def _reflect(self, frame: types.FrameType, is_library: bool) -> None:
        """A library may then read all of its own objects and its arguments, and a user anything."""
        package = package_in(frame.f_globals) * is_library
        if package not in self._reflecting:
            self._reflecting.add(package)
            for namespace in filter(self._is_reflected, self._namespaces.values()):
                namespace.open(namespace.unnamed)
        for given in frame.f_locals.values() if is_library else ():
            if (argument := self._namespaces.get(id(given))) and argument.package:
                argument.open(argument.unnamed)

    def _is_reflected(self, namespace: _Namespace) -> bool:
        openers = ("", namespace.package)
        return namespace.package is not None and not self._reflecting.isdisjoint(openers)

    def _once_it_runs(self, code: types.CodeType, action: Callable[[], None]) -> None:
        if id(code) in self._has_run:
            action()
        else:
            self.known[id(code)].append(action)

    def _visit(self, value: Any, subject: Subject) -> None:
        kind = type(value)
        if kind is str and "{" in value and len(value) < _LONGEST_TEMPLATE:
            self.mention(dict.fromkeys(words(value), subject.place))
        if is_atom(value) or id(value) in self._seen or kind is Op or value is sys.modules:
            return
        if is_lazy(value):  # which no running code names, or which cannot be imported
            return
        self._seen[id(value)] = value
        if hasattr(kind, "__unguarded__"):  # ours, and it says what to follow in its stead
            self._pending += [(getattr(value, name), subject) for name in kind.__unguarded__]
        elif kind is types.FunctionType:
            self._function(value, subject)
        elif issubclass(kind, type):
            self._class(value, subject)
        elif issubclass(kind, types.ModuleType):
            self._module(value, subject)
        elif issubclass(kind, Tensor):
            self._tensor(getattr(value, "owner", value), subject)
        elif kind is Value:
            for name in () if self._adopt and self._adopt(value) else ("data", "grad"):
                self._attribute(value, subject, name, getattr(value, name))
        elif kind is Primitive:
            self._pending += [(value.forward, subject), (value.rules, subject)]
        elif self.look_inside(value, subject):
            self._object(value, subject)

    def _tensor(self, tensor: Tensor, subject: Subject) -> None:
        if id(tensor) not in self.tensors:
            self.tensors[id(tensor)] = tensor, subject
            undo = partial(setattr, tensor, "requires_grad", tensor.requires_grad)
            test = f"{self.guards.name(tensor)}._requires_grad is {tensor.requires_grad}"
            self.guards.add(test, subject.then(".requires_grad"), undo, (tensor, "requires_grad"))
            if package_of(type(tensor)) != PACKAGE:
                self._object(tensor, subject)
            else:
                guard = partial(self._attribute, tensor, subject)
                self._watch(_Namespace({"label": tensor.label}, guard, tensor, None))

    def _function(self, function: types.FunctionType, subject: Subject) -> None:
        def guard_closure() -> None:
            cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
            for variable, cell in cells:
                if variable != "__class__" and cell != _EMPTY_CELL:
                    about = Subject(variable, self.names.get(variable) or subject.place)
                    undo = partial(setattr, cell, "cell_contents", cell.cell_contents)
                    self.edge(f"{self.guards.name(cell)}.cell_contents", undo.args[2], about, undo)

        def guard_all() -> None:
            guard_closure()
            for name in "__code__", "__defaults__", "__kwdefaults__":
                if getattr(function, name):
                    self._attribute(function, subject, name, getattr(function, name))

        if _is_trusted(function):
            return guard_closure()  # as a decorator, it may hold something of the user's
        self._once_it_runs(function.__code__, guard_all)
        guard = partial(self._attribute, function, subject)
        self._watch(_Namespace(dict(vars(function)), guard, function, ""))
        if is_users(function.__code__.co_filename):
            self._once_it_runs(function.__code__, partial(self._newcomers, function, subject))

    def _module(self, module: types.ModuleType, subject: Subject) -> None:
        is_users = purity.is_users_module(module)
        members = {n: x for n, x in vars(module).items() if not n.startswith("__")}
        guard = partial(self._attribute, module, subject)
        self._watch(_Namespace(members, guard, module, "" if is_users else None))
        if is_users:
            self._newcomers(module, subject)
        if module.__name__ == "numpy.random":  # libraries draw from it unseen
            self.follow(module.mtrand._rand, Subject("np.random", subject.place))

    def _object(self, value: Any, subject: Subject) -> None:
        kind, package = type(value), package_of(type(value))
        own = own_attributes(value)
        if own is None and purity.is_native_class(kind):
            return
        members = slots_of(value) | (own or {})
        ours = set() if isinstance(value, Tensor) else names_we_use(kind)
        namespace = _Namespace(members, partial(self._attribute, value, subject), value, package)
        is_unseen = any(map(_is_never_read, kind.__mro__))
        namespace.open(
            {n for n, x in members.items() if is_unseen or n in ours or (ours and _is_ours(x))}
        )
        self._watch(namespace)
        if own is not None:
            self._newcomers(value, subject, is_closed=True)
        if purity.is_users_class(kind):
            name = self.guards.name
            self.guards.add(f"type({name(value)}) is {name(kind)}", subject.aspect("class"))
        self.follow(kind, Subject(kind.__name__, subject.place))

    def _class(self, kind: type, subject: Subject) -> None:
        package = package_of(kind)
        for base in (type(kind), *kind.__bases__):
            if package != PACKAGE or package_of(base) == PACKAGE:
                self.follow(base, Subject(base.__name__, subject.place))
        if purity.is_native_class(kind):
            self.is_foreign |= not purity.is_pure_package(package)
            return
        if _is_never_read(kind):
            clocks = {n: x for n, x in vars(kind).items() if n in purity.CLOCKS}
            return self._watch(_Namespace(clocks, partial(self._clock, subject), kind, None))
        members = dict(vars(kind))

        def guard(name: str, member: Any) -> None:
            code = f"{self.guards.name(vars(kind))}[{self.guards.name(name)}]"
            about = subject.then(f".{name}", self.names.get(name))
            self.edge(code, member, about, partial(type.__setattr__, kind, name, member))

        if package == PACKAGE:  # only a method that has been patched could matter
            methods = {n: x for n, x in members.items() if inspect.isroutine(x) and n[0] != "_"}
            namespace = _Namespace(methods, guard, kind, None)
            namespace.open({"forward"})
            return self._watch(namespace)
        ours, namespace = names_we_use(kind), _Namespace(members, guard, kind, package)
        for name, member in list(members.items()):
            if type(member) is types.FunctionType and not _is_trusted(member):
                self._once_it_runs(member.__code__, partial(namespace.open, [name]))
            elif name.startswith("__") and is_method(member):  # Python calls it by no name
                namespace.open([name])
            elif name.startswith("__") or inspect.ismemberdescriptor(member):
                del members[name]
        namespace.open(ours)
        self._watch(namespace)
        if purity.is_users_class(kind):
            self._newcomers(kind, subject, also=ours)

    def _clock(self, subject: Subject, name: str, _: Any) -> None:
        about = subject.then(f".{name}", self.names.get(name))
        self._refuse("reads the clock with", "Do it outside, and pass the result in.", about)

    def _watch(self, namespace: _Namespace) -> None:
        if self._is_reflected(namespace):
            namespace.open(namespace.unnamed)
        namespace.open_named(self.names, self._called)
        self._namespaces[id(namespace.owner)] = namespace

    def _newcomers(
        self, owner: Any, subject: Subject, also: Any = (), is_closed: bool = False
    ) -> None:
        """Guard against new attributes: any at all if `is_closed`, and otherwise those named."""
        before, names, called = set(vars(owner)), self.names, self._called
        reflecting = self._reflecting

        def newcomers() -> list[str]:
            new = vars(owner).keys() - before - {"__slotnames__", "__warningregistry__"}
            new = {name for name in new if not is_submodule(owner, name)}  # no import is undone
            if is_closed or "" in reflecting:
                return list(new)
            return [n for n in new if n in names or n in called or n in also or n[:2] == "__"]

        def undo() -> None:
            for attribute in newcomers():
                if isinstance(owner, type):
                    delattr(owner, attribute)
                else:
                    del vars(owner)[attribute]

        name = self.guards.name
        held = (
            f"{name(owner)}.__dict__" if isinstance(owner, threading.local) else name(vars(owner))
        )
        test = f"(len({held}) == {len(before)} or not {name(newcomers)}())"
        self.guards.add(test, subject.aspect("attributes"), undo)

    def _attribute(self, owner: Any, subject: Subject, attribute: str, value: Any) -> None:
        name, held = self.guards.name, own_attributes(owner) or {}
        if is_lazy(value) and (attribute in self.names or attribute in self._called):
            import_if_lazy(held, attribute)
            value = held.get(attribute, value)
        is_simple = attribute.isascii() and attribute.isidentifier()
        if attribute not in held:  # a slot
            undo = partial(object.__setattr__, owner, attribute, value)
        else:
            undo = partial(held.update, {attribute: value})
            is_simple &= not (is_lazy(value) or is_intercepted(type(owner), attribute))
        if is_simple and not keyword.iskeyword(attribute):
            code = f"{name(owner)}.{attribute}"
        elif attribute in held:
            code = f"{name(owner)}.__dict__[{name(attribute)}]"
        else:
            code = f"getattr({name(owner)}, {name(attribute)})"
        about = subject.then(f".{attribute}", self.names.get(attribute))
        self.edge(code, value, about, undo, (owner, attribute) if type(value) is bool else None)

    def reseeds(self) -> list[Guard]:
        """A function that seeds a generator may happen to leave it as it was, this time."""
        return self.guards.around_trace if "seed" in self._called else []


def _is_trusted(function: types.FunctionType) -> bool:
    return purity.is_trusted(function.__code__, function.__globals__)


def _is_never_read(kind: type) -> bool:
    """Whether it is a trusted library's class, whose code may use any attribute unseen."""
    return package_of(kind) in ("numpy", "pandas") and not purity.is_native_class(kind)


def _is_ours(value: Any) -> bool:
    """Whether it is, or holds, a Tensor, a Module, an optimizer or the like."""
    holds = any(_is_ours(item) for _, item in entries(value))
    return holds or PACKAGE in map(package_of, type(value).__mro__)
