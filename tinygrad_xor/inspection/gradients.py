"""The gradient at every node of a graph, worked out afresh and with nothing changed."""

from typing import Any

import numpy as np

from ..autograd import Node
from ..autograd.backward import Pull, add_bypassed, pull_as_arrays, walk
from ..autograd.logits import as_if_direct
from ..autograd.node import ancestors
from ..ops import Array
from ..ops.op import quiet


@quiet
def gradients(root: Node, seed: Array = None, pull: Pull = pull_as_arrays) -> dict[Any, Array]:
    if not root.requires_grad:
        return {}
    if seed is None:
        seed = 1.0 if isinstance(root._value, float) else np.ones_like(root._value)
    nodes = ancestors(root, differentiable=True)
    found = dict(walk(nodes, seed, pull))
    bypassing = [node for node in found if node.inputs and node.op.bypassed_rule]
    add_bypassed(found, bypassing, set(nodes), pull)
    return {node: found[node] for node in nodes if node in found}


def rule_of(node: Any, position: int) -> Any:
    """The true rule for an input, even if the gradient goes round it. None if it has none."""
    if position >= len(node.op.rules):
        return None
    return node.op.rules[position] or node.op.bypassed_rule


@quiet
def true_share(node: Any, position: int, g: Array) -> Array:
    """What the true rule makes of `g`."""
    return pull_as_arrays(node if node.op.rules[position] else as_if_direct(node), position, g)
