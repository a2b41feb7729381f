"""The one backward walk, for Values and Tensors, first and higher derivatives."""

import math
from collections.abc import Callable, Container, Iterator
from operator import attrgetter
from typing import Any

import numpy as np
from numpy import ndarray

from ..errors import GraphError, ShapeError
from ..ops import Array
from ..ops.activations import sigmoid
from ..ops.op import quiet
from ..ops.reductions import total
from .node import Node

# Gives the `rule(g, out, *args)` of a node's op for one argument, in the form that a walk wants.
Pull = Callable[[Node, Any, Array], Array]


def ancestors(root: Node, differentiable: bool = False, since: int = 0) -> list[Node]:
    """`root` and all that it was made from, newest first: each node before its inputs.

    The search does not look behind nodes whose `order` is below `since`.
    """
    nodes, seen = [root], {root}
    for node in nodes:
        for parent in node.inputs if node.order >= since else ():
            if parent in seen or parent is None or (differentiable and not parent._requires_grad):
                continue
            seen.add(parent)
            nodes.append(parent)
    nodes.sort(key=attrgetter("order"), reverse=True)
    return nodes


def walk(
    nodes: list[Any], seed: Array, pull: Pull | None = None, only: Container[Any] | None = None
) -> Iterator[tuple[Any, Array]]:
    """Apply the chain rule from `nodes[0]` down, and yield each node with its whole gradient.

    Rules get the raw values that their op saved, unless `pull` calls them some other way.
    """
    flowing = {nodes[0]: seed}
    bypassing: dict[Node, Array] = {}
    for node in nodes:
        g = flowing.pop(node, None)
        if bypassing and node in bypassing:
            yield node, bypassing.pop(node) + (0 if g is None else g)
        elif g is not None:
            yield node, g
        if g is None:
            continue
        op, saved, settings, position = node.op, node.saved, node.settings, -1
        for parent in node.inputs:
            position += 1
            if parent is None or not parent._requires_grad or (only and parent not in only):
                continue
            rule = op.rules[position] or op.bypassed_rule
            if rule is None:
                continue
            if pull:
                part = pull(node, rule, g)
            else:
                part = rule(g, *saved, **settings) if settings else rule(g, *saved)
            if type(part) is not float or type(saved[position + 1]) is ndarray:
                part = conform(part, saved[position + 1], op.name, pull is None)
            if rule is op.bypassed_rule:
                for shown, extra in walk(_back_to_sigmoids(parent), part, pull):
                    bypassing[shown] = bypassing.get(shown, 0) + extra
            else:
                flowing[parent] = flowing[parent] + part if parent in flowing else part


def _back_to_sigmoids(y: Node) -> list[Node]:
    """The nodes that a stable loss's gradient goes round, though each still shows its own."""
    nodes = [y]
    for node in nodes:
        nodes += [x for x in node.inputs if x is not None] if node.op is not sigmoid else []
    return sorted(set(nodes), key=attrgetter("order"), reverse=True)


def conform(part: Array, arg: Array, op_name: str, raw: bool = True) -> Array:
    """Undo broadcasting and promotion, so that a gradient has its argument's shape and dtype."""
    if raw and type(part) is not ndarray:
        if part is None:
            raise GraphError(f"A rule of {op_name} returned None. Return the gradient.")
        part = np.asarray(part._value if isinstance(part, Node) else part)
    if type(arg) is not ndarray:  # a Value
        part = _fit_shape(part, (), op_name) if part.shape else part
        return float(part) if raw else part
    if part.shape != arg.shape:
        part = _fit_shape(part, arg.shape, op_name)
    return part if part.dtype == arg.dtype else part.astype(arg.dtype)


def _fit_shape(part: Array, shape: tuple[int, ...], op_name: str) -> Array:
    extra = part.ndim - len(shape)
    if extra > 0:
        part = total(part, axis=tuple(range(extra)), keepdims=False)
        if part.shape == shape:
            return part
    if 1 in shape:
        spread = tuple([i for i, n in enumerate(part.shape) if n != 1 == shape[i - part.ndim]])
        part = total(part, axis=spread, keepdims=True) if spread else part
        if part.shape == shape:
            return part
    try:
        if isinstance(part, Node):
            return np.broadcast_to(part, shape)  # type: ignore[call-overload]
        return np.full(shape, part) if math.prod(shape) < 10_000 else np.broadcast_to(part, shape)
    except ValueError as error:
        raise ShapeError(
            f"The rule of {op_name} gave a gradient of shape {part.shape} for an argument of shape "
            f"{shape}. Is a transpose or a reshape missing?"
        ) from error


@quiet
def gradients(root: Node, seed: Array = None) -> dict[Any, Array]:
    """The gradient of `root` at every node that has one, intermediates too. Changes nothing."""
    if seed is None:
        seed = 1.0 if isinstance(root._value, float) else np.ones_like(root._value)
    return dict(walk(ancestors(root, differentiable=True), seed)) if root.requires_grad else {}


@quiet
def accumulate(root: Node, seed: Array, pull: Pull | None = None) -> None:
    """Fill in `.grad` all over the graph, or nowhere if a rule fails."""
    receivers, arrived = [], []
    for node, g in walk(ancestors(root, differentiable=True), seed, pull):
        if node._keeps_grad:
            receivers.append(node)
            arrived.append(g)
    for node, g in zip(receivers, arrived, strict=True):
        node._receive(g)
