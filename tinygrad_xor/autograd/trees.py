"""Nested lists, tuples and dicts, taken apart into their leaves and put together again."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias

# None for a leaf; otherwise the container's type, its keys, and its children's structures.
Structure: TypeAlias = "tuple[Any, tuple[Any, ...], tuple[Structure, ...]] | None"


def flatten(tree: Any) -> tuple[list[Any], Structure]:
    leaves: list[Any] = []
    return leaves, _visit(tree, leaves)


def _visit(tree: Any, leaves: list[Any]) -> Structure:
    if isinstance(tree, dict):
        return type(tree), tuple(tree), tuple([_visit(part, leaves) for part in tree.values()])
    if isinstance(tree, list | tuple):
        return type(tree), (), tuple([_visit(part, leaves) for part in tree])
    leaves.append(tree)
    return None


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
    return kind(*children) if hasattr(kind, "_fields") else kind(children)


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    leaves, structure = flatten(tree)
    return unflatten(structure, map(function, leaves))
