"""`check_gradients`: the front door, and higher orders as gradients of gradients."""

import contextlib
import functools
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ..autograd import as_tensor
from ..autograd.backward import walk
from ..autograd.node import ancestors
from ..autograd.tensor import pull_as_tensors
from ..errors import ArgumentError, UnsupportedError, whole_number
from ..functional.random import preserved_random_state
from ..terminal import Progress
from .arguments import CheckedArguments, Variable
from .check import FormulaCheck, GraphCheck
from .compare import signed_weights
from .outcomes import Report
from .runs import Runner, generators_near, joined, rewinding


def check_gradients(
    fn: Callable[..., Any],
    *args: Any,
    order: int = 1,
    expected: Callable[..., Any] | None = None,
    rtol: float | None = None,
) -> Report:
    """Check the gradient of `fn(*args)`, and name the op at fault if it is wrong.

    Tensors that need a gradient, Values and the parameters of Modules are checked, as is `fn` if it
    is a Module. If the arguments hold none of these, their arrays and numbers are. `order=2` checks
    second derivatives too. With `expected`, the gradient that `expected(*args)` returns is checked
    instead: one for each checked argument, of the sum of `fn`'s result. `rtol` is the share of a
    gradient by which it may be off.

    Raises `GradientError` for a wrong gradient and `UndecidedError` where it cannot tell.

    >>> print(tx.testing.check_gradients(lambda x: np.tanh(x).sum(), [0.0, 1.0, 2.0]))
    Gradients match finite differences (3 entries, 2 ops checked alone).
    >>> print(tx.testing.check_gradients(lambda x: x**3, 2.0, expected=lambda x: 3 * x**2))
    Gradients match finite differences (1 entry).
    """
    if not callable(fn) or not (expected is None or callable(expected)):
        culprit = expected if callable(fn) else fn
        raise UnsupportedError(
            f"fn and expected= must be functions, which can be called at nearby points, not a "
            f"{type(culprit).__name__}. Write check_gradients(lambda x: ..., x)."
        )
    order = whole_number(order, "order")
    if expected and order > 1:
        raise ArgumentError(
            "expected= gives first derivatives, so order must be 1. To check a formula for the "
            "second, pass the first derivative as fn."
        )
    arguments = CheckedArguments(fn, args)
    with running(fn, arguments, rtol) as runner:
        if expected:
            return FormulaCheck.of(fn, expected, arguments, runner).judge()
        report = GraphCheck(runner, order=1).judge()
        for higher in range(2, order + 1):
            gradient = functools.partial(_gradient, runner.fn, runner.variables)
            runner = runner.of(gradient)
            report = Report(**{**vars(report), "order": GraphCheck(runner, higher).judge().order})
    return report


@contextlib.contextmanager
def running(fn: Callable[..., Any], arguments: CheckedArguments, rtol: Any) -> Iterator[Runner]:
    if rtol is not None and not (isinstance(rtol, float | np.floating) and 0 < rtol < 1):
        raise ArgumentError(f"rtol is a share between 0 and 1, such as 1e-3, not {rtol!r}.")
    with (
        Progress("trial") as bar,
        preserved_random_state(),
        rewinding(generators_near(fn, arguments)) as rewind,
        np.errstate(all="ignore"),  # long steps leave the domain, and that is no news to the user
        warnings.catch_warnings(action="ignore", category=RuntimeWarning),
    ):
        yield Runner(
            lambda: fn(*arguments.args), arguments.variables, rewind, bar, float(rtol or 0)
        )


def _gradient(fn: Callable[[], Any], variables: list[Variable]) -> list[Any]:
    """The gradient of a fixed mixture of `fn`'s results, with a graph of its own."""
    root = as_tensor(joined(fn()))
    weights = signed_weights(np.random.default_rng(1), root.shape) if root.size > 1 else 1.0
    seed = as_tensor(np.full(root.shape, weights))
    found = dict(walk(ancestors(root, differentiable=True), seed, pull_as_tensors))
    leaves = [leaf for variable in variables for leaf in variable.leaves]
    return [found.get(leaf, np.zeros(np.shape(leaf._value))) for leaf in leaves]
