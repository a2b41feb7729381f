"""The one declaration that everything else reads: a forward function and a rule per argument."""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from ..errors import ArgumentError, GraphError, UnsupportedError

# A float, an ndarray or a Tensor: the same NumPy code runs on all three.
Array: TypeAlias = Any
Shape: TypeAlias = tuple[int, ...]
Rule: TypeAlias = Callable[..., Array]

OPS: dict[str, "Op"] = {}

# For stable formulas that pass through an infinity on their way to a right answer.
quiet = np.errstate(all="ignore")


@dataclass(eq=False, repr=False, slots=True)
class Op:
    """A forward function, and `rule(g, out, *args, **settings)` for each argument.

    A rule turns `g`, the gradient of the result `out`, into the gradient of its argument. It is
    linear in `g`, never branches on a value and never writes in place. It leaves broadcasting and
    dtypes to the engine. `None` in place of a rule means that the argument gets no gradient.
    """

    name: str
    forward: Callable[..., Array]
    rules: tuple[Rule | None, ...]
    elementwise: bool = False
    composite: bool = False  # `forward` is plain NumPy, which the compiler may trace in turn
    may_refuse: bool = False  # `forward` raises on some values, so it is never dead code
    # The first argument's true rule, where the gradient flows round it by a more stable way.
    bypassed_rule: Rule | None = None

    def __call__(self, *args: Array, **settings: Any) -> Array:
        for arg in args:
            if hasattr(arg, "__apply_op__"):  # a Tensor or a Value, found as NumPy would find it
                return arg.__apply_op__(self, args, settings)
        return self.forward(*args, **settings)

    def __repr__(self) -> str:
        return f"<op {self.name}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return (built_in, (self.name,))


class Primitive(Op):
    """An op that a user declared."""

    def __call__(self, *args: Array, **settings: Any) -> Array:
        for position in range(len(self.rules), len(args)):
            if getattr(args[position], "requires_grad", False):
                raise GraphError(
                    f"{self.name} has no rule for argument {position}, which needs a gradient. "
                    "Give primitive() one rule per argument, or None where there is no gradient."
                )
        for name, setting in settings.items():
            if getattr(setting, "requires_grad", False):
                raise GraphError(
                    f"{self.name} got {name}= by keyword, where no gradient can reach it. "
                    "Pass it by position."
                )
        return super().__call__(*args, **settings)

    def on_copies(self, /, *args: Array, **settings: Any) -> Array:
        """`forward`, which may well write in its arguments."""
        return self.forward(*map(copy.copy, args), **settings)

    def __reduce__(self) -> tuple[Any, ...]:
        return (Primitive, (self.name, self.forward, self.rules, False, True, True))


def primitive(forward: Callable[..., Array], *rules: Rule | None, name: str | None = None) -> Op:
    """Declare a new op from a NumPy function and one `rule(g, out, *args)` per argument.

    Keyword arguments of a call are settings: they reach `forward` and the rules as they are.

    >>> cube = tx.primitive(lambda x: x**3, lambda g, out, x: g * 3 * x**2, name="cube")
    >>> tx.grad(cube)(2.0), tx.grad(tx.grad(cube))(2.0)
    (12.0, 12.0)
    """
    for function in (forward, *(rule for rule in rules if rule is not None)):
        if not callable(function):
            raise UnsupportedError(
                f"primitive() takes functions, not {function!r}. Give a name as name=..."
            )
    name = name or str(getattr(forward, "__name__", "primitive")).strip("<>")
    return Primitive(name, forward, rules, composite=True, may_refuse=True)


def declare(
    forward: Callable[..., Array], *rules: Rule | None, name: str = "", **traits: Any
) -> Op:
    """Declare a built-in op."""
    op = Op(name or forward.__name__.lstrip("_"), forward, rules, **traits)
    OPS[op.name] = op
    return op


def elementwise(forward: Callable[..., Array], *rules: Rule | None, **traits: Any) -> Op:
    """Declare a built-in op that broadcasts its arguments and treats each entry alone."""
    return declare(forward, *rules, elementwise=True, **traits)


def built_in(name: str) -> Op:
    return OPS[name]


def _require(ok: Array, values: Array, *, message: str) -> Array:
    if np.count_nonzero(ok) != ok.size:
        raise ArgumentError(message.format(np.broadcast_to(values, ok.shape)[~ok][0]))
    return ok


# A check on values is an op, so that compiled code repeats it on every call.
require = declare(_require, may_refuse=True)
expect_finite = declare(np.isfinite, name="expect_finite", may_refuse=True)


def is_extreme(x: Array) -> bool:
    """Whether a quick formula may have met an infinity or a NaN, and the careful one is due.

    Native code holds the quick formula alone, and hands such a step back to NumPy.
    """
    if hasattr(x, "__apply_op__"):
        expect_finite(x)
        return False
    if x.ndim == 0:
        return not math.isfinite(x)
    flat = x if x.size < 64 else x.ravel("K")  # so that `vdot` need not copy it
    return not math.isfinite(np.vdot(flat, flat))
