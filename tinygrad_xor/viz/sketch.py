"""A graph as boxes and arrows, with their words chosen but nothing laid out."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

import numpy as np

from ..autograd import Node
from ..ops import Array
from ..text import counted
from .chain_rule import Factor, chain_rule
from .folding import Shown
from .parts import Part
from .reading import Reading
from .style import magnitude, number, shape_text
from .wording import MAX_OPERANDS, formula, operand_names

_MAX_RESULTS, _MAX_ROWS = 8, 24  # that a folded box lists
_MAX_OUTSIDERS = 24


@dataclass(eq=False)
class Box:
    kind: str  # input, parameter, constant, intermediate or folded
    name: str
    formula: str = ""
    heading: str = ""  # the title of the part that is folded into it, if it shows that one's result
    details: list[str] = field(default_factory=list)
    value: Array = None
    gradient: Array = None
    no_gradient: str = ""  # what to say in its place
    size: float | None = None  # of the largest gradient, where many are folded
    notes: list[str] = field(default_factory=list)
    alarms: list[str] = field(default_factory=list)
    rows: list["Box"] = field(default_factory=list)  # nodes inside it that stay in sight
    frames: tuple[Part, ...] = ()
    arrows: list["Arrow"] = field(default_factory=list)  # from its operands, in their order
    node: Node | None = None  # None unless it shows exactly one
    part: Part | None = None  # None for plain data, and for what lies outside the picture
    operands: list[str] = field(default_factory=list)  # their names

    @property
    def title(self) -> str:
        if self.heading:
            return f"{self.name} from {self.heading}"
        return f"{self.name} = {self.formula}" if self.formula else self.name

    @property
    def shown(self) -> Array:
        """An array of the shape that the box displays."""
        return next((x for x in (self.value, self.gradient) if x is not None), 0.0)

    @property
    def has_gradient(self) -> bool:
        return self.gradient is not None or self.size is not None


@dataclass(eq=False)
class Arrow:
    source: Box
    size: float | None = None  # of the gradient that flows back along it
    position: int | None = None  # None unless it stands for one operand that the source shows


class Sketch:
    """`boxes` are in the order of the forward pass."""

    def __init__(self, reading: Reading, view: list[Shown]) -> None:
        self.reading, self.is_backward = reading, False
        self.boxes: list[Box] = []
        self._arrays: dict[str | int, Box] = {}
        self.homes: dict[Node, Box] = {}
        boxes = [self._box(*shown) for shown in view]
        for shown, box in zip(view, boxes, strict=True):
            self.homes.update(dict.fromkeys(shown.part.nodes, box))
        count = len(self.homes)
        self._add_outsiders(list(reading.read_by(list(self.homes))))
        for shown, box in zip(view, boxes, strict=True):
            if box.node is None:
                self._join_part(shown.part, box)
            elif box.node.op is not None:
                self._join_node(box.node, box)
            self.boxes.append(box)
        hidden = [len(shown.part.nodes) for shown in view if shown.part.kind != "node"]
        self.caption = (
            f"Folded {sum(hidden):,} of {counted(count, 'node')} into "
            f"{len(hidden)} {'box' if len(hidden) == 1 else 'boxes'}."
        ) * bool(hidden)

    def drop_values(self) -> None:
        for box in (x for outer in self.boxes for x in (outer, *outer.rows)):
            box.value = None

    def turn_round(self) -> None:
        """Become the backward pass: a box for each gradient, worked out from those after it."""
        self.boxes, self.is_backward = [box for box in self.boxes if box.has_gradient], True
        terms: dict[Box, list[str]] = defaultdict(list)
        for box in reversed(self.boxes):
            box.arrows = [a for a in box.arrows if a.size is not None and a.source.has_gradient]
            for arrow in box.arrows:
                terms[arrow.source].append(self._product(box, arrow))
            if box.gradient is not None:
                box.name, box.value = self.reading.slope(box.name), None
                box.details = _described(box.gradient)
            known = terms[box] if box.node is not None and set(terms[box]) != {"…"} else []
            box.formula = " + ".join(known if len(known) <= 2 else [known[0], "…", known[-1]])

    def _product(self, box: Box, arrow: Arrow) -> str:
        """The chain rule along an arrow into `box`, unless the arrow hides something."""
        if box.node is None or arrow.position is None:
            return "…"
        g, step = Factor(self.reading.slope(box.name), box.gradient), self.reading.steps[box.node]
        product = chain_rule(step, arrow.position, g, [box.name, *box.operands])
        is_circular = (
            product.right.name == self.reading.slope(arrow.source.name) and product.sign == "×"
        )
        return "…" if is_circular else str(product)

    def _box(self, part: Part, frames: tuple[Part, ...]) -> Box:
        box = self._node_box(part.node) if part.kind == "node" else self._folded_box(part)
        box.frames, box.part = frames, part
        box.notes += [part.remark] if part.kind == "node" and part.remark else []
        return box

    def _node_box(self, node: Node) -> Box:
        reading = self.reading
        value, kind = reading.value(node), reading.kind(node)
        box = Box(kind, reading.name(node), value=value, node=node, details=_described(value))
        box.gradient = reading.gradients.get(node)
        if node.requires_grad and not reading.hides_gradients:
            box.no_gradient = "no gradient" if reading.replayed else "no gradient yet"
        elif kind == "parameter" and not node.requires_grad:
            box.no_gradient = "frozen"
        box.notes, box.alarms = reading.notes(node), list(reading.alarms.get(node, ()))
        return box

    def _folded_box(self, part: Part) -> Box:
        reading, nodes = self.reading, part.nodes
        is_summary = part.kind in ("run", "stretch", "leaves")
        results = [] if is_summary else reading.results_of(nodes)
        if len(results) == 1:
            box = self._node_box(results[0])
            box.kind, box.node, box.heading = "folded", None, part.title
        else:
            box = Box("folded", part.title, size=self._largest(results or nodes))
            box.rows = [*map(self._node_box, results if len(results) <= _MAX_RESULTS else ())]
        weights = [node for node in nodes if reading.kind(node) == "parameter"]
        if part.kind == "run" or (part.kind == "leaves" and part.title[0].isdigit()):
            ends = [node for node in nodes if node.op is not None] or nodes
            box.details = [f"{reading.name(ends[0])} … {reading.name(ends[-1])}"]
        elif weights and part.kind != "neuron":
            box.details.append(counted(sum(np.size(x._value) for x in weights), "parameter"))
        box.notes += [part.remark] if part.remark else self._contents(part)
        box.rows += map(self._node_box, self._in_sight(part, weights, results))
        marked = [node for node in nodes if node in reading.alarms]
        box.alarms = [f"{reading.name(n)}: {why}" for n in marked[:3] for why in reading.alarms[n]]
        box.alarms += [f"and {len(marked) - 3:,} more"] * (len(marked) > 3)
        return box

    def _contents(self, part: Part) -> list[str]:
        if part.kind not in ("run", "stretch"):
            return []
        ops = Counter(self.reading.steps[x].name for x in part.nodes if x.op is not None)
        notes = [f"{count:,} {name}" for name, count in ops.most_common(3)]
        return notes + [f"and {counted(len(ops) - 3, 'other kind')}"] * (len(ops) > 3)

    def _in_sight(self, part: Part, weights: list[Node], results: list[Node]) -> list[Node]:
        """A neuron's few weights, and any that the user named or marked."""
        reading = self.reading
        is_listed = part.kind in ("neuron", "leaves", "module") and len(weights) <= _MAX_ROWS
        if (
            weights
            and is_listed
            and (part.is_one_step or not any(np.ndim(x._value) for x in weights))
        ):
            return weights
        marked = [x for x in part.nodes if x in reading.alarms and x.op is None]
        named = [
            x for x in part.nodes if x in reading.chosen and x not in set(results[:_MAX_RESULTS])
        ]
        own = [x for x in named if reading.kind(x) == "parameter"]
        steps = [x for x in named if x.op is not None]
        return list(dict.fromkeys(marked + own + (steps if len(steps) <= 3 else [])))[:_MAX_ROWS]

    def _largest(self, nodes: list[Node]) -> float | None:
        gradients = self.reading.gradients
        sizes = [magnitude(gradients[node]) for node in nodes if node in gradients]
        return float(np.max(sizes)) if sizes else None

    def _add_outsiders(self, nodes: list[Node]) -> None:
        """The inside of a part shows what it reads, but leaves their gradients to the outside."""
        if len(nodes) > _MAX_OUTSIDERS:
            self.boxes.append(Box("input", f"{len(nodes):,} values from outside"))
            self.homes.update(dict.fromkeys(nodes, self.boxes[-1]))
            return
        for node in nodes:
            self.homes[node] = box = self._node_box(node)
            box.gradient, box.no_gradient = None, ""
            self.boxes.append(box)

    def _join_node(self, node: Node, box: Box) -> None:
        step = self.reading.steps[node]
        words = operand_names(self.reading, step)
        late: dict[Box, Arrow] = {}  # a stack of thousands needs no arrow for each
        for position, (parent, value) in enumerate(zip(step.operands, step.values, strict=True)):
            if parent is None and words[position] == "…":
                continue
            source = (
                self._raw_box(value, words[position], box) if parent is None else self.homes[parent]
            )
            is_shown = words[position] == source.name
            if source.kind == "parameter" and box.frames:  # `weight` will do inside `0: Linear`
                words[position] = words[position].removeprefix(f"{box.frames[-1].module}.")
            if source in late:
                late[source].position = None
                continue
            share = self.reading.share(node, position)
            size = None if share is None else magnitude(share)
            box.arrows.append(Arrow(source, size, position if is_shown else None))
            if position >= MAX_OPERANDS or source.node is None:
                late[source] = box.arrows[-1]
        box.operands, box.formula = words, formula(step, words)
        if step.name not in box.formula:
            box.details.insert(0, step.name)

    def _join_part(self, part: Part, box: Box) -> None:
        crossing: dict[Box, list[float]] = {}  # the sizes of the shares that flow back to each
        for node in part.nodes:
            for position, parent in enumerate(self.reading.steps[node].operands):
                if parent is not None and (source := self.homes[parent]) is not box:
                    share, sizes = (
                        self.reading.share(node, position),
                        crossing.setdefault(source, []),
                    )
                    sizes += [] if share is None else [magnitude(share)]
        if part.module and all(source.kind == "parameter" for source in crossing):
            step = next(self.reading.steps[x] for x in part.nodes if x.op is not None)
            names = operand_names(self.reading, step)
            for parent, value, name in zip(step.operands, step.values, names, strict=True):
                if parent is None and np.ndim(value):  # a model's input, as a plain array
                    crossing[self._raw_box(value, name, box)] = []
        box.arrows = [
            Arrow(x, float(np.max(sizes)) if sizes else None) for x, sizes in crossing.items()
        ]

    def _raw_box(self, raw: Array, name: str, user: Box) -> Box:
        """The box of an operand that was a plain number or array."""
        if not np.ndim(raw):
            self.boxes.append(Box("constant", number(raw), value=raw, frames=user.frames))
            return self.boxes[-1]
        key = len(self._arrays) if name == "array" else name
        if key not in self._arrays:
            self._arrays[key] = Box("input", name, value=raw, details=_described(raw))
            self.boxes.append(self._arrays[key])
        return self._arrays[key]


def _described(value: Array) -> list[str]:
    array = np.asarray(value)
    words = [shape_text(array.shape), array.dtype.name * (array.dtype != np.float64)]
    return [word for word in words if word]
