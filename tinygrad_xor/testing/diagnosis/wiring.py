"""Faults in how a network is put together, which no choice of weights would cure."""

import math
from collections.abc import Iterator

from ...derivation.rewrites import is_reshape, stray_sum
from ...derivation.terms import Term
from ...ops import activations, arithmetic, indexing, linalg
from ...text import listed
from .layers import Layer
from .network import BEGINS_WITH, Network, op_name, sources
from .report import Finding

_SQUASHES = (activations.sigmoid, activations.softmax)


def _squash_behind(term: Term) -> Term | None:
    found = sources(term)
    return found[0] if all(x.op in _SQUASHES for x in found) else None


def squashed_twice(network: Network) -> Iterator[Finding]:
    seen = set()  # a graph of Values repeats the fault for each sample
    for term in network.terms:
        if term.op not in BEGINS_WITH or not (first := _squash_behind(term.args[0])):
            continue
        if term in network.learning and (first.op, term.op) not in seen:
            seen.add((first.op, term.op))
            one, two = op_name(first), BEGINS_WITH[term.op]
            summary = f"{one} is applied twice" if one == two else f"{two} is applied after {one}"
            inside = f", which applies {two} itself" * (op_name(term) != two)
            problem = (
                f"{summary}: the result of {network.describe(first)} goes into "
                f"{network.describe(term)}{inside}. Scores between 0 and 1 can never give a "
                "confident answer, so the loss stalls and the gradients are weak."
            )
            advice = (
                f"Remove the first {one}, and pass the raw scores (the logits) to {op_name(term)}."
            )
            yield Finding("applied-twice", problem, advice, network.nodes.get(term))


def single_output_softmax(network: Network) -> Iterator[Finding]:
    for term in network.terms:
        if (
            term.op not in BEGINS_WITH
            or "axis" not in term.settings
            or term not in network.learning
        ):
            continue
        shape = term.args[0].shape
        is_attention = shape[-2:] == (1, 1) and any(
            x.op is linalg.matmul for x in network.users[term]
        )
        if math.prod(shape[i] for i in term.settings["axis"]) == 1 and not is_attention:
            problem = (
                f"{network.describe(term)} takes a softmax over a single output (shape {shape}), "
                "which is 1 whatever the score. No gradient passes through it."
            )
            advice = (
                "Use one output with sigmoid and binary cross-entropy, or one output for each "
                "class. If the classes lie along another axis, give that axis."
            )
            yield Finding("single-output-softmax", problem, advice, network.nodes.get(term))
            return


def crossed_broadcast(network: Network) -> Iterator[Finding]:
    """A computed column meets a row of data, or the other way round, after the last parameter."""
    weighted = {
        x
        for x in network.terms
        if x.op is linalg.matmul or not network.trainable.isdisjoint(x.args)
    }
    before_weights = network.before(weighted)
    for term in network.terms:
        if term.op not in (arithmetic.add, arithmetic.subtract, arithmetic.multiply):
            continue
        n, (left, right) = max(term.shape, default=0), term.args
        mine = [x for x in term.args if x in network.learning]
        if n < 2 or {left.shape, right.shape} != {(n, 1), (n,)} or len(mine) != 1:
            continue
        is_meant = any(x.op is indexing.getitem and None in x.settings["key"] for x in term.args)
        if not (is_meant or term in before_weights or mine[0] in network.trainable):
            problem = (
                f"{network.describe(term)} broadcasts shapes {left.shape} and {right.shape} to "
                f"{term.shape}. Every prediction meets every target, not just its own, so the "
                "best that the network can do is to predict their mean."
            )
            advice = "Give both the same shape, with target.reshape(-1, 1) or prediction.ravel()."
            yield Finding("broadcast", problem, advice, network.nodes.get(term))
            return


def lost_axis(network: Network) -> Iterator[Finding]:
    """An array meets its own sums, which have slid to another axis that happens to be as long."""
    meetings = (arithmetic.divide, arithmetic.subtract, arithmetic.multiply)
    for term in (x for x in network.terms if x.op in meetings):
        whole, other = sorted(term.args, key=lambda x: -len(x.shape))
        total = stray_sum(other, term)
        if (
            total
            and total.args[0] is whole
            and whole.shape == term.shape
            and not _is_also_a_column(network, total)
        ):
            axis = total.settings["axis"][0]
            problem = (
                f"{network.describe(term)} combines an array of shape {whole.shape} with its own "
                f"{op_name(total)} along axis {axis}, which has lost that axis. Broadcasting lines "
                "it up with the last axis, so each column gets the number that was meant for a row."
            )
            advice = f"Write {op_name(total)}({axis}, keepdims=True)."
            yield Finding("missing-keepdims", problem, advice, network.nodes.get(term))
            return


def _is_also_a_column(network: Network, total: Term, reach: int = 4) -> bool:
    """Then it is a row on purpose, as in the symmetric `A / √d / √d[:, None]`."""
    alike = (x for x in network.users[total] if x.shape == total.shape)
    has_new_axes = any(is_reshape(x) for x in network.users[total])
    return has_new_axes or (
        reach > 0 and any(_is_also_a_column(network, x, reach - 1) for x in alike)
    )


def no_nonlinearity(network: Network, layers: list[Layer]) -> Iterator[Finding]:
    is_all_linear = not any(layer.activation for layer in layers if layer.is_hidden)
    pairs = {}
    for layer in layers:
        if before := layer.merges_with:
            width, inputs = before.weights.shape
            is_bottleneck = width < min(inputs, len(layer.weights))  # as in an autoencoder
            if is_all_linear or not is_bottleneck:
                pairs[f"between {before.name} and {layer.name}"] = layer.node
    if pairs:
        problem = (
            f"There is no nonlinearity {listed(list(pairs), most=3)}. Linear layers in a row are "
            "just one linear layer, which can only draw a straight boundary: it cannot learn XOR, "
            "however long it trains."
        )
        advice = "Put an activation such as tanh, relu or sigmoid between them."
        yield Finding("no-nonlinearity", problem, advice, next(iter(pairs.values())))
