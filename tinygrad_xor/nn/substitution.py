"""Running a module on other weights than its own, so that it can be differentiated by them."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from ..autograd import Node, Tensor, Value
from ..autograd.mode import current
from ..autograd.node import ancestors
from ..autograd.tensor import as_float, as_tensor
from ..autograd.value import to_values
from ..calls import next_order
from ..errors import ArgumentError, ShapeError, UnsupportedError
from ..trees import flatten, unflatten
from .module import STAND_INS, Module


def functional_call(
    module: Module, parameters: Mapping[str, Any], args: Any = (), kwargs: Any = None
) -> Any:
    """`module(*args, **kwargs)`, with `parameters` in place of its own of the same names.

    The names are those of `state_dict`. The module keeps its own, and uses them for any left out.

    >>> layer = tx.nn.Linear(2, 1)
    >>> tx.grad(lambda p: tx.functional_call(layer, p, ([1, 2],)).sum())(layer.state_dict())
    {'weight': Tensor([[1., 2.]]), 'bias': Tensor([1.])}
    """
    if not isinstance(module, Module) or not isinstance(parameters, Mapping):
        raise UnsupportedError(
            "functional_call takes a Module, and a dict such as its state_dict(), not a "
            f"{type(module).__name__} and a {type(parameters).__name__}."
        )
    state = module.named_state()
    replacements = _replacements(state, parameters)
    given = set(map(id, [*flatten([args, kwargs])[0], *parameters.values()]))
    replaced = replacements.keys() - given
    hidden = {x: name for name, x in state.items() if id(x) in replaced}
    args = args if isinstance(args, tuple) else (args,)
    with substituted(module, replacements):
        return without(hidden, lambda: module(*args, **(kwargs or {})))


@contextlib.contextmanager
def substituted(module: Module, replacements: dict[int, Any]) -> Iterator[None]:
    """For a while, `module` has these in place of the weights whose ids they are under."""
    modules, journal = module.modules(), current().journal
    for part in modules if journal else ():  # which must be able to put back the true weights
        journal.enter(part)
    stand_ins = {id(replacements[id(p)]) for p in module.parameters() if id(p) in replacements}
    with contextlib.ExitStack() as undo:
        undo.callback(STAND_INS.reset, STAND_INS.set(STAND_INS.get() | stand_ins))
        for attributes in map(vars, modules):
            for name, own in attributes.items():
                if (other := _substituted(own, replacements)) is not own:
                    undo.callback(attributes.__setitem__, name, own)
                    attributes[name] = other
        yield


def without(replaced: dict[Any, str], call: Callable[[], Any]) -> Any:
    """`call()`, which must not use these. A closure may hold one that no attribute leads to."""
    start, has_graph = next_order(), current().grad
    # Where no graph would show a use, this does: every op sets its operands' flag to False.
    # Native code, whose flag it is, takes None for False too, and so makes a private copy.
    unseen = [x for x in replaced if isinstance(x, Tensor) and not (has_graph and x.requires_grad)]
    for tensor in unseen:
        tensor._unshared = None  # type: ignore[assignment]
    result = call()
    used: list[Any] = [x for x in unseen if x._unshared is not None]
    for output in (x for x in flatten(result)[0] if isinstance(x, Node)):
        used += [x for x in ancestors(output, differentiable=True, since=start) if x in replaced]
    if used:
        raise UnsupportedError(
            f"The code reaches {replaced[used[0]]!r} other than by the module's attributes, so it "
            "cannot be replaced. Read it as self.name or from model.parameters() each time, not "
            "from a closure."
        )
    return result


def _replacements(own: dict[str, Any], given: Mapping[str, Any]) -> dict[int, Any]:
    """By the id of what each replaces, so that a weight with two names stays tied."""
    if unknown := [name for name in given if name not in own]:
        raise ArgumentError(f"The module has no {unknown}. Its names are {list(own)!r:.300}.")
    found: dict[int, Any] = {}
    firsts: dict[int, str] = {}
    for name, value in given.items():
        first = firsts.setdefault(id(own[name]), name)
        if first == name:
            found[id(own[name])] = _fitted(name, own[name], value)
        elif value is not given[first] and not _is_copy(value, given[first]):
            raise ArgumentError(
                f"{first!r} and {name!r} are one weight. Give only one of them, as "
                "dict(module.named_parameters()) does."
            )
    return found


def _is_copy(value: Any, first: Any) -> bool:
    """`state_dict` gives a tied weight under each of its names, as Tensors on the one array."""
    return as_tensor(value)._value is as_tensor(first)._value


def _fitted(name: str, own: Any, value: Any) -> Any:
    like = as_tensor(own)
    tensor = as_float(value, like.dtype) if like.dtype.kind == "f" else as_tensor(value)
    if tensor.shape != like.shape:
        raise ShapeError(f"{name!r} must have shape {like.shape}, not {tensor.shape}.")
    if isinstance(own, Value):
        return value if isinstance(value, Value) else to_values(tensor)
    return tensor


def _substituted(member: Any, replacements: dict[int, Any]) -> Any:
    """An attribute with its weights replaced, or the very same if it holds none of them."""
    if isinstance(member, np.ndarray) and member.dtype == object:
        other = np.frompyfunc(lambda x: replacements.get(id(x), x), 1, 1)(member)
        return other if any(id(x) in replacements for x in member.flat) else member
    leaves, structure = flatten(member)
    if not any(id(leaf) in replacements for leaf in leaves):
        return member
    return unflatten(structure, [replacements.get(id(leaf), leaf) for leaf in leaves])
