"""What to call the nodes of a graph, and the modules that they were made in."""

import functools
import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from ..autograd import Node
from ..autograd.backward import ancestors
from ..autograd.mode import Scope
from ..errors import UnsupportedError
from ..nn import Module

_MAX_ITEMS = 10_000  # a longer list is data, and is not searched for nodes
_MAX_NESTING = 3


class Names:
    """The names in the graph of `root`, with `names=locals()` for those of plain variables.

    >>> model = tx.nn.Sequential(tx.nn.Linear(2, 1), tx.nn.Tanh())
    >>> y = model(tx.Tensor([1.0, 2.0], label="x"))
    >>> names = Names(y, {"y": y})
    >>> [names.of(node) for node in names.nodes]
    ['0.weight', '0.bias', 'x', None, 'y']
    >>> names.path(y), names.modules["1"]
    (('Sequential', '1'), Tanh())
    """

    def __init__(
        self, root: Node, names: Mapping[str, Any] | None = None, models: Iterable[Module] = ()
    ) -> None:
        if not isinstance(names, Mapping | None):
            raise UnsupportedError(
                f"names takes a dict such as locals(), not a {type(names).__name__}."
            )
        self.nodes = ancestors(root)[::-1]  # oldest first
        self.modules: dict[str, Module] = {}
        self._variables = _variables(names or {})
        self._members: dict[int, tuple[str, tuple[str, ...]]] = {}  # by id: a name and a path
        self._paths: dict[int, tuple[str, ...]] = {id(None): ()}  # by the id of a scope
        self._name_models(models)

    def of(self, node: Node) -> str | None:
        """Its label, else its variable's name, else its name in a module, else None."""
        if node.label not in (None, ""):
            return str(node.label)
        variable = self._variables.get(id(node), (None,))[0]
        member = self._members.get(id(node), (None,))[0]
        # `params[3]` says less than `2.bias`.
        return member if member and (not variable or "[" in variable) else variable

    @functools.cached_property
    def arrays(self) -> dict[str, np.ndarray]:
        """The variables that hold raw arrays of numbers."""
        found = self._variables.values()
        return {name: x for name, x in found if type(x) is np.ndarray and x.dtype.kind in "biuf"}

    def of_array(self, array: np.ndarray) -> str | None:
        """The one variable that holds these numbers. Ops copy raw arrays, so only they can tell."""
        matches = [name for name, x in self.arrays.items() if np.array_equal(x, array)]
        return matches[0] if len(matches) == 1 else None

    def path(self, node: Node) -> tuple[str, ...]:
        """The modules round `node`, outermost first, as keys of `modules`."""
        if node.op is None and id(node) in self._members:
            return self._members[id(node)][1]
        return self._path(node.scope)

    def _path(self, scope: Scope) -> tuple[str, ...]:
        if id(scope) not in self._paths:
            self._paths[id(scope)] = tuple(self._members[id(m)][0] for m in _running(scope))
        return self._paths[id(scope)]

    def _name_models(self, given: Iterable[Module]) -> None:
        scopes = {id(node.scope): node.scope for node in self.nodes}
        called = [module for scope in scopes.values() for module in _running(scope)]
        used = set(map(id, self.nodes))
        variables = [
            x
            for _, x in self._variables.values()
            if isinstance(x, Module) and not used.isdisjoint(map(id, x.parameters()))
        ]
        known = {id(module): module for module in (*given, *called, *variables)}
        inner = {id(part) for module in known.values() for part in module.modules()[1:]}
        models = sorted(known.values(), key=lambda module: id(module) in inner)
        # One model's members go by their `state_dict` keys; several models need telling apart.
        weighted = [m for m in models if id(m) not in inner and m.named_state()]
        for model in models:
            if id(model) not in self._members:
                self._name_members(model, bare=len(weighted) == 1 and model is weighted[0])

    def _name_members(self, model: Module, bare: bool) -> None:
        stem = self._variables.get(id(model), (type(model).__name__,))[0]
        members = list(model._walk())
        own = {key for key, _ in members} if bare else set()
        titles = (stem if n == 1 else f"{stem}{n}" for n in itertools.count(1))
        title = next(name for name in titles if name not in self.modules and name not in own)
        self.modules[title], self._members[id(model)] = model, (title, (title,))
        paths: dict[str, tuple[str, ...]] = {"": (title,)}
        for key, member in members:
            name, owner = key if bare else f"{title}.{key}", key
            while owner not in paths:
                owner = owner.rpartition(".")[0]
            if isinstance(member, Module):
                self.modules[name], paths[key] = member, (*paths[owner], name)
            self._members.setdefault(id(member), (name, paths.get(key, paths[owner])))


def _running(scope: Scope) -> list[Module]:
    modules = []
    while scope is not None:
        module, scope = scope
        modules.append(module)
    return modules[::-1]


def _variables(names: Mapping[str, Any]) -> dict[int, tuple[str, Any]]:
    """Each object's first name, by id. Nobody chose `_`, or a notebook's `Out[3]`, as a name."""
    chosen = [(str(k), x) for k, x in names.items() if not str(k).startswith("_") and k != "Out"]
    found: dict[int, tuple[str, Any]] = {}
    for _ in range(_MAX_NESTING + 1):
        for name, x in chosen:
            if isinstance(x, Node | Module | np.ndarray):
                found.setdefault(id(x), (name, x))
        chosen = [item for name, x in chosen for item in _items(name, x)]
    return found


def _items(name: str, x: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(x, list | tuple | dict) and len(x) <= _MAX_ITEMS:
        for key, item in x.items() if isinstance(x, dict) else enumerate(x):
            if isinstance(item, Node | Module | list | tuple | dict):
                yield f"{name}[{key}]", item
