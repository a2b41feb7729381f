"""Where the first NaN or infinity came from, on the way forward or back."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ...autograd import Node
from ...inspection.non_finite import NAMES, badness, starts_trouble
from ...ops import Array
from ...text import listed
from .network import Network, op_name
from .report import Finding

_TOO_LARGE = (
    "The numbers grew too large: lower the learning rate, scale the inputs, or start from smaller "
    "weights."
)
_LOG = (
    "Keep its argument above 0. For probabilities, use tx.log_softmax, tx.cross_entropy or "
    "tx.binary_cross_entropy, which never take the log of a rounded 0."
)
_ADVICE = {
    **dict.fromkeys(["log", "log2", "log10"], _LOG),
    "log1p": "Keep its argument above -1.",
    "sqrt": "Keep its argument above 0, as in np.sqrt(x + 1e-12). For a length use np.linalg.norm.",
    "power": "Keep the base above 0 where the exponent is negative or fractional.",
    "divide": "Keep the divisor away from 0, for example by adding 1e-12 to it.",
    "exp": "Use tx.softmax, tx.logsumexp, tx.sigmoid or tx.softplus, which do not overflow.",
    "binary_cross_entropy": "Pass it a sigmoid's result directly, or use the form with logits.",
    "softmax": "Leave at least one entry of each row unmasked.",
}
_OTHER = "Keep its arguments within the range where it and its slope are finite."


def _what(x: Array) -> str:
    return NAMES[badness(x)]


def _arguments(node: Any, result: Array) -> str:
    """What the op was given: at the first bad entry if it works entry by entry, else how large."""
    args = node.saved[1:]
    if node.op.elementwise and np.shape(result) == np.shape(node.saved[0]):
        bad = ~np.isfinite(np.asarray(result))
        return listed([f"{np.broadcast_to(x, bad.shape)[bad][0]:.4g}" for x in args])
    return f"numbers as large as {max(np.max(np.abs(x * 1.0), initial=0) for x in args):.4g}"


def _advice(node: Any) -> str:
    is_huge = any(1e15 < np.max(np.abs(x * 1.0), initial=0) < np.inf for x in node.saved[1:])
    return _TOO_LARGE if is_huge else _ADVICE.get(node.op.name, _OTHER)


def non_finite(network: Network) -> Iterator[Finding]:
    """An infinity that does no harm, such as a mask before a softmax, is not reported."""
    if badness(network.graph.value(network.loss)):
        yield _forward(network)
    elif any(node.op is None and badness(g) for node, g in network.gradients.items()):
        yield _backward(network)


def _origin(network: Network) -> tuple[Any, int | None] | None:
    """The oldest op on the bad numbers' way to the loss that made them, or took them from data.

    With it comes the position of that data among its arguments, or None if it made them itself.
    """
    tainted: set[Node | None] = {network.loss}
    origin: tuple[Any, int | None] | None = None
    for node in reversed(network.names.nodes):
        if node not in tainted or node.op is None or not node.inputs:
            continue
        args = node.saved[1:]
        bad = [i for i, x in enumerate(args) if badness(x)]
        tainted.update(node.inputs[i] for i in bad)
        if not bad or starts_trouble(node):
            origin = node, None
        for i in bad:
            is_mask = node.op.name in ("where", "add") and np.all(args[i] < np.inf)
            if not is_mask and not getattr(node.inputs[i], "inputs", ()):
                origin = node, i
    return origin


def _forward(network: Network) -> Finding:
    if (origin := _origin(network)) is None:
        problem = f"The loss is {_what(network.loss._value)}, which came in with the data."
        return Finding("non-finite", problem, "Look for np.nan and np.inf in it.", network.loss)
    node, position = origin
    step, (out, *args) = op_name(node) + network.place(node), node.saved
    if position is None:
        problem = f"{step} made the first {_what(out)} of the forward pass, from "
        return Finding("non-finite", f"{problem}{_arguments(node, out)}.", _advice(node), node)
    source, value = node.inputs[position], args[position]
    if source is not None and source.op is None and source.requires_grad:
        problem = (
            f"A parameter{network.place(source)} already holds {_what(value)}, and {step} passes "
            "it on."
        )
        advice = "Start again with a lower learning rate, or diagnose the step that put it there."
        return Finding("non-finite", problem, advice, source)
    problem = (
        f"The data{network.place(source)} that goes into {step} holds {_what(value)}, in "
        f"{np.count_nonzero(~np.isfinite(value))} of {np.size(value)} entries."
    )
    return Finding("non-finite", problem, "Drop or fill in those entries first.", node)


def _backward(network: Network) -> Finding:
    spoilt: set[Node | None] = set()  # nodes whose bad gradient goes on to a leaf
    for node in network.names.nodes:
        is_on_the_way = node.op is None or not spoilt.isdisjoint(node.inputs)
        if is_on_the_way and badness(network.gradients.get(node, 0)):
            spoilt.add(node)
    leaves = [x for x in network.names.nodes if x in spoilt and x.op is None]
    reached = listed([network.names.of(leaf) or "a parameter" for leaf in leaves])
    for node in reversed(network.names.nodes):
        if node.op is None or node in spoilt or node not in network.gradients:
            continue
        for rule, parent in zip(node.op.rules, node.inputs, strict=False):
            if rule is None or parent not in spoilt:
                continue
            if badness(part := rule(network.gradients[node], *node.saved, **node.settings)):
                problem = (
                    f"The loss is finite, but {op_name(node)}{network.place(node)} made the first "
                    f"{_what(part)} of the backward pass, at {_arguments(node, part)}. It reaches "
                    f"the gradient of {reached}."
                )
                return Finding("non-finite-gradient", problem, _advice(node), node)
    problem = f"The gradient of {reached} overflows to infinity as its parts are added up."
    return Finding("non-finite-gradient", problem, _TOO_LARGE, leaves[0])
