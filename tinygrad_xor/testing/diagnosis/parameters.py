"""Parameters that training would leave as they are."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ...autograd import Tensor
from ...nn import Module
from ...ops import arithmetic, logic, reductions
from ...optim import Optimizer
from ...text import listed, printable
from .network import Network, op_name
from .report import Finding

_CUTS = "no_grad(), detach(), .data, .item() or .numpy()"
_FLAT = (
    arithmetic.rint, arithmetic.floor, arithmetic.ceil, arithmetic.sign, arithmetic.floor_divide,
    logic.greater, logic.greater_equal, logic.less, logic.less_equal, reductions.argmax,
)  # fmt: skip


def parameters(
    network: Network, models: list[Module], optimizers: list[Optimizer]
) -> Iterator[Finding]:
    def named(leaves: list[Any]) -> str:
        names = [network.names.of(x) or f"a parameter of shape {np.shape(x)}" for x in leaves]
        return printable(listed(names))

    reached = dict.fromkeys(x for x in reversed(network.gradients) if x.op is None)
    held = dict.fromkeys(x for optimizer in optimizers for x in optimizer.parameters())
    owned = dict.fromkeys(x for model in models for x in model.parameters())
    blocked = _behind_flat_ops(network)
    if blocked:
        op, leaves = next(iter(blocked.values())), list(blocked)
        problem = (
            f"The gradient of {named(leaves)} is exactly zero: every way to the loss leads through "
            f"{op_name(op)}{network.place(op)} or the like, whose slope is 0 wherever it has one."
        )
        advice = (
            "Train without it, or with a smooth stand-in such as a sigmoid, or pass the gradient "
            "straight through, as in x + (np.round(x) - x).detach()."
        )
        yield Finding("zero-gradient" if reached else "no-gradient", problem, advice, op)
    elif not reached:
        problem = "The loss depends on nothing that needs a gradient, so no parameter can learn."
        advice = (
            f"Give the weights requires_grad=True, and look on the way for {_CUTS}, or for an op "
            "with no slope, such as argmax or a comparison."
        )
        yield Finding("no-gradient", problem, advice, network.loss)
    if not reached:
        return
    if unreached := [
        x for x in owned | held if x.requires_grad and x not in reached and x not in blocked
    ]:
        problem = f"The loss does not reach {named(unreached)}, which will get no gradient."
        advice = f"Use it in the forward pass, or freeze it. If it is used, look for {_CUTS}."
        yield Finding("unreached-parameter", problem, advice, unreached[0])
    # Every Value has a gradient, inputs too, so only a module can say which are parameters.
    learners = [
        x for x in reached if (isinstance(x, Tensor) and x._keeps_grad) or network.names.path(x)
    ]
    if optimizers and (left_out := [x for x in learners if x not in held]):
        problem = f"The optimizer does not hold {named(left_out)}, which will never be updated."
        advice = (
            "Make the optimizer from model.parameters() once the model is complete, or freeze what "
            "should not learn with requires_grad = False."
        )
        yield Finding("not-in-optimizer", problem, advice, left_out[0])


def _behind_flat_ops(network: Network) -> dict[Any, Any]:
    """The parameters that reach the loss only through ops with no slope, each with one such op."""
    blockers: dict[Any, Any] = {network.loss: None}
    for node in reversed(network.graph.nodes):
        is_flat = node.op in _FLAT or np.asarray(node._value).dtype.kind != "f"
        blocker = node if node.op in _FLAT else blockers[node]
        blocker = node if is_flat and blocker is None else blocker
        for parent in (x for x in node.inputs if x is not None):
            if blocker is None or parent not in blockers:
                blockers[parent] = blocker
    leaves = (x for x in network.graph.nodes if x.op is None and x.requires_grad)
    return {x: blockers[x] for x in leaves if blockers[x] is not None}
