"""Which nodes share a box, so that a graph of any size gives a readable picture."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass

from ..autograd import Node
from .reading import Call, Reading, shared_start

MIN_NODES = 8
_STRETCHES = 3  # a long run is cut up, to show how the gradient changes along it


@dataclass(eq=False, slots=True)
class Group:
    """The nodes of one box, oldest first."""

    nodes: list[Node]
    calls: tuple[Call, ...]  # the open modules round it
    module: str | None = None  # the name of the module that it is, if it is one


def fold(reading: Reading, depth: int | None, max_nodes: int | None) -> list[Group]:
    """Fold the modules below `depth`; then, to fit `max_nodes`, more modules; then runs of ops."""
    calls = {node: reading.calls(node) for node in reading.nodes}
    deepest = max(map(len, calls.values()))
    depth = deepest if depth is None else min(depth, deepest)
    groups = _fold_modules(calls, depth)
    while max_nodes is not None and len(groups) > max_nodes:
        if depth <= 1:  # a whole model in one box would say nothing
            return _fold_runs(reading, groups, max_nodes)
        depth -= 1
        groups = _fold_modules(calls, depth)
    return groups


def _fold_modules(calls: dict[Node, tuple[Call, ...]], depth: int) -> list[Group]:
    groups: dict[Node | Call, Group] = {}
    for node, path in calls.items():
        if len(path) <= depth:
            groups[node] = Group([node], path)
        else:  # popped and put back, so that a module comes after all that it reads
            group = groups.pop(path[depth], None) or Group([], path[:depth], path[depth].name)
            group.nodes.append(node)
            groups[path[depth]] = group
    return list(groups.values())


def _fold_runs(reading: Reading, groups: list[Group], max_nodes: int) -> list[Group]:
    """Keep a few groups, and merge the rest with their neighbours in time, which makes no cycle."""
    leaves = [group for group in groups if group.nodes[-1].op is None]
    steps = [group for group in groups if group.nodes[-1].op is not None]
    # Each group that is kept may cut a run in two, and the leaves take two boxes.
    kept = _worth_keeping(reading, leaves, steps, room=(max_nodes - 1 - _STRETCHES) // 2)

    folded = [leaf for leaf in leaves if leaf in kept]
    for trainable in (False, True):
        rest = [g for g in leaves if g not in kept and g.nodes[0].requires_grad == trainable]
        folded += [_merge(rest)] if rest else []
    stretches = _STRETCHES if len(folded) <= 2 else 1  # each leaf may point at every stretch
    for is_kept, grouped in itertools.groupby(steps, kept.__contains__):
        run = list(grouped)
        pieces = len(run) if is_kept else max(1, round(stretches * len(run) / len(steps)))
        cuts = [len(run) * i // pieces for i in range(pieces + 1)]
        folded += [_merge(run[start:stop]) for start, stop in itertools.pairwise(cuts)]
    return folded


def _worth_keeping(
    reading: Reading, leaves: list[Group], steps: list[Group], room: int
) -> set[Group]:
    def few(groups: Iterable[Group], most: int) -> list[Group]:
        found = list(groups)
        return found if len(found) <= most else found[:2] + found[-2:]

    groups, first = leaves + steps, steps[:1]
    read_first = {parent for group in first for node in group.nodes for parent in node.inputs}
    named_leaves = [group for group in leaves if group.nodes[0] in reading.named]
    first_leaves = [group for group in leaves if group.nodes[0] in read_first]
    wanted = [
        *steps[-1:],
        *few((g for g in groups if not reading.alarms.keys().isdisjoint(g.nodes)), room - 1),
        *few((g for g in steps if g.nodes[-1] in reading.named), room // 2),
        *(named_leaves if len(named_leaves) <= room // 3 else []),
        *steps[-2:],
        *first,
        *(first_leaves if len(first_leaves) <= 3 else []),
    ]
    return set(list(dict.fromkeys(wanted))[:room])


def _merge(groups: list[Group]) -> Group:
    if len(groups) == 1:
        return groups[0]
    nodes = [node for group in groups for node in group.nodes]
    return Group(nodes, shared_start(list({group.calls for group in groups})))
