"""A sigmoid's result remembers its logits (the sigmoid's input), wherever its entries are moved.

`sigmoid(50)` rounds to 1, and a cross-entropy of that 1 is infinite. So the loss reads the logits
instead, and sends its gradient straight to them, bypassing the probabilities.
"""

from dataclasses import replace
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from ..ops import Array, Op
from .node import Node


class Logits(NamedTuple):
    source: Any  # the node that holds them, or None if they need no gradient
    array: Array
    order: int  # of `source`, which may be written to later
    is_whole: bool = True  # if not, an entry that no sigmoid made has NaN for its logit


def logits_in(z: Node, needs_grad: bool, is_whole: bool = True) -> Logits:
    return Logits(z if needs_grad else None, z._value, z.order, is_whole)


def moved(op: Op, operands: Any, settings: Any, result: Node, recall: Any) -> Logits | None:
    """The logits of `result`: those of the operands, put through the same moving op."""
    known = {i: x.logits for i, x in enumerate(operands) if i in op.moves and _has_logits(x)}
    if not known or result._value.dtype.kind != "f":
        return None
    args, is_whole = list(operands), all(logits.is_whole for logits in known.values())
    for i, x in enumerate(operands):
        if i in known:
            args[i] = recall(known[i])
        elif i in op.moves:
            args[i], is_whole = np.full(np.shape(x), np.nan, result._value.dtype), False
    return logits_in(op(*args, **settings), result.requires_grad, is_whole)


def _has_logits(x: Any) -> bool:
    return isinstance(x, Node) and x.logits is not None


def back_to_sigmoids(y: Node | None) -> list[Node]:
    """The nodes that a loss's gradient bypasses, from `y` on, newest first."""
    nodes = [y] if y is not None and y.logits and y._requires_grad else []
    seen = set(nodes)
    for node in nodes:
        for i, x in enumerate(node.inputs):
            if i in node.op.moves and _has_logits(x) and x._requires_grad and x not in seen:  # type: ignore[union-attr]
                seen.add(x)  # type: ignore[arg-type]
                nodes.append(x)  # type: ignore[arg-type]
    return sorted(nodes, key=attrgetter("order"), reverse=True)


def as_if_direct(loss: Any) -> Node:
    """A stand-in for a loss that reads logits, with the true rule for its probabilities."""
    direct = loss._twin()
    direct.op = replace(loss.op, rules=(loss.op.bypassed_rule,))
    return direct
