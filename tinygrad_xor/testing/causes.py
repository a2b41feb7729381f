"""Why a gradient can be off when every rule is right: the graph is cut, or has a kink inside.

Both are found by recording the function again a small step away, and seeing what has moved.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..ops import Array
from .arguments import Variable
from .runs import Cut, Pass, Runner, call_rule, flat


def neighbours(
    runner: Runner, run: Pass, variable: Variable, entry: int
) -> Iterator[tuple[Pass, Pass]]:
    """Pairs of runs with the same graph as `run`, one and two steps along an entry."""
    size = abs(variable.point[entry])
    for step in (1e-6 * size, -1e-6 * size, 1e-3 * max(size, 1), -1e-3 * max(size, 1)):
        unit = np.eye(1, len(variable.point), entry)[0]
        try:
            near, far = (
                runner.record({variable: variable.point + n * step * unit}) for n in (1, 2)
            )
        except Exception:  # outside the function's domain
            continue
        if all([n.op for n in other.nodes] == [n.op for n in run.nodes] for other in (near, far)):
            yield near, far


def find_cut(
    runner: Runner, run: Pass, variable: Variable, entry: int, seed: Array
) -> tuple[Cut | None, Any] | None:
    """A cut through which the entry moves the result, and the node where its numbers come back."""
    live, upstream = run.descendants(runner.variables), run.gradients(seed)
    for near, far in neighbours(runner, run, variable, entry):
        effects: dict[Cut | None, float] = defaultdict(float)
        users: dict[Cut | None, Any] = {}
        gross = 0.0
        for node, constant, terms, longer in _moved_constants(run, near, far, live, upstream, seed):
            # A constant that jumps, as a mask does, is a kink and not a cut.
            if 1.3 * np.abs(terms).sum() < np.abs(longer).sum() < np.inf:
                cut = run.tape.cuts.get(constant) or _last_exit(run, near, node)
                effects[cut] += terms.sum()
                users[cut] = node
                gross += np.abs(terms).sum()
        # A cut is harmless if its effects cancel, as those of the shift in a softmax do.
        if abs(sum(effects.values())) > 1e-7 * gross:
            cut = max(effects, key=lambda cut: abs(effects[cut]))
            return cut, users[cut]
    return None


def _moved_constants(
    run: Pass, near: Pass, far: Pass, live: set[Any], upstream: dict[Any, Array], seed: Array
) -> Iterator[tuple[Any, Any, Array, Array]]:
    """Each operand that the graph takes for a constant, with what its moves do to the result."""
    if run.root not in live:
        moves = [flat(other.root) - flat(run.root) for other in (near, far)]
        yield run.root, run.root, *(np.nan_to_num(seed * move) for move in moves)  # type: ignore[misc]
    for node, *others in zip(run.nodes, near.nodes, far.nodes, strict=True):
        if node not in live or node not in upstream or not node.inputs:
            continue
        if repr(node.settings) != repr(others[0].settings):
            outs = (node.op.forward(*node.saved[1:], **other.settings) for other in others)
            yield node, None, *(upstream[node] * (out - node.saved[0]) for out in outs)  # type: ignore[misc]
        for i, (rule, parent) in enumerate(zip(node.op.rules, node.inputs, strict=False), 1):
            before = np.asarray(node.saved[i])
            if parent in live or rule is None or before.dtype.kind != "f":
                continue
            if all(np.shape(other.saved[i]) == before.shape for other in others):
                moves = [np.nan_to_num(other.saved[i] - before) for other in others]
                if np.any(moves[0]):
                    part = np.nan_to_num(call_rule(rule, upstream[node], node.saved, node.settings))
                    yield node, parent, part * moves[0], part * moves[1]


def _last_exit(run: Pass, near: Pass, user: Any) -> Cut | None:
    """The latest exit from the graph before `user` was made whose numbers have moved."""
    limit = sum(node.order < user.order for node in run.tape.places)
    moved = [
        cut
        for (count, cut), (_, other) in zip(run.tape.exits, near.tape.exits, strict=False)
        if count <= limit and not np.array_equal(cut.numbers, other.numbers)
    ]
    return moved[-1] if moved else None


def find_kink(runner: Runner, run: Pass, variable: Variable, entry: int, rough: list[Any]) -> Any:
    """The first node that the entry moves through a kink, or whose choice it tips; or None."""
    suspects = set(rough)
    for near, _ in neighbours(runner, run, variable, entry):
        for node, other in zip(reversed(run.nodes), reversed(near.nodes), strict=True):
            for before, after in zip(node.saved[1:], other.saved[1:], strict=True):
                is_choice = np.asarray(before).dtype.kind != "f"
                if np.array_equal(before, after):
                    continue
                if node in suspects or is_choice or _is_steep(node, before != after):
                    return node
    return None


def _is_steep(node: Any, moved: Array) -> bool:
    """Whether an entry that moves has an infinite slope, which a zero may have absorbed."""
    if not node.op.elementwise or node.op.rules[0] is None:
        return False
    slope = call_rule(node.op.rules[0], np.ones_like(node.saved[0]), node.saved, node.settings)
    return bool(np.any(~np.isfinite(slope) & moved))
