"""Parameters that training would leave as they are."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ...autograd import Tensor
from ...derivation.notation import printable
from ...nn import Module
from ...optim import Optimizer
from .network import Network
from .report import Finding, listed

_CUTS = "no_grad(), detach(), .data, .item() or .numpy()"


def parameters(
    network: Network, models: list[Module], optimizers: list[Optimizer]
) -> Iterator[Finding]:
    def named(leaves: list[Any]) -> str:
        names = [network.names.of(x) or f"a parameter of shape {np.shape(x)}" for x in leaves]
        return printable(listed(names))

    reached = dict.fromkeys(x for x in reversed(network.gradients) if x.op is None)
    held = dict.fromkeys(x for optimizer in optimizers for x in optimizer.parameters())
    owned = dict.fromkeys(x for model in models for x in model.parameters())
    if not reached:
        problem = "The loss depends on nothing that needs a gradient, so no parameter can learn."
        advice = (
            f"Give the weights requires_grad=True, and look on the way for {_CUTS}, or for an op "
            "with no slope, such as argmax or a comparison."
        )
        yield Finding("no-gradient", problem, advice, network.loss)
        return
    if unreached := [x for x in owned | held if x.requires_grad and x not in reached]:
        problem = f"The loss does not reach {named(unreached)}, which will get no gradient."
        advice = f"Use it in the forward pass, or freeze it. If it is used, look for {_CUTS}."
        yield Finding("unreached-parameter", problem, advice, unreached[0])
    # Every Value has a gradient, inputs too, so only a module can say which are parameters.
    learners = [x for x in reached if isinstance(x, Tensor) or network.names.path(x)]
    if optimizers and (left_out := [x for x in learners if x not in held]):
        problem = f"The optimizer does not hold {named(left_out)}, which will never be updated."
        advice = (
            "Make the optimizer from model.parameters() once the model is complete, or freeze what "
            "should not learn with requires_grad = False."
        )
        yield Finding("not-in-optimizer", problem, advice, left_out[0])
