"""Which of a call's arguments are checked, and how their numbers are read and replaced."""

import contextlib
import numbers
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..autograd import Node, Tensor, Value
from ..errors import ArgumentError
from ..nn import Module
from ..numpy_api.convert import to_array
from ..ops import Array, Shape
from ..places import signature
from ..trees import AnyDict, entries, flatten, unflatten

# The way into an argument that is a nest or a Module: at each level, a key and a position.
Path = tuple[tuple[Any, int], ...]


@dataclass(eq=False)
class Variable:
    """A Tensor, or a run of Values, seen as one flat float64 array."""

    name: str
    position: int | None  # of the argument that holds it; None for the function's own parameters
    leaves: list[Any]
    path: Path = ()
    is_copy: bool = False  # of the user's data, which a closure would go on seeing unmoved

    def __post_init__(self) -> None:
        first = self.leaves[0]
        self.shape: Shape = np.shape(first) if len(self.leaves) == 1 else (len(self.leaves),)
        self.point = self.gather({leaf: leaf._value for leaf in self.leaves})

    def gather(self, values: dict[Any, Array]) -> Array:
        """What `values` holds for the leaves, or zeros, as one flat array."""
        parts = [values[x] if x in values else np.zeros(np.shape(x._value)) for x in self.leaves]
        return np.array(parts, np.float64).ravel()

    @contextlib.contextmanager
    def set_to(self, point: Array) -> Iterator[None]:
        """Put `point` into the leaves themselves, so that a closure over them sees it too."""
        slot = "data" if isinstance(self.leaves[0], Value) else "_value"
        values = point.tolist() if slot == "data" else [point.reshape(self.shape).copy()]
        before = [(getattr(leaf, slot), leaf.grad) for leaf in self.leaves]
        try:
            for leaf, value in zip(self.leaves, values, strict=True):
                setattr(leaf, slot, value)
            yield
        finally:
            for leaf, (value, gradient) in zip(self.leaves, before, strict=True):
                setattr(leaf, slot, value)
                setattr(leaf, "grad" if slot == "data" else "_grad", gradient)


class CheckedArguments:
    """The arguments of a call, with a leaf of the graph in place of each that is checked.

    Tensors that need a gradient, Values and Modules are checked. If there are none, float data is;
    and if there is none of that either, integer data.
    """

    def __init__(self, fn: Callable[..., Any], args: tuple[Any, ...]) -> None:
        self.variables: list[Variable] = []
        self._seen: set[Node] = set()
        self._made: set[Node] = set()  # leaves that stand for arrays and numbers
        owner: Any = getattr(fn, "__self__", getattr(fn, "__wrapped__", fn))
        is_model = isinstance(owner, Module)
        self.modules: list[Module] = []
        if is_model:
            self._add_module(owner, None)
        items = [item for arg in args for item in _items(arg)]
        kinds = {kind_of(item) for item in items}
        wanted = next((kind for kind in ("marked", "f") if kind in kinds), "" if is_model else "i")
        names = parameter_names(fn.forward if isinstance(fn, Module) else fn, len(args))
        self.names = [f"argument {i}" + f" ({name})" * bool(name) for i, name in enumerate(names)]
        self.args = [self._prepare(arg, i, self.names[i], wanted) for i, arg in enumerate(args)]
        if not self.variables:
            raise ArgumentError(
                "There is nothing to check. Pass the arrays, Tensors, Values or Modules that the "
                "gradient is taken of, as in check_gradients(lambda m: loss(m(x), y), model)."
            )

    def as_given(self) -> list[Any]:
        """The arguments as they are now, with arrays and numbers where the user had them."""
        leaves, structure = flatten(self.args)
        plain = [
            x._value.copy()[()] if isinstance(x, Node) and x in self._made else x for x in leaves
        ]
        return unflatten(structure, plain)

    def _prepare(self, arg: Any, position: int, name: str, wanted: str, path: Path = ()) -> Any:
        if isinstance(arg, Module):
            self._add_module(arg, position, path)
        elif _is_container(arg):
            leaves, structure = flatten(arg)
            if leaves and all(isinstance(leaf, Value) for leaf in leaves):
                leaves = [_as_leaf(leaf) for leaf in leaves]
                self._add(name, position, leaves, path)
                return unflatten(structure, leaves)
            keys = [key for key, _ in entries(arg)]
            parts = [
                self._prepare(arg[k], position, f"{name}[{k!r}]", wanted, (*path, (k, i)))
                for i, k in enumerate(keys)
            ]
            return unflatten((type(arg), tuple(keys), (None,) * len(parts)), parts)
        elif kind_of(arg) == wanted:
            leaf = _as_leaf(arg)
            if not isinstance(arg, Node):
                self._made.add(leaf.named(name.partition("(")[2].replace(")", "") or None))
            self._add(name, position, [leaf], path, is_copy=leaf is not arg)
            return leaf
        return arg

    def _add_module(self, module: Module, position: int | None, path: Path = ()) -> None:
        self.modules += module.modules()
        named = module.named_parameters()
        for i, (name, parameter) in enumerate(named):
            if isinstance(parameter, Tensor) and parameter.requires_grad:
                self._add(f"parameter {name}", position, [parameter], (*path, (name, i)))
        values = [parameter for _, parameter in named if isinstance(parameter, Value)]
        self._add(f"{type(module).__name__}.parameters()", position, values, path)

    def _add(
        self, name: str, position: int | None, leaves: list[Any], path: Path, is_copy: bool = False
    ) -> None:
        new = [leaf for leaf in dict.fromkeys(leaves) if leaf not in self._seen]
        self._seen.update(new)
        if new:
            self.variables.append(Variable(name, position, new, path, is_copy))


def _is_container(arg: Any) -> bool:
    """Whether `arg` is a nest of separate things, and not one array written as a list."""
    if not isinstance(arg, list | tuple):
        return isinstance(arg, AnyDict)
    leaves = flatten(arg)[0]
    is_array = leaves and all(isinstance(leaf, numbers.Real) for leaf in leaves)
    return not is_array or hasattr(arg, "_fields") or any(isinstance(x, AnyDict) for x in arg)


def _items(arg: Any) -> Iterator[Any]:
    if _is_container(arg):
        for _, part in entries(arg):
            yield from _items(part)
    else:
        yield arg


def kind_of(item: Any) -> str | None:
    """One of "marked" (it asks for a gradient), "f" (float data), "i" (integer data) and None."""
    if isinstance(item, Module) or (isinstance(item, Node) and item.requires_grad):
        return "marked"
    if isinstance(item, np.ndarray | np.generic) and item.dtype.kind in "SU":
        return None  # names, which are not data
    if isinstance(item, numbers.Real | list | tuple) or hasattr(item, "__array__"):
        kind = (item if isinstance(item, Tensor) else to_array(item)).dtype.kind
        return {"f": "f", "i": "i", "u": "i"}.get(kind)
    return None


def _as_leaf(item: Any) -> Any:
    if isinstance(item, Node) and item.requires_grad and not item.inputs:
        return item
    if isinstance(item, Value):
        return Value(item.data, item.label)
    return Tensor(item, True, np.float64, item.label if isinstance(item, Tensor) else None)


def parameter_names(fn: Callable[..., Any], count: int) -> list[str]:
    """Of the first `count` parameters, with "" for those that have none."""
    try:
        parameters = list(signature(fn).parameters.values())
    except ValueError:  # some built-in functions do not say
        parameters = []
    known = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
    return (known + [""] * count)[:count]
