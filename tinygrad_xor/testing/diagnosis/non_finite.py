"""Where the first NaN or infinity came from, on the way forward or back."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ...autograd import Node
from ...ops import Array
from .network import Network, op_name
from .report import Finding, listed

_TOO_LARGE = "The numbers grew too large: lower the learning rate, scale the inputs, or start from smaller weights."
_LOG = (
    "Keep its argument above 0. For probabilities, use tx.log_softmax, tx.cross_entropy or "
    "tx.binary_cross_entropy, which never take the log of a rounded 0."
)
_ROOT = "Keep its argument above 0, as in np.sqrt(x + 1e-12). For a length, use np.linalg.norm."
_ADVICE = {
    "log": _LOG, "log2": _LOG, "log10": _LOG, "log1p": "Keep its argument above -1.", "sqrt": _ROOT,
    "power": "Keep the base above 0 where the exponent is negative or fractional, and both of modest size.",
    "divide": "Keep the divisor away from 0, for example by adding 1e-12 to it.",
    "exp": "Use tx.softmax, tx.logsumexp, tx.sigmoid or tx.softplus, which do not overflow, or scale its argument down.",
    "binary_cross_entropy": "Pass it the result of tx.sigmoid directly, or use tx.binary_cross_entropy_with_logits.",
    "softmax": "Leave at least one entry of each row unmasked.",
}  # fmt: skip
_OTHER = "Keep its arguments within the range where it and its slope are finite."


def _is_bad(x: Array) -> bool:
    return not np.isfinite(x).all()


def _what(x: Array) -> str:
    return "NaN" if np.isnan(x).any() else "infinity"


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
    loss = network.loss
    if _is_bad(loss.saved[0] if loss.saved else loss._value):
        yield _forward(network)
    elif any(node.op is None and _is_bad(g) for node, g in network.gradients.items()):
        yield _backward(network)


def _forward(network: Network) -> Finding:
    # Follow the bad numbers back from the loss. Each source is a node, or the data that it took.
    tainted: set[Node | None] = {network.loss}
    sources: list[tuple[Any, Node | None, Array]] = []
    for node in reversed(network.names.nodes):
        if node not in tainted or not node.inputs:
            continue
        bad = [
            (x, value)
            for x, value in zip(node.inputs, node.saved[1:], strict=True)
            if _is_bad(value)
        ]
        tainted.update(x for x, _ in bad)
        data = [(x, value) for x, value in bad if x is None or not x.inputs]
        if node.op and node.op.name in ("where", "add"):  # -inf here is a mask, put in on purpose
            data = [(x, value) for x, value in data if not np.all(value < np.inf)]
        sources += [(node, x, value) for x, value in data]
        if not bad or (_what(node.saved[0]) == "NaN" and all(_what(x) != "NaN" for _, x in bad)):
            sources.insert(len(sources) - len(data), (node, None, None))
    if not sources:
        problem = f"The loss is {_what(network.loss._value)}, which came in with the data."
        return Finding("non-finite", problem, "Look for np.nan and np.inf in it.", network.loss)
    node, source, value = sources[-1]
    step = op_name(node) + network.place(node)
    if value is None:
        problem = f"{step} made the first {_what(node.saved[0])} of the forward pass, from {_arguments(node, node.saved[0])}."
        return Finding("non-finite", problem, _advice(node), node)
    if source is not None and source.op is None and source.requires_grad:
        problem = f"A parameter{network.place(source)} already holds {_what(value)}, and {step} passes it on."
        advice = "An earlier update put it there: start again with a lower learning rate, or diagnose the step before it."
        return Finding("non-finite", problem, advice, source)
    count = np.count_nonzero(~np.isfinite(value))
    problem = f"The data{network.place(source)} that goes into {step} holds {_what(value)}, in {count} of {np.size(value)} entries."
    return Finding("non-finite", problem, "Drop or fill in those entries first.", node)


def _backward(network: Network) -> Finding:
    spoilt: set[Node | None] = set()  # nodes whose bad gradient goes on to a leaf
    for node in network.names.nodes:
        is_on_the_way = node.op is None or not spoilt.isdisjoint(node.inputs)
        if is_on_the_way and _is_bad(network.gradients.get(node, 0)):
            spoilt.add(node)
    leaves = [x for x in network.names.nodes if x in spoilt and x.op is None]
    reached = listed([network.names.of(leaf) or "a parameter" for leaf in leaves])
    for node in reversed(network.names.nodes):
        if node.op is None or node in spoilt or node not in network.gradients:
            continue
        for rule, parent in zip(node.op.rules, node.inputs, strict=False):
            if rule is None or parent not in spoilt:
                continue
            if _is_bad(part := rule(network.gradients[node], *node.saved, **node.settings)):
                problem = (
                    f"The loss is finite, but {op_name(node)}{network.place(node)} made the first "
                    f"{_what(part)} of the backward pass, at {_arguments(node, part)}. It reaches "
                    f"the gradient of {reached}."
                )
                return Finding("non-finite-gradient", problem, _advice(node), node)
    problem = f"The gradient of {reached} overflows to infinity as its parts are added up."
    return Finding("non-finite-gradient", problem, _TOO_LARGE, leaves[0])
