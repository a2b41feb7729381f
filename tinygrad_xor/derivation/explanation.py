"""`explain`, and the object that it returns."""

import functools
import textwrap
from collections.abc import Mapping
from typing import Any

from ..autograd import Node
from ..errors import GraphError, UnsupportedError
from ..inspection.graph import Graph
from ..terminal import for_stdout
from .chain import Forward
from .formulas import Formulas, Section
from .latex import LaTeX
from .notation import Text
from .source import write_source
from .translation import Translation

_NOTEBOOK_LINES = 100  # of each section; a browser takes long over more


class Explanation:
    """A derivation: `str()` for the terminal, `.latex` for a page, `.numpy_source` to run."""

    def __init__(self, exact: Translation, for_reading: Translation) -> None:
        self._exact, self._formulas = exact, Formulas(Forward(for_reading))

    def __str__(self) -> str:
        style = Text()
        arrays = self._formulas.arrays
        shapes = "  ".join(f"{style.name(x.name)}:{'×'.join(map(str, x.shape))}" for x in arrays)
        rows = textwrap.wrap(shapes, 98, break_long_words=False)
        lines = ["Shapes", *(f"  {row}" for row in rows)] if rows else []
        for title, equations in self._formulas.sections(style):
            lines += [title, *(f"  {left} = {right}" for left, right in equations)]
        return for_stdout("\n".join(lines))

    __repr__ = __str__

    @property
    def latex(self) -> str:
        """An `aligned` environment with one equation a line, to be set in display math."""
        return _aligned(self._formulas.sections(LaTeX()))

    def _repr_latex_(self) -> str:
        sections = []
        for title, equations in self._formulas.sections(LaTeX()):
            if (more := len(equations) - _NOTEBOOK_LINES) > 0:
                equations, title = equations[:_NOTEBOOK_LINES], f"{title} ({more} more in .latex)"
            sections.append(Section(title, equations))
        return f"$${_aligned(sections)}$$"

    @functools.cached_property
    def numpy_source(self) -> str:
        """A module whose `gradients(...)` takes the named leaves and gives each one's gradient."""
        return write_source(Forward(self._exact))


def _aligned(sections: list[Section]) -> str:
    rows = []
    for title, equations in sections:
        rows += [rf"&\text{{{title}}}", *(f"{left} &= {right}" for left, right in equations)]
    return "\\begin{aligned}\n" + " \\\\\n".join(rows) + "\n\\end{aligned}"


def explain(root: Node, names: Mapping[str, Any] | None = None) -> Explanation:
    """Write out the backpropagation from `root`, as a person would derive it by hand.

    Nodes go by their labels, by their variables' names given `names=locals()`, or by their names
    in a model. Nothing is changed, and `backward()` need not have run.

    >>> x, t = tx.Value(0.5, label="x"), 1.0
    >>> y = tx.sigmoid(3 * x).named("y")
    >>> print(tx.explain((y - t) ** 2))
    Forward
      y = σ(3 x)
      L = (y - 1)²
    Gradients
      ∂L/∂x = 6 (y - 1) · y · (1 - y)
    """
    if not isinstance(root, Node):
        raise UnsupportedError(
            f"explain() takes a Tensor or a Value, not a {type(root).__name__}. "
            "Pass the loss itself, without .item() or .numpy()."
        )
    if not root.requires_grad or (root.op is not None and not root.inputs):
        raise GraphError(
            "There is no gradient to explain: this result depends on nothing that needs one. Give "
            "a leaf requires_grad=True, and look for no_grad(), detach() or .data on the way."
        )
    graph = Graph(root, names)
    translation = Translation(graph)
    if translation.changed:
        raise GraphError(
            f"{translation.changed[0]} was changed in the middle of this graph, so no one formula "
            "holds. Run the forward pass again."
        )
    return Explanation(translation, Translation(graph, for_reading=True))
