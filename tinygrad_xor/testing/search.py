"""`check_op`: let Hypothesis search for operands on which an op goes wrong."""

from collections.abc import Callable
from typing import Any

import hypothesis
import numpy as np

from ..errors import ArgumentError, UnsupportedError, whole_number
from ..ops import Op
from ..places import signature
from .outcomes import GradientError, UndecidedError
from .properties import Case
from .strategies import DEFAULT_DOMAIN, broadcastable


def check_op(
    op: Callable[..., Any],
    domain: Any = DEFAULT_DOMAIN,
    *,
    operands: Any = None,
    settings: dict[str, Any] | None = None,
    reference: Callable[..., Any] | None = None,
    order: int = 2,
    examples: int = 30,
) -> None:
    """Check both orders, broadcasting, dtype, mutation, aliasing and compiled against eager.

    `domain` is one interval `(low, high)`, or a list with one for each operand. An op that does not
    broadcast takes a strategy as `operands`. `settings` are the op's keyword arguments, and
    `reference` is a NumPy function that it must equal. The `GradientError` gives a minimal input.

    >>> cube_root = tx.primitive(np.cbrt, lambda g, out, x: g / (3 * out**2))
    >>> tx.testing.check_op(cube_root, domain=(0.5, 8), examples=5)
    """
    if not callable(op):
        raise UnsupportedError(f"check_op takes an op or a function, not a {type(op).__name__}.")
    settings, order = settings or {}, whole_number(order, "order")
    if operands is None:
        is_one = np.ndim(domain) < 2
        operands = broadcastable([domain] * _arity(op, settings) if is_one else list(domain))
    undecided: list[UndecidedError] = []
    passed = []

    @hypothesis.settings(
        max_examples=whole_number(examples, "examples"),
        deadline=None,
        database=None,
        derandomize=True,
        report_multiple_bugs=False,
        suppress_health_check=list(hypothesis.HealthCheck),
        phases=[hypothesis.Phase.generate, hypothesis.Phase.shrink],
    )
    @hypothesis.given(operands)
    def search(drawn: Any) -> None:
        case = _case(op, drawn if isinstance(drawn, tuple | list) else [drawn], settings)
        try:
            case.check(reference, order)
            passed.append(True)
        except UndecidedError as error:  # such as a pole, which the search is sure to find
            undecided.append(error)
        except GradientError as error:
            error.args = (f"{error}\nOperands: {', '.join(map(repr, case.arrays))}",)
            raise

    search()
    if len(undecided) > 2 * len(passed):
        undecided[-1].add_note(
            f"So it was for {len(undecided)} of {len(undecided) + len(passed)} inputs. "
            "Give a domain= in which the op is defined."
        )
        raise undecided[-1]


@np.errstate(all="ignore")
def _case(op: Callable[..., Any], operands: Any, settings: dict[str, Any]) -> Case:
    try:
        return Case(op, operands, settings)
    except Exception as error:
        raise ArgumentError(
            f"The op refuses the operands {operands} with {error!r}. Narrow domain=, or pass a "
            "strategy for operands that it takes, such as operands=tx.testing.matmul_pairs()."
        ) from error


def _arity(op: Callable[..., Any], settings: dict[str, Any]) -> int:
    function = op.forward if isinstance(op, Op) else op
    if isinstance(function, np.ufunc):
        return function.nin
    if isinstance(op, Op) and op.rules:
        return len(op.rules)
    parameters = signature(function).parameters.values()
    needed = [p for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD and p.default is p.empty]
    return max(sum(p.name not in settings for p in needed), 1)
