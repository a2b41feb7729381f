"""The one declaration that everything else reads: a forward function and a rule per argument."""

import copy
import functools
import math
from collections.abc import Callable, Container
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..errors import ArgumentError, GraphError, UnsupportedError
from .outputs import Pack, SeveralOutputs

# A float, an ndarray or a Tensor: the same NumPy code runs on all three.
type Array = Any
type Shape = tuple[int, ...]
type Rule = Callable[..., Array]

OPS: dict[str, Op] = {}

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
    poles: Container[int] = ()  # the arguments at some finite value of which it blows up
    # The first argument's true rule, where the gradient bypasses it by a more stable way.
    bypassed_rule: Rule | None = None
    overflows: bool = False  # it can be infinite far from any pole, at arguments of modest size
    moves: Container[int] = ()  # the arguments whose entries it only moves, picks or casts
    is_view: bool = False  # in NumPy, a change to its result may reach its argument
    on_stacks: bool = False  # it works on the last two axes, and any before them are a batch
    saturates: bool = False  # its result rounds to 0 or 1, and so remembers its argument
    in_scipy: str = ""  # the function in `scipy.special` that works it out
    # How it is shown:
    steps: Callable[..., Array] | None = None  # the same in simpler ops, if it joins several
    sign: str = ""  # Python's, as in `a + b`
    letter: str = ""  # what a textbook calls the result of such an activation
    is_internal: bool = False  # it shows as the function that applied it
    known_as: str = ""  # the name that users call it by, if that is another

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

    has_several = False  # outputs, as its first call shows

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
        if not self.has_several:
            try:
                return super().__call__(*args, **settings)
            except SeveralOutputs:
                self.has_several = True
        is_raw = not any(hasattr(arg, "__apply_op__") for arg in args)
        return self.forward(*args, **settings) if is_raw else self._packed(args, settings)

    def _packed(self, args: tuple[Array, ...], settings: dict[str, Any]) -> Array:
        pack = Pack(self.name)
        rules = [rule and pack.rule(rule) for rule in self.rules]
        op = primitive(pack.forward(self.forward), *rules, name=self.name)
        return pack.unpack(op(*args, **settings))

    def on_copies(self, /, *args: Array, **settings: Any) -> Array:
        """`forward`, which may well write in its arguments."""
        out = self.forward(*map(copy.copy, args), **settings)
        if isinstance(out, tuple):
            raise SeveralOutputs
        return out

    def __reduce__(self) -> tuple[Any, ...]:
        return (Primitive, (self.name, self.forward, self.rules, False, True, True, self.poles))


def primitive(forward: Callable[..., Array], *rules: Rule | None, name: str | None = None) -> Op:
    """Declare a new op from a NumPy function and one `rule(g, out, *args)` per argument.

    Keyword arguments of a call are settings: they reach `forward` and the rules as they are. If
    `forward` returns a tuple of arrays, so does the op, and the rules get tuples as `g` and `out`.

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
    return Primitive(name, forward, rules, composite=True, may_refuse=True, poles=range(99))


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


def _require(ok: Array, values: Array, *, message: str, error: type = ArgumentError) -> Array:
    if np.count_nonzero(ok) != ok.size:
        raise error(message.format(np.broadcast_to(values, ok.shape)[~ok][0]))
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


_QUICK = ContextVar("quick", default=False)
is_quick = _QUICK.get


def quickly(backward_pass: Callable[..., Any]) -> Callable[..., Any]:
    """Run a backward pass in which `times` is plain `*`.

    If it ends in a NaN, its caller must do it again `carefully`: see autograd/backward.py.
    """
    return functools.partial(_run, True, backward_pass)


def carefully(function: Callable[..., Any]) -> Callable[..., Any]:
    return functools.partial(_run, False, function)


@quiet
def _run(quick: bool, function: Callable[..., Any], /, *args: Any, **settings: Any) -> Any:
    token = _QUICK.set(quick)
    try:
        return function(*args, **settings)
    finally:
        _QUICK.reset(token)


def has_nan(x: Array) -> bool:
    if type(x) is float:
        return x != x
    if not x.flags.c_contiguous:  # each stored entry once, even if it is broadcast
        x = x[tuple([slice(None if stride else 1) for stride in x.strides])].ravel("K")
    return math.isnan(np.vdot(x, x))  # squares cannot cancel, so no infinity makes one
