"""What to call the nodes of a graph, and the modules that they were made in."""

import functools
import itertools
import numbers
from collections.abc import Iterable, Iterator, Mapping
from operator import attrgetter
from typing import Any

import numpy as np

from ..autograd import Node
from ..autograd.mode import Scope
from ..autograd.node import ancestors
from ..calls import Call
from ..errors import UnsupportedError
from ..nn import Module
from ..trees import Nest, entries, frozendict

_MAX_ITEMS = 10_000  # a longer list is data, and is not searched for nodes
_MAX_NESTING = 3


class Names:
    """The names in the graph of `roots`, with `names=locals()` for those of plain variables.

    >>> model = tx.nn.Sequential(tx.nn.Linear(2, 1), tx.nn.Tanh())
    >>> y = model(tx.Tensor([1.0, 2.0], label="x"))
    >>> names = Names([y], {"y": y})
    >>> [names.of(node) for node in names.nodes]
    ['0.weight', '0.bias', 'x', None, 'y']
    >>> names.path(y), names.modules["1"]
    (('Sequential', '1'), Tanh())
    """

    def __init__(
        self,
        roots: list[Node],
        names: Mapping[str, Any] | None = None,
        models: Iterable[Module] = (),
    ) -> None:
        if not isinstance(names, Mapping | None):
            raise UnsupportedError(
                f"names takes a dict such as locals(), not a {type(names).__name__}."
            )
        found = {node: None for root in roots for node in ancestors(root)}
        self.nodes = sorted(found, key=attrgetter("order"))
        self._given = names or {}
        self.modules: dict[str, Module] = {}
        self._variables = _variables(names or {})
        self._members: dict[int, tuple[str, tuple[str, ...]]] = {}  # by id: a name and a path
        self._paths: dict[int, tuple[str, ...]] = {id(None): ()}  # by the id of a scope
        lists = [
            (k, x) for k, x in self._given.items() if type(x) in (list, tuple, dict, frozendict)
        ]
        self._drop_leftovers(lists, Module)
        self._name_models(models)
        outermost = [x for x in self.modules.values() if len(self._members[id(x)][1]) == 1]
        self._drop_leftovers([*(("", x.parameters()) for x in outermost), *lists], Node)

    def of(self, node: Node) -> str | None:
        """Its label, else its variable's name, else its name in a module, else None."""
        if node.label not in (None, ""):
            return str(node.label)
        variable = self._variables.get(id(node), (None,))[0]
        member = self._members.get(id(node), (None,))[0]
        # `params[3]` says less than `2.bias`.
        return member if member and (not variable or "[" in variable) else variable

    def is_chosen(self, node: Node | Module) -> bool:
        """Whether the user gave it a name of its own, and not just a place in a model or a list."""
        variable = self._variables.get(id(node), ("[",))[0]
        return getattr(node, "label", None) not in (None, "") or "[" not in variable

    @property
    def numbers(self) -> dict[str, float]:
        """The variables that hold plain numbers."""
        given = self._given.items()
        return {str(k): x for k, x in given if isinstance(x, numbers.Real) and -1e300 < x < 1e300}  # type: ignore[misc, operator]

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
            self._paths[id(scope)] = tuple(self._members[id(m)][0] for m, _ in running(scope))
        return self._paths[id(scope)]

    def _name_models(self, given: Iterable[Module]) -> None:
        scopes = {id(node.scope): node.scope for node in self.nodes}
        called = [module for scope in scopes.values() for module, _ in running(scope)]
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

    def _drop_leftovers(self, lists: list[tuple[str, Any]], kind: type) -> None:
        """After `for p in parameters`, `p` still holds the last one. That is not its name."""
        ends = [_last_two(name, x) for name, x in lists if 2 <= len(x) <= _MAX_ITEMS]
        for end in sorted(ends, key=len):  # the outermost list has the last word
            for before, last, place in end:
                if all(isinstance(x, kind) and not getattr(x, "op", None) for x in (before, last)):
                    self._rename(last, place, before)

    def _rename(self, last: Any, place: str, before: Any) -> None:
        variable, member = (x.get(id(last), ("",))[0] for x in (self._variables, self._members))
        is_apt = variable[:1].lower() == member.rpartition(".")[2][:1]  # as `b` is, for a bias
        if variable and not (is_apt or self.is_chosen(before)):
            del self._variables[id(last)]
            if not place.startswith("["):
                self._variables[id(last)] = place, last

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


def running(scope: Scope) -> list[tuple[Module, int]]:
    """The modules in a scope, outermost first, each with a number that is the same for one run."""
    found = []
    while scope is not None:
        if type(scope[0]) is not Call:
            found.append((scope[0], id(scope)))
        scope = scope[1]
    return found[::-1]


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


def _last_two(name: str, items: Any) -> list[tuple[Any, Any, str]]:
    """What stands at the same place in a list's last two items, and that place in the last."""
    (_, before), (key, last) = entries(items)[-2:]
    found, pairs = [], [(before, last, f"{name}[{key}]")]
    for _ in range(_MAX_NESTING):
        found += pairs
        pairs = [
            (x, y, place)
            for first, second, stem in pairs
            for (_, x), (place, y) in zip(_items("", first), _items(stem, second), strict=False)
        ]
    return found


def _items(name: str, x: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(x, Nest) and len(x) <= _MAX_ITEMS:
        for key, item in entries(x):
            if isinstance(item, Node | Module | Nest):
                yield f"{name}[{key}]", item
