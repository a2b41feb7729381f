"""Running the user's function many times: in float64, with the same draws, leaving no trace."""

import contextlib
import inspect
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from ..autograd import Node, Tensor, as_tensor
from ..autograd.backward import conform
from ..autograd.mode import Watcher, current, using
from ..autograd.node import ancestors
from ..autograd.tensor import Data, as_float
from ..errors import ArgumentError, UnsupportedError
from ..inspection.gradients import gradients
from ..ops import Array, Op, Rule
from ..ops.arithmetic import astype, detach
from ..places import Place, quote, users_place
from ..terminal import Progress
from ..trees import flatten, map_leaves
from .arguments import CheckedArguments, Variable
from .outcomes import GradientError
from .slopes import EPS

_SHAKE = 1e-10
MAX_OPS = 200_000  # a longer function would keep a check going for many minutes


class TooLong(ArgumentError):
    """A function is past the size that a check can serve."""


class Sandbox(Watcher):
    """Widens every float to float64, and notes the state that changes, to put it back."""

    def __init__(self) -> None:
        self._values: dict[Tensor, Array] = {}
        self._gradients: dict[Tensor, Tensor | None] = {}

    def apply(self, run: Callable[..., Any], op: Op, operands: Any, settings: Any) -> Any:
        if op is astype and settings["dtype"] in (np.float32, np.float16):
            settings = {"dtype": np.dtype(np.float64)}
        elif op is not astype:
            operands = tuple([x.astype(np.float64) if _is_narrow(x) else x for x in operands])
        return run(op, operands, settings)

    def write(self, tensor: Any, source: Any) -> None:
        self._values.setdefault(tensor, tensor._value)

    def use_grad(self, tensor: Any, writing: bool) -> None:
        self._gradients.setdefault(tensor, tensor._grad)

    def undo(self) -> None:
        for tensor, value in self._values.items():
            tensor._value = value
        for tensor, gradient in self._gradients.items():
            tensor._grad = gradient


def _is_narrow(x: Any) -> bool:
    dtype = getattr(x, "dtype", None)
    return isinstance(dtype, np.dtype) and dtype.char in "ef"


@dataclass(eq=False)
class Cut:
    """A place where numbers that need a gradient left the graph."""

    how: str
    place: Place | None
    numbers: Array
    rule_of: Any  # the node whose rule was running, while a higher derivative is built


class Tape(Sandbox):
    """Also notes the user's line for each node, and where the graph is cut."""

    def __init__(self) -> None:
        super().__init__()
        self.places: dict[Node, Place | None] = {}
        self.cuts: dict[Node, Cut] = {}  # for a constant, the cut that it comes from
        self.exits: list[tuple[int, Cut]] = []  # each with the number of nodes made before it
        self.work = 0.0  # in calls of a small op
        self.eps = EPS
        self._rule_of: Node | None = None

    def apply(self, run: Callable[..., Any], op: Op, operands: Any, settings: Any) -> Any:
        result = super().apply(run, op, operands, settings)
        if isinstance(result, Node):
            self.places[result] = users_place()
            if len(self.places) > MAX_OPS:
                raise TooLong(
                    f"The function runs more than {MAX_OPS:,} ops, and a check calls it dozens of "
                    "times. Check it on fewer steps, or on arrays in place of single numbers."
                )
            self.work += 1 + np.size(result._value) / 500
            if isinstance(result, Tensor) and _is_narrow(result):
                self.eps = max(self.eps, float(np.finfo(result.dtype).eps))
            is_constant = not (result.requires_grad and result.inputs)
            how = "detach()" if op is detach else None if current().grad else "no_grad()"
            for x in operands:
                cut = self._note(x, how if is_constant else None) if isinstance(x, Node) else None
                if cut:
                    self.cuts[result if is_constant else x] = cut
        return result

    def read(self, tensor: Any, how: str) -> None:
        self._note(tensor, how[0].lower() + how[1:])

    def _note(self, x: Any, how: str | None) -> Cut | None:
        """Note that the numbers of `x` are used, outside the graph if `how` says by what."""
        source, how = (x.owner, ".data") if isinstance(x, Data) else (x, how)
        if x not in self.cuts and how and source.requires_grad:
            cut = Cut(how, users_place(), source._value, self._rule_of)
        else:
            cut = self.cuts.get(x)  # type: ignore[assignment]
        if cut and how:
            self.exits.append((len(self.places), cut))
        return cut

    def pull(self, node: Any, rule: Rule, g: Any, values: list[Any]) -> Any:
        self._rule_of = node
        try:
            return super().pull(node, rule, g, values)
        except Exception as error:
            raise GradientError(
                f"The rule of {node.op.name} cannot run on Tensors, so it has no derivative of its "
                f"own. Write it with NumPy functions and ops.{quote(self.places.get(node))}\n"
                f"It raised {type(error).__name__}: {error}",
                op=node.op.name,
                root=node,
                marks={node: "its rule cannot be differentiated"},
            ) from error
        finally:
            self._rule_of = None


@dataclass
class Pass:
    """One recorded call."""

    root: Any  # the result, with several results joined into one
    tape: Tape

    @cached_property
    def nodes(self) -> list[Any]:
        return ancestors(self.root, differentiable=True)

    def descendants(self, variables: list[Variable]) -> set[Any]:
        """The nodes through which a gradient can reach `variables`."""
        found = {leaf for variable in variables for leaf in variable.leaves}
        for node in reversed(self.nodes):
            if not found.isdisjoint(node.inputs):
                found.add(node)
        return found

    def gradients(self, seed: Array, shake: np.random.Generator | None = None) -> dict[Any, Array]:
        """The gradient at every node. `shake` disturbs each step a little, as rounding does."""
        running = self.root

        def pull(node: Any, position: int, g: Array) -> Array:
            nonlocal running
            running = node
            if shake:
                g = g * (1 + _SHAKE * shake.standard_normal(np.shape(g) or None))
            part = call_rule(node.op.rules[position], g, node.saved, node.settings)
            return conform(part, node.saved[position + 1], node.op.name)

        try:
            return gradients(self.root, seed.reshape(np.shape(self.root._value)), pull)
        except Exception as error:
            raise self.broken_rule(running, error) from error

    def rounding(self, seed: Array, rng: np.random.Generator) -> dict[Any, Array]:
        """A generous bound on each gradient's rounding error, large where terms cancel."""
        exact, first, second = (self.gradients(seed, shake) for shake in (None, rng, rng))
        return {
            node: 300 * EPS / _SHAKE * np.nan_to_num(abs(first[node] - g) + abs(second[node] - g))
            for node, g in exact.items()
        }

    def noise(self, gradients: dict[Any, Array]) -> float:
        """The rounding error of one result: each node's last digit, times its say in the result."""
        terms = (np.ravel(g * node.saved[0]) for node, g in gradients.items() if node.inputs)
        sizes = [np.hypot.reduce(term[np.isfinite(term)], initial=0) for term in terms]
        return (
            EPS / 2 * np.hypot.reduce(sizes, initial=0) / max(np.size(self.root._value), 1) ** 0.5
        )

    def broken_rule(self, node: Any, error: Exception) -> GradientError:
        hint = "\nHint: a rule must not write in place." * ("read-only" in str(error))
        return GradientError(
            f"The rule of {node.op.name} fails.{quote(self.tape.places.get(node))}\n"
            f"{type(error).__name__}: {error}{hint}",
            op=node.op.name,
            root=self.root,
            marks={node: "its rule fails"},
        )


def call_rule(rule: Rule, g: Array, saved: Any, settings: dict[str, Any]) -> Array:
    """Run a rule on raw arrays that it cannot change."""
    part = rule(*map(_read_only, (g, *saved)), **settings)
    if part is None:
        raise UnsupportedError("It returned None. Return the gradient.")
    return np.asarray(part._value if isinstance(part, Node) else part)


def _read_only(x: Array) -> Array:
    if isinstance(x, np.ndarray):
        x = x.view()
        x.flags.writeable = False
    return x


@dataclass
class Runner:
    """Calls a function at points near that of its arguments."""

    fn: Callable[[], Any]
    variables: list[Variable]
    rewind: Callable[[], None]  # the random generators, so that each call draws the same
    bar: Progress
    rtol: float  # what the user allows a gradient to be off by, or 0

    def of(self, fn: Callable[[], Any]) -> Runner:
        return replace(self, fn=fn)

    @contextlib.contextmanager
    def at(self, points: dict[Variable, Array], sandbox: Sandbox | None = None) -> Iterator[None]:
        self.bar.advance()
        self.rewind()
        with contextlib.ExitStack() as stack:
            for variable in self.variables:
                stack.enter_context(variable.set_to(points.get(variable, variable.point)))
            sandbox = sandbox or Sandbox()
            stack.callback(sandbox.undo)
            stack.enter_context(using(watcher=sandbox, grad=True))
            yield

    def record(self, points: dict[Variable, Array] | None = None) -> Pass:
        tape = Tape()
        with self.at(points or {}, tape):
            return Pass(joined(self.fn()), tape)

    def values(self, points: dict[Variable, Array]) -> Array:
        with self.at(points):
            return flat(joined(self.fn()))


def flat(node: Node) -> Array:
    return np.array(node._value, np.float64).ravel()


def joined(result: Any) -> Any:
    """A function's result as one node."""
    parts = flatten(result)[0]
    if not parts or any(part is None for part in parts):
        raise UnsupportedError(f"The function returned {result!r}. Return what to differentiate.")
    if len(parts) > 1:
        return np.concatenate([as_float(part).ravel() for part in parts])
    return parts[0] if isinstance(parts[0], Node) else as_tensor(parts[0])


def generators_near(fn: Callable[..., Any], arguments: CheckedArguments) -> list[Any]:
    """Python's and NumPy's global generators, and any that `fn` or a Module holds or is given."""
    held = [*flatten(arguments.args)[0], *(x for m in arguments.modules for x in vars(m).values())]
    if inspect.isfunction(fn):
        variables = inspect.getclosurevars(fn)
        held += [
            *variables.nonlocals.values(),
            *variables.globals.values(),
            *(fn.__defaults__ or ()),
        ]
    kinds = np.random.Generator | np.random.RandomState | random.Random
    return [random, np.random, *(x for x in held if isinstance(x, kinds))]


@contextlib.contextmanager
def rewinding(generators: list[Any]) -> Iterator[Callable[[], None]]:
    """Gives a function that puts them back where they are now, and calls it upon leaving."""
    rewinders = list(map(_rewinder, generators))

    def rewind() -> None:
        for rewinder in rewinders:
            rewinder()

    try:
        yield rewind
    finally:
        rewind()


def _rewinder(generator: Any) -> Callable[[], None]:
    if hasattr(generator, "getstate"):
        return partial(generator.setstate, generator.getstate())
    if hasattr(generator, "get_state"):
        state = generator.get_state(legacy=False)  # it reads lists twenty times as fast as arrays
        return partial(generator.set_state, map_leaves(lambda x: np.asarray(x).tolist(), state))
    return partial(setattr, generator.bit_generator, "state", generator.bit_generator.state)
