"""Which parts are open and which are one box, so that any graph gives a readable picture."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ..text import counted
from .parts import Part, as_tree, pieces
from .reading import Reading

MIN_NODES = 8
_STRETCHES = 3  # a long run is cut up, to show how the gradient changes along it
_FEW_LEAVES = 8


class Shown(NamedTuple):
    """A part that is one box, inside the frames of those that are open."""

    part: Part
    frames: tuple[Part, ...]


class Folding:
    def __init__(self, reading: Reading, max_nodes: int | None) -> None:
        self.reading, self.room = reading, max_nodes or len(reading.steps)
        is_large = len(reading.steps) > self.room
        inner_room = max(MIN_NODES, self.room * 3 // 4)  # so that a part can open among others
        self.tree = as_tree(reading, inner_room if is_large else None)
        for part in self.tree.everything() if is_large else ():
            self._thin_out(part, self.room if part is self.tree else inner_room)

    def view(self, whole: Part, depth: int | None = None) -> list[Shown]:
        """The inside of `whole`, opened as far as there is room. Parts of a kind open together."""
        shown = [Shown(part, ()) for part in whole.parts]
        while batch := next(self._batches_that_fit(shown, depth), None):
            shown = [x for each in shown for x in (_opened(each) if each in batch else [each])]
        return shown

    def _batches_that_fit(self, shown: list[Shown], depth: int | None) -> Iterator[set[Shown]]:
        batches: dict[tuple[bool, int, str], set[Shown]] = defaultdict(set)
        for each in shown:
            part, level = each.part, sum(frame.kind == "module" for frame in each.frames)
            is_in_a_step = any(frame.kind == "step" for frame in each.frames)
            if part.is_one_step or (is_in_a_step and part.kind in ("layer", "neuron")):
                continue
            if part.kind == "module" and (depth is None or level < depth):
                batches[True, level, ""].add(each)
            elif part.kind in ("loop", "layer", "neuron") or self._is_an_example(each):
                batches[part.kind != "loop", level, part.kind].add(each)
        for (_, _, kind), batch in sorted(batches.items(), key=lambda item: item[0]):
            # Structure that we found ourselves is there to make the picture small.
            room = self.room if kind in ("", "loop") else self.room * 3 // 5
            if len(shown) + sum(len(x.part.parts) - 1 for x in batch) <= room:
                yield batch

    def _is_an_example(self, shown: Shown) -> bool:
        """One step shows what all of a loop's do."""
        part = shown.part
        return part.kind == "step" and (
            part.title == "step 1" or self.reading.has_alarm(part.nodes)
        )

    def _thin_out(self, part: Part, room: int) -> None:
        """Have `part` hold at most `room` parts. Neighbours in time merge, which makes no cycle."""
        leaves = [x for x in part.parts if _holds_leaves(x)]
        steps = [x for x in part.parts if not _holds_leaves(x)]
        if part.kind in ("run", "leaves"):
            if len(part.parts) > room:
                part.parts = [_merged(piece) for piece in pieces(part.parts, MIN_NODES)]
            return
        if len(leaves) > _FEW_LEAVES and (part.kind != "neuron" or len(part.parts) > room):
            leaves = _by_layer(leaves)
        part.parts = (
            leaves + steps if len(leaves + steps) <= room else self._runs(leaves, steps, room)
        )

    def _runs(self, leaves: list[Part], steps: list[Part], room: int) -> list[Part]:
        # Each part that is kept may cut a run in two, and the leaves take two boxes.
        kept = self._worth_keeping(leaves, steps, room=(room - 1 - _STRETCHES) // 2)
        folded = [leaf for leaf in leaves if leaf in kept]
        for trainable in (False, True):
            rest = [x for x in leaves if x not in kept and x.nodes[0].requires_grad == trainable]
            folded += [_merged(rest)] if rest else []
        stretches = _STRETCHES if len(folded) <= 2 else 1  # each leaf may point at every stretch
        for is_kept, grouped in itertools.groupby(steps, kept.__contains__):
            run = list(grouped)
            count = len(run) if is_kept else max(1, round(stretches * len(run) / len(steps)))
            folded += map(_merged, pieces(run, count))
        return folded

    def _worth_keeping(self, leaves: list[Part], steps: list[Part], room: int) -> set[Part]:
        def few(parts: Iterable[Part], most: int) -> list[Part]:
            found = list(parts)
            return found if len(found) <= most else found[:2] + found[-2:]

        reading, first = self.reading, steps[:1]
        read_first = reading.read_by(first[0].nodes) if first else {}
        named_leaves = [x for x in leaves if x.node in reading.named]
        first_leaves = [x for x in leaves if x.node in read_first]
        wanted = [
            *steps[-1:],
            *few((x for x in leaves + steps if reading.has_alarm(x.nodes)), room - 1),
            *few((x for x in steps if x.nodes[-1] in reading.named or x.kind == "loop"), room // 2),
            *(named_leaves if len(named_leaves) <= room // 3 else []),
            *steps[-2:],
            *first,
            *(first_leaves if len(first_leaves) <= 3 else []),
        ]
        return set(list(dict.fromkeys(wanted))[:room])


def _opened(shown: Shown) -> list[Shown]:
    return [Shown(part, (*shown.frames, shown.part)) for part in shown.part.parts]


def _holds_leaves(part: Part) -> bool:
    return part.kind == "leaves" or (part.kind == "node" and part.node.op is None)


def _by_layer(leaves: list[Part]) -> list[Part]:
    """The weights of each layer of neurons go together."""
    layers = defaultdict(list)
    for leaf in leaves:
        layers[leaf.title].append(leaf)
    others = layers.pop("", [])
    return others + [Part("leaves", f"weights of {name}", own) for name, own in layers.items()]


def _merged(parts: list[Part]) -> Part:
    if len(parts) == 1:
        return parts[0]
    merged = Part("leaves" if _holds_leaves(parts[0]) else "run", parts=parts)
    results = [node for node in merged.nodes if node.op is not None]
    noun = "op" if results else "parameter" if merged.nodes[0].requires_grad else "input"
    merged.title = counted(len(results or merged.nodes), noun)
    return merged
