"""Check each recorded op alone, on the very operands that it had."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..autograd.backward import conform
from ..ops import Array, Op
from ..ops.op import Primitive
from .compare import UNSURE, WRONG, Claim, compare, signed_weights
from .hints import Evidence, basic_seeds
from .runs import Pass, Runner, call_rule
from .slopes import EPS

_OF_A_KIND = 100


@dataclass
class Fault:
    node: Any
    position: int  # of the operand
    evidence: Evidence

    @property
    def may_be_harmless(self) -> bool:
        """A missing rule may be meant, and a NaN may be masked further on."""
        finding = self.evidence.finding
        is_finite = np.isfinite(finding.claimed[finding.verdicts == WRONG])
        return self.node.op.rules[self.position] is None or not is_finite.any()


@dataclass
class Replay:
    """What the ops showed. Each list starts with the node that is nearest to the result."""

    checked: int = 0
    eps: float = EPS  # of the least precise op
    faults: list[Fault] = field(default_factory=list)
    unsure: list[Fault] = field(default_factory=list)  # among the user's own ops
    rough: list[Any] = field(default_factory=list)  # nodes at a kink, a jump or an infinite slope


def replay(
    runner: Runner, run: Pass, upstream: dict[Any, Array], rng: np.random.Generator
) -> Replay:
    """Check the rules that carry a gradient of `upstream` towards the variables."""
    result, live = Replay(), run.descendants(runner.variables)
    for nodes in _batches([node for node in run.nodes if np.any(upstream.get(node, 0))], live):
        result.checked += len(nodes)
        runner.bar.advance()
        for position in _live_positions(nodes[0], live):
            evidence = _check(run, nodes, position, upstream, rng, runner.rtol)
            finding, result.eps = evidence.finding, max(result.eps, evidence.subject.eps)
            is_rough = (finding.singular | (finding.low != finding.high)).any(0)
            result.rough += [nodes[i % len(nodes)] for i in finding.entries[is_rough][:64]]
            if isinstance(nodes[0].op, Primitive):  # its shape may lie between neighbouring floats
                is_coarse = (
                    np.abs(evidence.subject.point[finding.entries]) * evidence.subject.eps > 1e-3
                )
                finding.verdicts[:, is_coarse] = np.minimum(finding.verdicts[:, is_coarse], UNSURE)
            if finding.verdict == WRONG:
                node = nodes[finding.entries[finding.worst()[1]] % len(nodes)]
                result.faults.append(Fault(node, position, evidence))
            elif finding.verdict == UNSURE and isinstance(nodes[0].op, Primitive):
                node = nodes[finding.entries[finding.worst()[1]] % len(nodes)]
                result.unsure.append(Fault(node, position, evidence))
        if not all(fault.may_be_harmless for fault in result.faults):
            break  # the gradients from here on are wrong already
    return result


def _live_positions(node: Any, live: set[Any]) -> tuple[int, ...]:
    # A built-in op has no rule only where its forward function has no slope.
    pairs = enumerate(zip(node.op.rules, node.inputs, strict=False))
    is_users = isinstance(node.op, Primitive)
    return tuple(i for i, (rule, parent) in pairs if parent in live and (rule or is_users))


def _batches(nodes: list[Any], live: set[Any]) -> Iterator[list[Any]]:
    """Like ops on single numbers go together, as one array: a graph of Values has thousands."""
    groups: dict[Any, list[Any]] = {}
    for node in nodes:
        if node.inputs and (positions := _live_positions(node, live)):
            is_scalar = node.op.elementwise and np.ndim(node.saved[0]) == 0
            key = (node.op, repr(node.settings), positions) if is_scalar else node
            groups.setdefault(key, []).append(node)
    # A long loop repeats the same built-in rule on the same shapes, and some of its turns will do.
    kinds = {key: _kind(group) for key, group in groups.items()}
    counts, seen = Counter(kinds.values()), Counter[Any]()
    for key, kind in kinds.items():
        if seen[kind] % -(-counts[kind] // _OF_A_KIND) == 0:
            yield groups[key]
        seen[kind] += 1


def _kind(group: list[Any]) -> Any:
    node = group[0]
    if len(group) > 1 or isinstance(node.op, Primitive):
        return node
    return node.op, *map(np.shape, node.saved), *(x is None for x in node.inputs)


def _check(
    run: Pass,
    nodes: list[Any],
    position: int,
    upstream: dict[Any, Array],
    rng: np.random.Generator,
    rtol: float,
) -> Evidence:
    node = nodes[0]
    op: Op = node.op
    (out, *args), g = node.saved, upstream[node]
    if len(nodes) > 1:
        out, *args = (np.array(column) for column in zip(*(n.saved for n in nodes), strict=True))
        g = np.array([upstream[n] for n in nodes])
    out, shape, rule = np.asarray(out), np.shape(args[position]), op.rules[position]

    def operands(point: Array) -> list[Array]:
        copies = [x.copy() if isinstance(op, Primitive) and hasattr(x, "copy") else x for x in args]
        return [*copies[:position], point.reshape(shape).copy()[()], *copies[position + 1 :]]

    def forward(point: Array) -> Array:
        return np.array(op.forward(*operands(point), **node.settings), np.float64).ravel()

    def claim(point: Array, seed: Array) -> Array:
        if rule is None:
            return np.zeros(point.shape)
        saved = (
            (out, *args) if point is here else (forward(point).reshape(out.shape), *operands(point))
        )
        try:
            part = call_rule(rule, seed.reshape(out.shape), saved, node.settings)
            return conform(part, point.reshape(shape), op.name).ravel()
        except Exception as error:
            raise run.broken_rule(node, error) from error

    here, centre = np.array(args[position], np.float64).ravel(), out.astype(np.float64).ravel()
    function = within_domain(forward, out.size)
    entrywise = here.size == out.size and (
        op.elementwise or _is_entrywise(op, function, here, centre)
    )
    g = np.where(np.isfinite(centre), np.nan_to_num(np.ravel(g), nan=1, posinf=1, neginf=-1), 0)
    seeds = basic_seeds(out.shape, g != 0, units=0 if entrywise else 16)
    seeds["the result, under the upstream gradient that it had"] = g
    # A single entry gets both signs, and many get a mixture.
    signs = -np.sign(g) if entrywise or g.size == 1 else np.sign(g * signed_weights(rng, g.shape))
    seeds["the result, under a random upstream gradient"] = signs * rng.uniform(0.5, 1.5, g.shape)
    budget = int(np.clip(50_000 // (here.size + out.size + 1), 3, 48))
    eps = float(np.finfo(_working_type(op, function, here, out.dtype)).eps)
    subject = Claim(
        function,
        claim,
        here,
        centre,
        np.array([*seeds.values()]),
        budget,
        entrywise,
        eps,
        rtol=rtol,
    )
    if op.bypassed_rule:  # its rule reads a sigmoid's result, which has been rounded already
        subject.slack = 4 * EPS * np.abs(subject.seeds)
    claims = np.array([claim(here, seed) for seed in subject.seeds])
    shown = shape if len(nodes) == 1 else ()
    return Evidence(subject, claims, compare(subject, claims, rng), list(seeds), shown)


def within_domain(function: Callable[[Array], Array], size: int) -> Callable[[Array], Array]:
    """`function`, giving NaNs at a point that it refuses, or where its result has another size."""

    def guarded(point: Array) -> Array:
        try:
            return function(point).reshape(size)
        except Exception:  # a user's code can refuse in any way at all
            return np.full(size, np.nan)

    return guarded


def _is_entrywise(op: Op, function: Callable[[Array], Array], point: Array, centre: Array) -> bool:
    """Whether a user's op treats each entry alone. Any two indices differ in some bit."""
    if not isinstance(op, Primitive):
        return False
    moved, index = point + 0.013 * np.maximum(np.abs(point), 1), np.arange(point.size)
    halves = [
        (index >> bit & 1) == side
        for bit in range((point.size - 1).bit_length())
        for side in (0, 1)
    ]
    return all(
        np.array_equal(function(np.where(half, point, moved))[half], centre[half], equal_nan=True)
        for half in halves
    )


def _working_type(op: Op, function: Callable[[Array], Array], point: Array, dtype: Any) -> Any:
    """A user's op may work in float32 and hand back float64. Its results then end in zero bits."""
    if not isinstance(op, Primitive) or dtype != np.float64:
        return dtype
    probes = np.concatenate([function(point * factor + 0.0137) for factor in (0.971, 0.013)])
    fractions = np.frexp(probes[np.isfinite(probes) & (probes != np.round(probes))])[0]
    is_narrow = np.any(fractions * 2**16 % 1) and not np.any(fractions * 2**24 % 1)
    return np.float32 if is_narrow else dtype
