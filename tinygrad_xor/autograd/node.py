"""The graph. Every `Value` and `Tensor` is a node, which points at the nodes it was made from."""

from operator import attrgetter
from typing import Any, Self

from ..errors import UnsupportedError
from ..numpy_api.operators import Operators
from ..ops import Array, Op
from ..places import is_formatting
from .mode import Scope, current


class Node(Operators):
    """A result and how it was made. `Operators` sends `a * b` and the like to `__apply_op__`."""

    __slots__ = (
        "__weakref__",
        "inputs",
        "label",
        "logits",
        "op",
        "order",
        "saved",
        "scope",
        "settings",
    )  # fmt: skip

    op: Op | None  # None if no op made it
    inputs: tuple[Node | None, ...]  # None for an operand that was a plain number or array
    saved: tuple[Array, ...]  # (out, *args) as they were when the op ran, which its rules take
    settings: dict[str, Any]  # the op's keyword arguments, such as an axis
    order: int  # nodes are numbered as they are made, so each comes after its inputs
    label: str | None
    scope: Scope  # the modules that were running, and any built-in call that it ends
    logits: Any  # see logits.py
    _was_walked: bool  # whether a backward pass has been here

    # Each kind of node has these in its own way.
    requires_grad: bool
    _requires_grad: bool  # the same, without the cost of a property
    _keeps_grad: bool  # whether a backward pass fills in `.grad` here
    _value: Any  # the raw float or array
    _past: Any  # see `_as_of`

    def _receive(self, gradient: Array) -> None:
        """Take this node's gradient from a finished backward pass."""
        raise NotImplementedError

    def named(self, label: str) -> Self:
        """Set the label that it is shown by, and return the same object."""
        self.label = label
        return self

    def _as_of(self, order: int) -> Self:
        """The node that this was before `order`. Each `t[i] = v` in a graph makes `t` a new one."""
        node = self
        while node.order >= order:
            node = node._past
        return node

    def _read(self, how: str) -> Any:
        """The numbers, which are about to leave the graph by `how`."""
        if watcher := current().watcher:
            watcher.read(self, how)
        return self._value

    def _check_float(self) -> None:
        """`math.exp(w)` and `array[i] = w` call `float(w)`, and would lose the gradient unseen."""
        mode, is_detached = current(), self.op is not None and not self.inputs
        is_spent = self.inputs and self._was_walked and not mode.in_transform
        if self.requires_grad and mode.grad and not (is_detached or is_spent or is_formatting()):
            raise UnsupportedError(
                f"Making a float of a {type(self).__name__} that needs a gradient would cut the "
                "graph. Use np.sin for math.sin, and a Tensor for an array to fill. For just the "
                "number, use .item(), or work under tx.no_grad()."
            )


def ancestors(root: Node, differentiable: bool = False, since: int = 0) -> list[Node]:
    """`root` and all that it was made from, newest first: each node before its inputs.

    The search does not look behind nodes whose `order` is below `since`. On its way it
    points each node at its inputs as they were, if `t[i] = v` has since made them new nodes.
    """
    nodes, seen = [root], {root, None}
    for node in nodes:
        for parent in node.inputs if node.order >= since else ():
            if parent is not None and parent.order >= node.order:  # only after `parent[i] = v`
                parent = _earlier_version(node, parent)
            if parent not in seen and (parent._requires_grad or not differentiable):  # type: ignore[union-attr]
                seen.add(parent)
                nodes.append(parent)  # type: ignore[arg-type]
    nodes.sort(key=attrgetter("order"), reverse=True)
    return nodes


def _earlier_version(node: Node, parent: Node) -> Node:
    node.inputs = tuple(x if x is None else x._as_of(node.order) for x in node.inputs)
    return parent._as_of(node.order)
