"""Faults where the network's outputs meet its loss."""

import inspect
import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ...autograd import Node
from ...derivation.algebra import MULTIPLIES
from ...derivation.terms import Term
from ...functional.losses import nll_loss
from ...inspection.steps import call_step, calls_of
from ...ops import Op, activations, arithmetic, logic, losses, transcendental
from .layers import Layer, units_axis
from .network import BEGINS_WITH, Comparison, Network, is_relu, op_name, sources, unmoved
from .report import Finding

_RANGES: dict[Op | None, tuple[float, float]] = {
    activations.sigmoid: (0, 1),
    activations.softmax: (0, 1),
    transcendental.tanh: (-1, 1),
    activations.relu: (0, math.inf),
    activations.softplus: (0, math.inf),
    transcendental.exp: (0, math.inf),
}


def objective_findings(network: Network) -> Iterator[Finding]:
    """The first of each kind: a graph of Values repeats a fault for each sample."""
    for check in (_not_log_probabilities, _no_minus, _across_the_batch, _clipped, _out_of_reach):
        yield from [found] if (found := next(check(network), None)) else []


def _given_to_nll_loss(network: Network) -> Iterator[tuple[Node, Term]]:
    for node in network.graph.nodes:
        for call in (x for x in calls_of(node) if x.function is inspect.unwrap(nll_loss)):
            for operand in call_step(node, call).operands[:1]:
                if network.terms_of.get(operand) in network.learning:
                    yield operand, network.terms_of[operand]


def _not_log_probabilities(network: Network) -> Iterator[Finding]:
    for node, term in _given_to_nll_loss(network):
        scores, is_raw = term.sample, units_axis(network, unmoved(term)) is not None
        totals = np.sum(np.exp(scores), min(scores.ndim - 1, 1)) if scores.ndim else 1
        if not np.allclose(totals, 1, atol=1e-2) and (is_raw or np.any(scores > 1e-3)):
            are_shares = np.all((scores >= 0) & (scores <= 1)) and not is_raw
            problem = (
                f"nll_loss is given {'probabilities' if are_shares else 'raw scores (logits)'}"
                f"{network.place(node)}, but it takes log-probabilities. It only picks the right "
                "class's entry and negates it, so this is no cross-entropy."
            )
            advice = "Pass the logits to tx.cross_entropy, or their log_softmax to nll_loss."
            yield Finding("not-log-probabilities", problem, advice, node)


def _no_minus(network: Network) -> Iterator[Finding]:
    """The loss grows with the logarithm of a probability that a target picks."""
    for x in network.comparisons:
        if x.term.op in MULTIPLIES:
            t = next(arg.sample for arg in x.term.args if arg not in network.learning)
            is_target = np.all((t >= 0) & (t <= 1)) and (np.size(t) > 1 or t == 1)  # not a scale
            is_wrong = is_target and np.any(t) and np.all(network.delta(x.term) > 0)
        else:
            # A built-in loss may take its mean in the same op. An adversary's is one of several.
            term = x.term if x.term in network.nodes else network.users[x.term][0]
            is_wrong = np.all(x.sign * network.delta(term) > 0)
            is_wrong &= x.sign > 0 or len(network.comparisons) == 1
        if is_wrong and x.y.size and np.max(x.y) <= 1 + 1e-6:
            problem = (
                "The cross-entropy has no minus sign: the loss grows with the logarithm of the "
                "right answer's probability, so training makes that answer less likely."
            )
            advice = "Negate it, as in -(t * np.log(p)).sum(), or use tx.cross_entropy."
            yield Finding("missing-minus", problem, advice, network.nodes.get(x.term))


def _across_the_batch(network: Network) -> Iterator[Finding]:
    for term in network.terms:
        if term.op not in BEGINS_WITH or "axis" not in term.settings or term in network.hidden:
            continue
        scores, axes = term.args[0], term.settings["axis"]
        classes = units_axis(network, scores)
        is_pooling = any(
            x.op in MULTIPLIES and network.learning.issuperset(x.args) for x in network.users[term]
        )
        if classes is None or scores.shape[classes] == 1 or (is_pooling and classes not in axes):
            continue
        if wrong := [i for i in axes if i != classes and scores.shape[i] > 1]:
            problem = (
                f"{network.describe(term)} takes a softmax across the samples, along axis "
                f"{wrong[0]} of shape {scores.shape}. The layer before it puts the classes along "
                f"axis {classes}, so each sample's answer depends on the others in its batch."
            )
            advice = f"Take it along axis {classes} alone."
            if term.op is losses.cross_entropy:
                advice = "cross_entropy takes (samples, classes): reshape or transpose the scores."
            yield Finding("softmax-over-batch", problem, advice, network.nodes.get(term))


def _before_dropout(term: Term) -> Term:
    is_masked = term.op is logic.where and term.args[2].number == 0
    return term.args[1].args[0] if is_masked and term.args[1].op is arithmetic.multiply else term


def _clipped(network: Network) -> Iterator[Finding]:
    for term in network.terms:
        if term.op in BEGINS_WITH and term in network.learning and term not in network.hidden:
            parts = sources(_before_dropout(term.args[0]))
            if all(map(is_relu, parts)):
                problem = (
                    f"The logits pass through {network.describe(parts[0])} before {op_name(term)}. "
                    "So no score can go below zero, and one that reaches it gets no more gradient."
                )
                advice = "Remove the activation after the last layer."
                yield Finding("relu-on-logits", problem, advice, network.nodes.get(parts[0]))


def _out_of_reach(network: Network) -> Iterator[Finding]:
    targets: dict[Op | None, list[np.ndarray]] = defaultdict(list)
    first: dict[Op | None, Term] = {}
    for comparison in (x for x in network.comparisons if x.is_direct):
        kinds = {activations.relu if is_relu(x) else x.op: x for x in sources(comparison.output)}
        for op in kinds.keys() & _RANGES if len(kinds) == 1 else ():
            targets[op].append(np.ravel(comparison.t))
            first.setdefault(op, kinds[op])
    for op, parts in targets.items():
        t, (low, high) = np.concatenate(parts), _RANGES[op]
        slack = 0.1 * max(np.ptp(t) if t.size else 0, 1)  # for noise
        if t.size and (share := np.mean((t < low - slack) | (t > high + min(slack, 0.2)))) >= 0.1:
            span = f"from {low} to {high}" if high < math.inf else f"from {low} up"
            problem = (
                f"The output cannot reach {share:.0%} of the targets: "
                f"{network.describe(first[op])} gives values {span}, and they go from "
                f"{t.min():.3g} to {t.max():.3g}."
            )
            advice = "Remove that last activation, or scale the targets into its range."
            yield Finding("unreachable-targets", problem, advice, network.nodes.get(first[op]))


def _as_classes(x: Comparison) -> Comparison:
    """A yes or a no is one of two classes. A few samples may be far off by chance."""
    is_fused = x.term.op is losses.sigmoid_cross_entropy
    if not (is_fused or x.term.op is losses.logit_cross_entropy) or x.y.size < 8:
        return x
    z = x.term.args[2 if is_fused else 0].sample
    log_p = -activations.softplus(np.stack([-z, z]))
    return replace(x, t=np.stack([x.t, 1 - x.t]), log_p=log_p, classes=2)


def overconfident(network: Network, layers: list[Layer]) -> Iterator[Finding]:
    """Equal scores give a cross-entropy of ln(classes), so no start need be far worse."""
    found = [x for x in map(_as_classes, network.comparisons) if x.log_p is not None]
    classes = [x.classes for x in found]
    weight = sum(np.sum(x.t) for x in found)
    if not layers or not found or len(set(classes)) > 1 or classes[0] < 2 or not weight > 0:
        return
    loss = -sum(np.sum(arithmetic.times(x.t, x.log_p)) for x in found) / weight
    chance = math.log(classes[0])
    if loss > chance + np.clip(2 * chance, 2, 5):
        problem = (
            f"The cross-entropy is {loss:.3g} a sample, where equal scores for the {classes[0]} "
            f"classes would give ln({classes[0]}) = {chance:.3g}. The network is sure of wrong "
            "answers, and must first unlearn them."
        )
        advice = (
            f"At the start, standardise the inputs and scale down {layers[-1].name}. Later on, "
            "lower the learning rate."
        )
        yield Finding("overconfident", problem, advice, network.nodes.get(found[0].term))
