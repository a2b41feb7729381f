"""Nested lists, tuples and dicts, taken apart into their leaves and put together again."""

import builtins
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from typing import Any

frozendict: Any = getattr(builtins, "frozendict", dict)  # new in Python 3.15, and no kind of dict
AnyDict = dict | frozendict
Nest = AnyDict | list | tuple

# None for a leaf; otherwise the container's type, its keys, and its children's structures.
type Structure = tuple[Any, tuple[Any, ...], tuple[Structure, ...]] | None
_PLAIN_STARTS = [kind.__init__ for kind in (dict, OrderedDict, list, tuple)]


def flatten(tree: Any) -> tuple[list[Any], Structure]:
    leaves: list[Any] = []
    return leaves, _visit(tree, leaves)


def _visit(tree: Any, leaves: list[Any]) -> Structure:
    if not _can_be_rebuilt(tree):
        leaves.append(tree)
        return None
    if isinstance(tree, AnyDict):
        return type(tree), tuple(tree), tuple([_visit(part, leaves) for part in tree.values()])
    return type(tree), (), tuple([_visit(part, leaves) for part in tree])


def _can_be_rebuilt(tree: Any) -> bool:
    """Whether it is a container that holds nothing but its entries."""
    if not isinstance(tree, Nest) or getattr(tree, "__dict__", None):
        return False
    return type(tree).__init__ in _PLAIN_STARTS


def container_types(structure: Structure) -> set[type]:
    if structure is None:
        return set()
    return {structure[0]}.union(*map(container_types, structure[2]))


def unflatten(structure: Structure, leaves: Iterable[Any]) -> Any:
    return _build(structure, iter(leaves))


def _build(structure: Structure, leaves: Iterator[Any]) -> Any:
    if structure is None:
        return next(leaves)
    kind, keys, parts = structure
    children = [_build(part, leaves) for part in parts]
    if issubclass(kind, dict):
        mapping = kind()
        for key, child in zip(keys, children, strict=True):
            mapping[key] = child
        return mapping
    if issubclass(kind, frozendict):
        return kind(zip(keys, children, strict=True))
    return kind(*children) if hasattr(kind, "_fields") else kind(children)


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    leaves, structure = flatten(tree)
    return unflatten(structure, map(function, leaves))


def entries(nest: Any) -> list[tuple[Any, Any]]:
    """Each key or position of a list, tuple or dict, with what it holds. Nothing else has any."""
    if isinstance(nest, AnyDict):
        return list(nest.items())
    return list(enumerate(nest)) if isinstance(nest, list | tuple) else []


def leaves_as(structure: Structure, nest: Any) -> list[Any] | None:
    """What `nest` has where `structure` has its leaves, or None if it is nested otherwise."""
    if structure is None:
        return [nest]
    given, keys = dict(entries(nest)), structure[1] or range(len(structure[2]))
    if not isinstance(nest, Nest) or given.keys() != set(keys):
        return None
    parts = [leaves_as(part, given[key]) for key, part in zip(keys, structure[2], strict=True)]
    return None if None in parts else [leaf for part in parts for leaf in part or ()]


def post_order(
    roots: Iterable[Any], parts_of: Callable[[Any], Any], done: Iterable[Any] = ()
) -> list[Any]:
    """Those that are `done`, and then `roots` and all their parts, each once and after its own."""
    found = dict.fromkeys(done)
    pending = [(root, False) for root in roots][::-1]
    while pending:
        item, is_ready = pending.pop()
        if is_ready:
            found[item] = None
        elif item not in found:
            pending += [(item, True), *((part, False) for part in reversed(parts_of(item)))]
    return list(found)
