"""A graph as boxes and arrows, with their words chosen but nothing laid out."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

import numpy as np

from ..autograd import Node
from ..ops import Array
from ..ops.indexing import OPERAND
from ..ops.op import Primitive
from .chain_rule import Factor, Product, chain_rule, slope_name
from .folding import Group
from .reading import Call, Reading, op_name, operands
from .style import counted, magnitude, number, shape_text

_SIGNS = {
    "add": "+", "subtract": "-", "multiply": "*", "divide": "/", "power": "**", "matmul": "@",
    "remainder": "%", "floor_divide": "//", "equal": "==", "not_equal": "!=", "less": "<",
    "less_equal": "<=", "greater": ">", "greater_equal": ">=",
}  # fmt: skip
_MAX_OPERANDS = 4


@dataclass(eq=False)
class Box:
    kind: str  # input, parameter, constant, intermediate or folded
    name: str
    formula: str = ""
    module: str = ""  # the title of the module that is folded into it
    details: list[str] = field(default_factory=list)
    value: Array = None
    gradient: Array = None
    no_gradient: str = ""  # what to say in its place
    size: float | None = None  # of the largest gradient, where many are folded
    notes: list[str] = field(default_factory=list)
    alarms: list[str] = field(default_factory=list)
    calls: tuple[Call, ...] = ()
    arrows: list["Arrow"] = field(default_factory=list)  # from its operands, in their order
    node: Node | None = None  # None unless it shows exactly one
    operands: list[str] = field(default_factory=list)  # their names

    @property
    def title(self) -> str:
        if self.module:
            return f"{self.name} from {self.module}"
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
    """`boxes` are in the order of the forward pass, and the root's is last."""

    def __init__(self, reading: Reading, groups: list[Group]) -> None:
        self.reading, self.is_backward = reading, False
        self.boxes: list[Box] = []
        self._arrays: dict[str | int, Box] = {}
        self._homes: dict[Node, Box] = {}
        boxes = [self._box(group) for group in groups]
        for group, box in zip(groups, boxes, strict=True):
            self._homes.update(dict.fromkeys(group.nodes, box))
        for group, box in zip(groups, boxes, strict=True):
            if box.node is None:
                self._join_group(group, box)
            elif box.node.op is not None:
                self._join_node(box.node, box)
            self.boxes.append(box)
        self.modules = {
            call.name: self._module_title(call.name) for box in boxes for call in box.calls
        }
        hidden = [len(g.nodes) for g, box in zip(groups, boxes, strict=True) if box.node is None]
        self.caption = (
            f"Folded {sum(hidden):,} of {counted(len(reading.nodes), 'node')} into "
            f"{len(hidden)} {'box' if len(hidden) == 1 else 'boxes'}."
        ) * bool(hidden)

    def slope(self, box: Box) -> str:
        """What the gradient in `box` is called."""
        return slope_name(self.reading.name(self.reading.root), box.name)

    def product(self, box: Box, arrow: Arrow) -> Product | None:
        """The chain rule along an arrow into `box`, unless the arrow hides something."""
        if box.node is None or arrow.position is None:
            return None
        g = Factor(self.slope(box), box.gradient)
        return chain_rule(box.node, arrow.position, g, box.name, box.operands)

    def turn_round(self) -> None:
        """Become the backward pass: a box for each gradient, worked out from those after it."""
        self.boxes, self.is_backward = [box for box in self.boxes if box.has_gradient], True
        terms: dict[Box, list[str]] = defaultdict(list)
        for box in reversed(self.boxes):
            box.arrows = [a for a in box.arrows if a.size is not None and a.source.has_gradient]
            for arrow in box.arrows:
                terms[arrow.source].append(str(self.product(box, arrow) or "…"))
            if box.gradient is not None:
                box.name, box.value = self.slope(box), None
                box.details = _described(box.gradient)
            known = terms[box] if box.node is not None and set(terms[box]) != {"…"} else []
            box.formula = " + ".join(known if len(known) <= 2 else [known[0], "…", known[-1]])

    def _box(self, group: Group) -> Box:
        reading, nodes = self.reading, group.nodes
        if group.module is not None:
            box = self._node_box(nodes[-1])
            box.kind, box.node, box.module = "folded", None, self._module_title(group.module)
            weights = sum(np.size(n._value) for n in nodes if reading.kind(n) == "parameter")
            box.details += [counted(weights, "parameter")] if weights else []
        elif len(nodes) == 1:
            box = self._node_box(nodes[0])
        else:
            box = self._run_box(nodes, len(group.calls))
        if box.node is None:
            marked = [node for node in nodes if node in reading.alarms]
            box.alarms = [
                f"{reading.name(n)}: {why}" for n in marked[:3] for why in reading.alarms[n]
            ]
            box.alarms += [f"and {len(marked) - 3:,} more"] * (len(marked) > 3)
        box.calls = group.calls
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

    def _run_box(self, nodes: list[Node], depth: int) -> Box:
        """Many leaves of one kind, or many ops inside `depth` open modules."""
        reading = self.reading
        results = [node for node in nodes if node.op is not None]
        shown = results or nodes
        noun = "op" if results else "parameter" if nodes[0].requires_grad else "input"
        box = Box("folded", counted(len(shown), noun), size=self._largest(nodes))
        box.details = [f"{reading.name(shown[0])} … {reading.name(shown[-1])}"]
        first, last = (reading.calls(node)[depth:] for node in (shown[0], shown[-1]))
        if results and first and last and first[0].name != last[0].name:
            box.notes.append(f"modules {first[0].name} … {last[0].name}")
        ops = Counter(map(op_name, results))
        box.notes += [f"{count:,} {name}" for name, count in ops.most_common(3)]
        if len(ops) > 3:
            box.notes.append(f"and {counted(len(ops) - 3, 'other kind')}")
        return box

    def _module_title(self, name: str) -> str:
        module = self.reading.names.modules[name]
        kind, settings = type(module).__name__, module.extra_repr()
        kind += f"({settings})" if 0 < len(settings) < 24 else ""
        return kind if name == type(module).__name__ else f"{name}: {kind}"

    def _largest(self, nodes: list[Node]) -> float | None:
        gradients = self.reading.gradients
        sizes = [magnitude(gradients[node]) for node in nodes if node in gradients]
        return float(np.max(sizes)) if sizes else None

    def _join_node(self, node: Node, box: Box) -> None:
        words: list[str] = []
        late: dict[Box, Arrow] = {}  # a stack of thousands needs no arrow for each
        for position, parent in enumerate(operands(node)):
            if parent is None and position > 2 * _MAX_OPERANDS:
                words.append("…")
                continue
            if parent is None:
                source = self._raw_box(node.saved[position + 1], box)
            else:
                source = self._homes[parent]
            word = source.name if parent is None else self.reading.name(parent)
            is_shown = word == source.name
            if source.kind == "parameter" and box.calls:  # `weight` will do inside `0: Linear`
                word = word.removeprefix(f"{box.calls[-1].name}.")
            words.append(word)
            if source in late:
                late[source].position = None
                continue
            share = self.reading.share(node, position)
            size = None if share is None else magnitude(share)
            box.arrows.append(Arrow(source, size, position if is_shown else None))
            if position >= _MAX_OPERANDS:
                late[source] = box.arrows[-1]
        box.operands, box.formula = words, _formula(node, words)
        if op_name(node) not in box.formula:
            box.details.insert(0, op_name(node))

    def _join_group(self, group: Group, box: Box) -> None:
        crossing: dict[Box, list[Node]] = defaultdict(list)
        for node in group.nodes:
            for position, parent in enumerate(operands(node)):
                operand = node.saved[position + 1]
                if parent is not None and self._homes[parent] is not box:
                    crossing[self._homes[parent]].append(parent)
                elif parent is None and group.module and not crossing and np.ndim(operand):
                    crossing[self._raw_box(operand, box)] = []  # a model's input, as a plain array
        box.arrows = [Arrow(source, self._largest(read)) for source, read in crossing.items()]

    def _raw_box(self, raw: Array, user: Box) -> Box:
        """The box of an operand that was a plain number or array."""
        if not np.ndim(raw):
            self.boxes.append(Box("constant", number(raw), value=raw, calls=user.calls))
            return self.boxes[-1]
        name = self.reading.names.of_array(raw)
        key = name or len(self._arrays)
        if key not in self._arrays:
            self._arrays[key] = Box("input", name or "array", value=raw, details=_described(raw))
            self.boxes.append(self._arrays[key])
        return self._arrays[key]


def _described(value: Array) -> list[str]:
    array = np.asarray(value)
    words = [shape_text(array.shape), array.dtype.name * (array.dtype != np.float64)]
    return [word for word in words if word]


def _formula(node: Node, words: list[str]) -> str:
    """How the node was made, with its operands in their order."""
    name = op_name(node)
    if not words:
        return f"{name}(…)"
    if not isinstance(node.op, Primitive):
        if name in _SIGNS:
            left = f"({words[0]})" if name == "power" and words[0].startswith("-") else words[0]
            return f"{left} {_SIGNS[name]} {words[1]}"
        if name == "negative":
            return f"-{words[0]}"
        if name == "getitem":
            arrays = iter(words[1:])
            key = [next(arrays) if k == OPERAND else _index(k) for k in node.settings["key"]]
            return f"{words[0]}[{', '.join(key)}]"
    if len(words) > _MAX_OPERANDS:
        words = [*words[:2], "…", words[-1]]
    axes = node.settings.get("axis", ())
    axes = axes if isinstance(axes, tuple) else (axes,)
    if 0 < len(axes) < np.ndim(node.saved[1]):
        words = [*words, f"axis={axes[0] if len(axes) == 1 else axes}"]
    return f"{name}({', '.join(words)})"


def _index(part: object) -> str:
    if isinstance(part, slice):
        ends = ["" if end is None else str(end) for end in (part.start, part.stop, part.step)]
        return ":".join(ends if ends[2] else ends[:2])
    return "..." if part is Ellipsis else str(part)
