"""Gradients of some nodes by some others, with no `.grad` involved."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..autograd.backward import collect, pull_as_arrays
from ..autograd.mode import is_tracing, using
from ..autograd.node import Node, ancestors
from ..autograd.tensor import Tensor, as_float, pull_as_tensors, wrap
from ..ops import Op, arithmetic
from ..ops.op import quiet

Seeds = Sequence[Tensor | None]  # a gradient for each output, or None for zeros


def variable(x: Any) -> Tensor:
    """A node of this derivative's own, so that no other use of `x` is mistaken for it."""
    node = arithmetic.identity(as_float(x))
    node.requires_grad = True
    node.logits = None  # or a loss would send its gradient round this variable
    return node


@quiet
def pull_back(
    outputs: Sequence[Tensor], seeds: Seeds, variables: list[Tensor], record: bool
) -> list[Tensor]:
    """The gradient of `Σ outputs · seeds` at each variable. With `record`, it has a graph too."""
    on_tensors, found = record or is_tracing(), {}
    pairs = zip(outputs, seeds, strict=True)
    seeded = [(y, g if on_tensors else g._value) for y, g in pairs if g is not None]
    if seeded and variables:
        root, seed = seeded[0] if len(seeded) == 1 else (_joined(seeded), 1.0)
        pull = pull_as_tensors if on_tensors else pull_as_arrays
        with using(grad=record):
            nodes = _between(root, variables)
            for node, g in collect(nodes, seed, set(variables), pull).items() if nodes else ():
                found[node] = arithmetic.identity(g) if on_tensors else wrap(np.array(g))
    return [found[x] if x in found else wrap(np.zeros(x.shape, x.dtype)) for x in variables]


def _joined(seeded: list[tuple[Tensor, Any]]) -> Tensor:
    """A node that hands each output its seed, so that one walk serves them all."""
    root = wrap(np.zeros(()))
    root.op = Op("seeds", np.sum, tuple((lambda *_, g=g: g) for _, g in seeded))
    root.inputs = tuple(y for y, _ in seeded)
    root.saved = (root._value, *(y._value for y, _ in seeded))
    return root


def _between(root: Tensor, variables: list[Tensor]) -> list[Node]:
    nodes = ancestors(root, differentiable=True, since=variables[0].order)
    between: set[Node | None] = set(variables)
    for node in reversed(nodes):
        if not between.isdisjoint(node.inputs):
            between.add(node)
    return [node for node in nodes if node in between]
