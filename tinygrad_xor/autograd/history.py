"""How long a result with no gradient remembers how it was made.

A mask such as `h > 0` must remember, so that pictures and formulas can show it. A running total of
such masks must not, or it would keep every graph alive. So only the latest few remember, and
those that a differentiable op goes on to use.
"""

import weakref
from collections import OrderedDict

from ..ops.activations import sigmoid
from .node import Node

MAX_RESULTS = 32
MAX_ENTRIES = 65_536  # larger results never remember, to keep plain array work lean

_on_trial: OrderedDict[int, weakref.ref[Node]] = OrderedDict()


def put_on_trial(node: Node) -> None:
    _on_trial[node.order] = weakref.ref(node)
    if len(_on_trial) > MAX_RESULTS:
        oldest = _on_trial.popitem(last=False)[1]()
        if oldest is not None:
            oldest.inputs = ()
            oldest.saved = oldest.saved if oldest.op is sigmoid else ()


def keep(node: Node) -> None:
    pending = [node]
    for node in pending:
        if _on_trial.pop(node.order, None):
            pending += [parent for parent in node.inputs if parent is not None]
