"""The chain rule on a graph of plain floats. This is micrograd's loop, with the ops' own rules.

`backward.py` does the same for any graph, but takes three times as long for each node.
"""

import math
import threading
from operator import attrgetter
from typing import Any

from ..ops.op import quickly

_ONE_AT_A_TIME = threading.RLock()  # a pass keeps its sums in the nodes, which threads may share


@quickly
def backward_on_floats(root: Any) -> bool:
    """Fill in `.grad`. False, with nothing changed, for other graphs or if a NaN turns up."""
    with _ONE_AT_A_TIME:
        results, leaves = _gather(root)
        if not results:
            return False
        root._sum = 1.0
        _send_down(results)
        if math.isnan(sum(map(attrgetter("_sum"), results + leaves))):
            return False
        for node in results:
            node.grad = float(node._sum)
        for leaf in leaves:
            leaf.grad += float(leaf._sum)
    return True


def _gather(root: Any) -> tuple[list[Any], list[Any]]:
    """The results, each before its inputs, and the leaves. None of either if one is not plain."""
    results: list[Any] = [] if root._tuples else [root]
    leaves: list[Any] = []
    this_pass = object()
    for node in results:
        for parent in node._left, node._right:
            if parent is not None and parent._seen_by is not this_pass:
                parent._seen_by, parent._sum = this_pass, 0.0
                (leaves if parent._tuples else results).append(parent)
    if any(leaf.inputs for leaf in leaves):  # no leaf, but a node that does not fit the slots
        return [], []
    results.sort(key=attrgetter("order"), reverse=True)
    return results, leaves


def _send_down(results: list[Any]) -> None:
    for node in results:
        g, rules = float(node._sum), node.op.rules  # a rule may have given a slow NumPy float
        if node._y is None:
            node._left._sum += rules[0](g, node._out, node._x)
            continue
        if node._left is not None:
            node._left._sum += rules[0](g, node._out, node._x, node._y)
        if node._right is not None:
            node._right._sum += rules[1](g, node._out, node._x, node._y)
