"""Reading and writing named state, the same way for Tensors and Values."""

from collections.abc import Mapping
from typing import Any

from ..autograd.mode import current, no_grad
from ..autograd.tensor import Tensor, as_tensor, refuse_to_cut
from ..autograd.value import NO_GRADIENT, Value
from ..errors import ArgumentError, Error, ShapeError
from ..trees import flatten


def has_grad(leaf: Any) -> bool:
    return leaf.grad is not None and leaf.grad is not NO_GRADIENT


def clear_grad(leaf: Any) -> None:
    leaf.grad = NO_GRADIENT if isinstance(leaf, Value) else None


def snapshot(live: Mapping[str, Any]) -> dict[str, Tensor]:
    return {name: as_tensor(leaf).detach() for name, leaf in live.items()}


def checked_state(
    live: Mapping[str, Any], given: Mapping[str, Any], strict: bool = True
) -> dict[str, Tensor]:
    """`given`, converted to fit `live`; or an error that names the key which does not."""
    if not isinstance(given, Mapping):
        raise ArgumentError(
            f"A state is a dict, as from state_dict(), not {given!r:.60}. For a file, use tx.load."
        )
    missing = [name for name in live if name not in given]
    unknown = [name for name in given if name not in live]
    if strict and (missing or unknown):
        problems = [f"it lacks {missing}"] if missing else []
        problems += [f"there is no place for {unknown}"] if unknown else []
        raise ArgumentError(
            f"The state does not fit: {' and '.join(problems)}. "
            "Build the same layers as when it was saved."
        )
    return {name: _fitted(name, live[name], given[name]) for name in live if name in given}


def _fitted(name: str, leaf: Any, values: Any) -> Tensor:
    try:
        return as_tensor(leaf)._fitted(values, "It", broadcast=False).detach()
    except Error as error:
        kind = ShapeError if isinstance(error, ShapeError) else ArgumentError
        raise kind(f"The state does not fit at {name!r}. {error}") from error


def load_state(live: Mapping[str, Any], given: Mapping[str, Any], strict: bool = True) -> None:
    for values in flatten(given)[0] if current().in_transform else ():
        refuse_to_cut(values, "Loading a state inside a transform")
    _load(live, given, strict)


@no_grad()
def _load(live: Mapping[str, Any], given: Mapping[str, Any], strict: bool) -> None:
    for name, values in checked_state(live, given, strict).items():
        if isinstance(live[name], Value):
            live[name].data = values.item()
        else:
            live[name].assign(values)
