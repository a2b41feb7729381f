"""How long a result with no gradient remembers how it was made.

A mask such as `h > 0` must remember, or its graph could not be read. A running total of such masks
must not, or it would keep every graph alive. So of those that are still in use only the latest
remember, and those that a differentiable op goes on to use.
"""

import weakref
from collections import OrderedDict
from typing import Any

from .node import Node

MAX_ENTRIES = 65_536  # larger results never remember, to keep plain array work lean
_SMALL = 2048
MAX_HEAVY, MAX_LIGHT = 32, 256

# By `order`. A heavy result is large, or keeps a differentiable graph alive.
_heavy: OrderedDict[int, weakref.ref[Node]] = OrderedDict()
_light: OrderedDict[int, weakref.ref[Node]] = OrderedDict()


def remember_for_now(node: Any) -> None:
    is_heavy = False
    for parent, value in zip((None, *node.inputs), node.saved, strict=True):
        is_heavy |= getattr(value, "size", 1) > _SMALL
        is_heavy |= parent is not None and parent._requires_grad
    queue, limit = (_heavy, MAX_HEAVY) if is_heavy else (_light, MAX_LIGHT)
    order = node.order
    queue[order] = weakref.ref(node, lambda _: queue.pop(order, None))
    if len(queue) > limit:
        oldest = queue.popitem(last=False)[1]()
        if oldest is not None and not oldest._requires_grad:
            oldest.inputs = oldest.saved = ()


def remember_for_good(node: Node) -> None:
    pending = [node]
    for node in pending:
        if _heavy.pop(node.order, None) or _light.pop(node.order, None):
            pending += [parent for parent in node.inputs if parent is not None]
