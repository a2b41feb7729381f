"""The chain rule for any graph, to any order. A graph of plain floats tries floats.py first."""

from collections.abc import Callable, Container, Iterator
from typing import Any

import numpy as np
from numpy import ndarray

from ..errors import GraphError
from ..ops import Array, Op
from ..ops.broadcasting import unbroadcast
from ..ops.indexing import Scattered
from ..ops.op import carefully, has_nan, quickly, quiet
from .logits import as_if_direct, back_to_sigmoids
from .node import Node, ancestors

# `pull(node, position, g)`: what a node with the gradient `g` sends to its input at `position`.
Pull = Callable[[Any, int, Array], Array]


def pull_as_arrays(node: Any, position: int, g: Array) -> Array:
    """The usual `Pull`: the op's rule, run on the raw numbers that the node saved."""
    op, saved = node.op, node.saved
    rule, arg = op.rules[position], saved[position + 1]  # saved[0] is the result
    if type(op) is not Op:  # a user's rule may do anything, even run a graph of its own
        rule = carefully(rule)
    part = rule(g, *saved, **node.settings) if node.settings else rule(g, *saved)
    if type(part) is type(arg) is ndarray and part.shape == arg.shape and part.dtype is arg.dtype:
        return part
    if type(part) is type(arg) is float:
        return part
    return conform(part, arg, op.name)


def walk(nodes: list[Any], seed: Array, pull: Pull = pull_as_arrays) -> Iterator[tuple[Any, Array]]:
    """Send `seed` from `nodes[0]` down through `nodes`, and yield each with its whole gradient."""
    flowing = dict.fromkeys(nodes)  # what has arrived at each node so far
    flowing[nodes[0]] = seed
    for node in nodes:
        g = flowing.pop(node)  # complete, since every node that uses this one came before it
        if g is None:
            continue
        if type(g) is Scattered:
            g = g.whole()
        yield node, g
        for position, parent in enumerate(node.inputs):
            if parent in flowing and node.op.rules[position]:
                part, earlier = pull(node, position, g), flowing[parent]
                if part is not None:
                    flowing[parent] = part if earlier is None else earlier + part


def conform(part: Array, arg: Array, op_name: str, raw: bool = True) -> Array:
    """Give a rule's result the shape and dtype of its argument, so that no rule has to."""
    if raw and type(part) is not ndarray:
        if part is None:
            raise GraphError(f"A rule of {op_name} returned None. Return the gradient.")
        if type(part) is Scattered:
            return part
        part = np.asarray(part._value if isinstance(part, Node) else part)
    if type(arg) is not ndarray:  # a Value's float
        part = unbroadcast(part, (), op_name) if part.shape else part
        return float(part) if raw else part
    if part.shape != arg.shape:
        part = unbroadcast(part, arg.shape, op_name)
    return part if part.dtype == arg.dtype else part.astype(arg.dtype)


def collect(
    nodes: list[Any], seed: Array, wanted: Container[Any], pull: Pull = pull_as_arrays
) -> dict[Any, Array]:
    """The gradients of the `wanted` nodes.

    A gradient of 0 times an infinite slope must be 0, not NaN. That is rare and slow to look for,
    so a quick walk takes plain products, and only if it ends in a NaN does a careful one follow.
    """
    if pull is pull_as_arrays:
        found = quickly(_wanted_of)(nodes, seed, wanted, pull)
        if not any(map(has_nan, found.values())):
            return found
    return carefully(_wanted_of)(nodes, seed, wanted, pull)


def _wanted_of(nodes: list[Any], seed: Array, wanted: Any, pull: Pull) -> dict[Any, Array]:
    return {node: g for node, g in walk(nodes, seed, pull) if node in wanted}


def backward(root: Node, seed: Array, pull: Pull = pull_as_arrays) -> None:
    """Fill in `.grad` all over the graph, or nowhere if a rule fails."""
    nodes: list[Any] = ancestors(root, differentiable=True)
    # The losses that send their gradient straight to a sigmoid's input. Usually there are none.
    bypassing = [node for node in nodes if node.inputs and node.op.bypassed_rule]
    wanted = {node for node in nodes if node._keeps_grad}
    found = collect(nodes, seed, wanted.union(bypassing) if bypassing else wanted, pull)
    if bypassing:
        add_bypassed(found, bypassing, wanted, pull)
    for node in nodes:
        node._was_walked = True
        if node._keeps_grad and node in found:
            node._receive(found[node])


@quiet
def add_bypassed(
    found: dict[Any, Array], bypassing: list[Any], wanted: Container[Any], pull: Pull
) -> None:
    """Have probabilities show their gradient, though a loss bypassed them. See logits.py."""
    for loss in bypassing:
        nodes = back_to_sigmoids(loss.inputs[0])
        if loss in found and any(node in wanted for node in nodes):
            for node, g in walk(nodes, pull(as_if_direct(loss), 0, found[loss]), pull):
                found[node] = found[node] + g if node in found else g
