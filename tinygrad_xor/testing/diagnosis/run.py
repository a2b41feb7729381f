"""`diagnose`, which runs every check."""

from collections.abc import Mapping
from typing import Any

from ...autograd import Node
from ...errors import UnsupportedError
from ...inspection.graph import Graph
from ...nn import Module
from ...ops.op import quiet
from ...optim import Optimizer
from . import objective, units, wiring
from .layers import find_layers
from .network import Network
from .non_finite import non_finite
from .parameters import parameters
from .report import Diagnosis


@quiet
def diagnose(
    loss: Node,
    model: Module | Optimizer | None = None,
    optimizer: Optimizer | None = None,
    *,
    names: Mapping[str, Any] | None = None,
) -> Diagnosis:
    """Say what may keep the network behind `loss` from learning, and what to do about it.

    It only reads the graph, before or after `backward()`. Given the model or the optimizer, in
    either order, it also looks for parameters that are left out.

    >>> model = tx.nn.MLP([2, 4, 1], activation=None)
    >>> loss = tx.mse_loss(model([[0, 1], [1, 1]]), [[1], [0]])
    >>> [finding.kind for finding in tx.diagnose(loss)]
    ['no-nonlinearity']
    """
    if not isinstance(loss, Node):
        raise UnsupportedError(
            f"diagnose() reads the graph of a Tensor or a Value, not a {type(loss).__name__}. "
            "Pass the loss itself, without .item() or .numpy()."
        )
    given = [x for x in (model, optimizer) if x is not None]
    models = [x for x in given if isinstance(x, Module)]
    optimizers = [x for x in given if isinstance(x, Optimizer)]
    if len(models[:1] + optimizers[:1]) < len(given):
        kinds = " and ".join(type(x).__name__ for x in given)
        raise UnsupportedError(
            f"After the loss, diagnose() takes a Module, an Optimizer or one of each, not {kinds}. "
            "Give variables as names=locals()."
        )
    network = Network(Graph(loss, names, models))
    layers, faults = find_layers(network), list(non_finite(network))
    findings = [
        *faults,
        *parameters(network, models, optimizers),
        *wiring.squashed_twice(network),
        *wiring.single_output_softmax(network),
        *wiring.crossed_broadcast(network),
        *wiring.lost_axis(network),
        *wiring.no_nonlinearity(network, layers),
        *objective.objective_findings(network),
    ]
    if not faults:  # NaNs have no statistics
        findings += [
            *units.unit_findings(network, layers),
            *objective.overconfident(network, layers),
        ]
    return Diagnosis(findings)
