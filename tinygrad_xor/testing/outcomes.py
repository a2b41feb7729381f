"""The three ways a check can end: a report, a wrong gradient, or no decision."""

from dataclasses import dataclass
from typing import Any

from ..autograd import Node
from ..errors import Error, GraphError
from ..terminal import for_stdout
from ..text import counted
from ..viz import draw


@dataclass(frozen=True)
class Report:
    """What a check that passed has covered. Its `str()` is a one-line verdict."""

    entries: int  # in the arguments that were checked
    moved: int  # of those, how many were moved one at a time; the rest moved together
    ops: int  # whose rules were checked alone
    order: int
    skipped: tuple[str, ...] = ()  # the arguments for which `expected` gave None
    idle: tuple[str, ...] = ()  # those that the result does not depend on

    def __str__(self) -> str:
        what = "Gradients" if self.order == 1 else f"Derivatives up to order {self.order}"
        parts = [f"{self.entries:,} {'entry' if self.entries == 1 else 'entries'}"]
        parts += [f"{self.entries - self.moved:,} of them in random directions"] * (
            self.moved < self.entries
        )
        parts += [f"{counted(self.ops, 'op')} checked alone"] * bool(self.ops)
        verdict = f"match finite differences ({', '.join(parts)})."
        if self.skipped:
            verdict = (
                f"The formula gave None for {', '.join(self.skipped)}: skipped. The rest {verdict}"
            )
        else:
            verdict = f"{what} {verdict}"
        return verdict + f" The result does not depend on {', '.join(self.idle)}." * bool(self.idle)


class CheckError(Error):
    """A check that did not pass, with the graph that it looked at."""

    def __init__(
        self,
        message: str,
        op: str | None = None,
        argument: str | None = None,
        root: Node | None = None,
        marks: dict[Node, str] | None = None,
    ) -> None:
        super().__init__(message)
        self.op, self.argument, self._root, self._marks = op, argument, root, marks or {}

    def __str__(self) -> str:
        return for_stdout(super().__str__())

    def draw(self) -> Any:
        """The graph, as `tx.draw` gives it, with the culprit marked."""
        if self._root is None:
            raise GraphError(
                "There is no graph to draw: a copied or pickled error leaves it behind."
            )
        # An error with a cause comes from a rule that fails, so there are no gradients to show.
        return draw(self._root, highlight=self._marks, gradients=self.__cause__ is None)

    def __reduce__(self) -> tuple[Any, ...]:  # graphs do not pickle
        return type(self), (str(self), self.op, self.argument)


class GradientError(CheckError, AssertionError):
    """A gradient is wrong. `.op` names the op at fault, or is None if no op is.

    >>> bad = tx.primitive(np.sin, lambda g, out, x: -g * np.cos(x), name="bad_sin")
    >>> try:
    ...     tx.testing.check_gradients(lambda x: np.exp(bad(x)), [1.0, 2.0])
    ... except tx.testing.GradientError as error:
    ...     print(error.op)
    bad_sin
    """


class UndecidedError(CheckError, RuntimeError):
    """Finite differences can neither confirm nor refute a gradient at this point.

    >>> try:
    ...     tx.testing.check_gradients(lambda x: tx.relu(x) - tx.relu(-x), 0.0)
    ... except tx.testing.UndecidedError as error:
    ...     print(error.op)
    relu
    """
