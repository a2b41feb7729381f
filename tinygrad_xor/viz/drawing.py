"""`tx.draw`, and the picture that it returns."""

import numbers
import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..autograd import Node
from ..autograd.mode import current
from ..errors import ArgumentError, GraphError, UnsupportedError, whole_number
from ..terminal import for_stdout
from ..trees import AnyDict, flatten
from . import dot, neurons, tree
from .columns import read_layers
from .folding import MIN_NODES, Folding
from .reading import Reading
from .render import render_all, write
from .sketch import Sketch
from .steps import Steps

if TYPE_CHECKING:
    import graphviz

_FORMATS = ("svg", "png", "pdf", "dot", "txt")


class Drawing:
    """A picture. It shows itself in a notebook, and prints as text in a terminal.

    `digraph` is a `graphviz.Digraph`; changes to it reach `source` and the saved files.
    """

    def __init__(self, digraph: "graphviz.Digraph", text: str, timeout: float | None) -> None:
        self.digraph, self.text, self.timeout = digraph, text, timeout
        self._steps: Any = None

    @property
    def source(self) -> str:
        """The picture in DOT, Graphviz's language. It is the same on every run."""
        return self.digraph.source

    def render(self, format: str = "svg") -> bytes:
        """What a file of this format would hold: svg, png, pdf, dot or txt."""
        if format not in _FORMATS:
            raise ArgumentError(
                f"A picture cannot be saved as {format!r}. Use one of .{', .'.join(_FORMATS)}."
            )
        if format in ("dot", "txt"):
            return (self.source if format == "dot" else self.text + "\n").encode()
        return render_all([self.source], format, self.timeout)[0]

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write the picture in the format that the file's ending names, and return the path."""
        return write(path, self.render(Path(path).suffix[1:].lower()))

    def steps(self) -> Steps:
        """A web page that steps through the forward pass and then the backward pass."""
        if self._steps is None:
            raise UnsupportedError("Steps need a graph. Use tx.draw(loss).steps().")
        return self._steps()

    def __repr__(self) -> str:
        return for_stdout(self.text)

    def _repr_svg_(self) -> str:
        return self.render("svg").decode()


def draw(
    root: Any,
    *others: Any,
    names: Mapping[str, Any] | None = None,
    highlight: Mapping[Node, str] | None = None,
    depth: int | None = None,
    max_nodes: int | None = 60,
    values: bool = True,
    backward: bool = False,
    gradients: bool | None = None,
    direction: str | None = None,
    at: Any = None,
    timeout: float | None = 30,
) -> Drawing:
    """Draw the graph of one or several Values or Tensors, or the neurons and weights of a model.

    names:     `locals()`, to label nodes after the variables that hold them
    highlight: nodes to mark in red, each with the reason
    depth:     how many levels of modules to open; 0 folds a model into one box
    max_nodes: a graph with more is folded to fit; None never folds
    values:    False shows the shapes alone
    backward:  draw the backward pass, from the root's gradient to the leaves'
    gradients: True works them out now, False hides them, None shows them after `backward()`
    direction: "LR" for left to right, "TB" for top to bottom, None for whichever fits a page
    at:        for a model, one input at which to show the neurons' activations
    timeout:   the seconds that Graphviz may take

    >>> x = tx.Value(3.0, label="x")
    >>> y = (x * x + 1).named("y")
    >>> y.backward()
    >>> tx.draw(y)
    y = t1 + 1  [add]  value 10  grad 1
    ├─ t1 = x * x  [multiply]  value 9  grad 1
    │  ├─ x  [parameter]  value 3  grad 6
    │  └─ x (see above)
    └─ 1
    """
    depth = None if depth is None else whole_number(depth, "depth", 0)
    max_nodes = None if max_nodes is None else whole_number(max_nodes, "max_nodes", MIN_NODES)
    if direction not in (None, "LR", "TB"):
        raise ArgumentError(f"direction is 'LR', 'TB' or None, not {direction!r}.")
    if timeout is not None and not (isinstance(timeout, numbers.Real) and 0 < timeout < 1e6):
        raise ArgumentError(f"timeout is a number of seconds above 0, or None, not {timeout!r}.")
    if callable(root) and hasattr(root, "parameters"):
        if others or highlight or backward or gradients or depth is not None or not values:
            raise ArgumentError(
                "A model's diagram has no graph to fold or mark. Draw model(x) or a loss instead."
            )
        layers = read_layers(root, at)
        return Drawing(neurons.to_digraph(layers), neurons.to_text(layers), timeout)
    roots, names = _roots([root, *others], names)
    if at is not None:
        raise ArgumentError("at= is for a model's diagram. A graph already has its input.")
    for node in roots if (watcher := current().watcher) else ():
        watcher.read(node, "tx.draw()")  # type: ignore[union-attr]
    if backward and not any(node.requires_grad for node in roots):
        raise GraphError(
            "There is no backward pass to draw: the root depends on nothing that needs a gradient. "
            "Give a leaf requires_grad=True."
        )
    reading = Reading(roots, names, True if backward else gradients if values else bool(gradients))
    reading.mark(highlight or {})
    folding = Folding(reading, max_nodes)
    sketch = Sketch(reading, folding.view(folding.tree, depth))
    if backward:
        sketch.turn_round()
    if not values:
        sketch.drop_values()
    drawing = Drawing(dot.to_digraph(sketch, direction), tree.to_text(sketch), timeout)
    drawing._steps = lambda: Steps(folding, depth, direction, drawing.timeout)
    return drawing


def _roots(given: list[Any], names: Any) -> tuple[list[Node], Any]:
    """The nodes in a nest of lists, tuples and dicts. A dict's keys name what it holds."""
    roots = flatten(given)[0]
    for x in roots or given:
        if not isinstance(x, Node):
            raise UnsupportedError(
                f"draw() takes Values, Tensors or one model, not a {type(x).__name__}."
            )
    keyed = {key: x for nest in given if isinstance(nest, AnyDict) for key, x in nest.items()}
    return roots, keyed | {**(names or {})} | keyed if isinstance(names, Mapping | None) else names
