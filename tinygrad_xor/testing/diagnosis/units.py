"""Faults in the numbers: units that have stopped working, and gradients that fade or swell."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator

import numpy as np

from ...ops import activations, arithmetic, losses, transcendental
from ...text import listed
from .layers import Layer
from .network import Network, is_relu, op_name, unmoved
from .report import Finding

# Beyond these inputs the slope is under a twentieth of its peak.
_FLAT_BEYOND = {activations.sigmoid: 4.4, transcendental.tanh: 2.2}
_SATURATED = 0.6  # the share of a layer's entries that must be flat
_VANISHING, _EXPLODING = 1e-4, 500  # a layer's gradient, over the last layer's
_LONG = 25  # steps of a recurrent layer
_INITIALISE = "tx.nn.init.xavier_uniform_ (or kaiming_uniform_ before a relu)"


def unit_findings(network: Network, layers: list[Layer]) -> Iterator[Finding]:
    """A network that has learnt may well have flat or idle units, and is not told off for them."""
    if not layers or network.fits():
        return
    hidden = [layer for layer in layers if layer.is_hidden]
    # Cross-entropy cancels the flat slope of an output, and squared error does not.
    errors = (arithmetic.subtract, losses.squared_error, losses.huber)
    squared = {unmoved(x.output) for x in network.comparisons if x.term.op in errors}
    yield from _identical(hidden)
    yield from _saturated([x for x in layers if x.is_hidden or not squared.isdisjoint(x.outputs)])
    yield from _dead([x for x in layers if set(network.hinges).isdisjoint(x.outputs)])
    yield from _gradient_flow(layers)
    yield from _through_time(layers)


def _each_once(notes: list[tuple[Layer, str]]) -> str:
    """A layer that runs many times, as in a recurrent network, is still one layer."""
    return listed(list({layer.name: note for layer, note in notes}.values()))


def _twins(layer: Layer) -> int:
    """How many units have another with the same weights, values and gradients."""
    parts = [layer.weights, layer.sums, layer.deltas]
    if len(np.unique(_rounded(layer.weights), axis=0)) == len(layer.weights):
        return 0
    counts = Counter(row.tobytes() for row in np.hstack([_rounded(x) for x in parts]))
    return sum(n for n in counts.values() if n > 1)


def _rounded(x: np.ndarray) -> np.ndarray:
    return np.round(x / (np.abs(x).max() or 1), 5) + 0.0  # so that -0 is 0


def _identical(layers: list[Layer]) -> Iterator[Finding]:
    notes = [(x, f"{n} of the {len(x.sums)} units of {x.name}") for x in layers if (n := _twins(x))]
    if notes:
        first = notes[0][0]
        zero = " Weights of zero also pass no gradient back." * (
            not first.weights.any() and not first.deltas.any()
        )
        problem = (
            f"{_each_once(notes)} are identical. They have the same weights and get the same "
            "gradient, so no update can break the symmetry, and they do the work of one unit. "
            f"This comes of starting all weights at zero, or at any one value.{zero}"
        )
        advice = f"Initialise the weights at random, as with {_INITIALISE}."
        yield Finding("identical-units", problem, advice, first.node)


def _saturated(layers: list[Layer]) -> Iterator[Finding]:
    notes = []
    for layer in layers:
        if layer.activation in _FLAT_BEYOND:
            share = np.mean(np.abs(layer.sums) > _FLAT_BEYOND[layer.activation])
            if share >= _SATURATED:
                notes.append(
                    (
                        layer,
                        f"{share:.0%} of the {op_name(layer.outputs[0])} values after {layer.name}",
                    )
                )
    if notes:
        problem = (
            f"Units are saturated: {_each_once(notes)} lie where the curve is flat, so almost no "
            "gradient passes through them."
        )
        advice = f"Standardise the inputs, and start from smaller weights, as from {_INITIALISE}."
        advice += " For a sigmoid output, use cross-entropy." * (not notes[-1][0].is_hidden)
        yield Finding("saturated-units", problem, advice, notes[0][0].node)


def _count_dead(layer: Layer) -> int:
    """The units that are off for every sample, if they are more, or further off, than by chance."""
    highest, (units, samples) = layer.sums.max(1), layer.sums.shape
    is_dead = highest <= 0
    scale = np.sqrt(np.mean(layer.sums[~is_dead] ** 2)) if not is_dead.all() else 0
    is_far_off = np.mean(highest < -3 * max(scale, 1)) >= 0.25 and samples > 1
    is_total = is_dead.all() and (samples >= 4 or units >= 16)
    # By chance half of the units are off. This is four standard deviations more.
    is_most = is_dead.mean() >= max(0.75, 0.5 + 2 / math.sqrt(units)) and samples >= 4
    return int(is_dead.sum()) if is_far_off or is_total or is_most else 0


def _dead(layers: list[Layer]) -> Iterator[Finding]:
    relus = [x for x in layers if x.outputs and is_relu(x.outputs[0])]
    notes = [
        (x, f"{n} of the {len(x.sums)} after {x.name}") for x in relus if (n := _count_dead(x))
    ]
    if notes:
        problem = (
            f"ReLU units are dead: {_each_once(notes)} give 0 for every sample here, so their "
            "weights get no gradient and cannot recover."
        )
        advice = "Start again with small biases and a lower learning rate, or use leaky_relu."
        yield Finding("dead-units", problem, advice, notes[0][0].node)


def _gradient_flow(layers: list[Layer]) -> Iterator[Finding]:
    # A shared weight learns from its best use, and side branches may rightly get little.
    levels: dict[int, tuple[float, Layer]] = {}
    first_use: dict[object, int] = {}
    for layer in layers:
        depth = first_use.setdefault(layer.node, layer.depth)
        size = _size(layer)
        if size > levels.get(depth, (0,))[0]:
            levels[depth] = size, layer
    if len(levels) < 2:
        return
    *earlier, (last, output) = [levels[depth] for depth in sorted(levels)]
    shown = earlier[:: math.ceil(len(earlier) / 5)]
    sizes = ", ".join(f"{size:.1e} at {x.name}" for size, x in [*shown, (last, output)])
    (least, weakest), (most, strongest) = (pick(earlier, key=lambda x: x[0]) for pick in (min, max))
    if least < _VANISHING * last:
        problem = (
            f"Gradients vanish on the way back: at {weakest.name} they are {least / last:.0e} "
            f"times those at {output.name}, so the early layers hardly learn. Their norms: {sizes}."
        )
        advice = (
            "Use relu or tanh rather than sigmoid, fewer layers or skip connections, and "
            f"initialise the weights with {_INITIALISE}."
        )
        yield Finding("vanishing-gradient", problem, advice, weakest.node)
    if most > _EXPLODING * last:
        problem = (
            f"Gradients explode on the way back: at {strongest.name} they are {most / last:.0e} "
            f"times those at {output.name}, so no learning rate suits both. Their norms: {sizes}."
        )
        advice = (
            f"Start from smaller weights, as from {_INITIALISE}, or use tx.optim.clip_grad_norm."
        )
        yield Finding("exploding-gradient", problem, advice, strongest.node)


def _size(layer: Layer) -> float:
    return float(np.hypot.reduce(layer.deltas, axis=None, dtype=float))


def _through_time(layers: list[Layer]) -> Iterator[Finding]:
    """A weight that is used at one depth after another is a recurrent one."""
    sizes: dict[object, dict[int, float]] = defaultdict(dict)
    for layer in (x for x in layers if x.node is not None):
        steps = sizes[layer.node]
        steps[layer.depth] = max(steps.get(layer.depth, 0), _size(layer))
    for layer in {x.node: x for x in reversed(layers) if len(sizes[x.node]) >= 5}.values():
        steps = sizes[layer.node]
        found = [steps[depth] for depth in sorted(steps) if steps[depth]]  # padding gets none
        if len(found) < 2:
            continue
        # Gates start half shut and soon learn to open, and a short sequence needs little memory.
        is_plain = layer.activation in (transcendental.tanh, activations.relu)
        least = 1e-12 if len(steps) < _LONG else 1e-7 if is_plain else 1e-9
        where = f"through time: at the first of the {len(steps)} steps of {layer.name} they are"
        if found[0] < least * max(found):
            problem = (
                f"Gradients vanish {where} {found[0] / max(found):.0e} times the largest, so the "
                "network cannot learn from what came that early."
            )
            advice = (
                "If the answer depends on that, use an LSTM or a GRU with a forget bias of 1 or "
                "more, orthogonal recurrent weights, or shorter sequences."
            )
            yield Finding("vanishing-gradient", problem, advice, layer.node)
            return
        if found[0] > _EXPLODING**2 * found[-1]:
            problem = (
                f"Gradients explode {where} {found[0] / found[-1]:.0e} times those at the last."
            )
            advice = "Start from smaller recurrent weights, or use tx.optim.clip_grad_norm."
            yield Finding("exploding-gradient", problem, advice, layer.node)
            return
