"""A loop as one op of a `Program`. Its derivative is another such loop, which runs backwards.

Only a trace ever holds this op. Anywhere else, a loop is unrolled into ordinary nodes.
"""

import functools
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

import numpy as np

from ..autograd import Tensor, as_tensor
from ..autograd.mode import current, is_tracing, using
from ..autograd.tensor import apply, wrap
from ..errors import ShapeError
from ..functional.pullback import pull_back, variable
from ..ops import Array, Op, arithmetic, logic
from .program import TUPLE, Body, Instruction, Program, Var
from .staged import sample, stage

# What the backward loop works out again, which is quicker than storing it and loading it.
_CHEAP = {
    arithmetic.add, arithmetic.subtract, arithmetic.multiply, arithmetic.absorbing_multiply,
    arithmetic.negative, arithmetic.square, logic.less, logic.greater,
}  # fmt: skip


def scan(
    turn: Callable[..., Sequence[Array]],
    carries: Sequence[Array],
    scanned: Sequence[Array],
    fixed: Sequence[Array],
    length: int,
    reverse: bool,
) -> tuple[Array, ...]:
    """The plain loop, on arrays or on Tensors. `turn` takes and gives what a `Body` does."""
    rows = list(zip(*scanned, strict=True)) if scanned else [()] * length
    stacks, count = [], len(carries)
    for row in reversed(rows) if reverse else rows:
        results = turn(*carries, *row, *fixed)
        carries = results[:count]
        stacks.append([y[None] for y in results[count:]])
    return *carries, *map(stacked, zip(*stacks[:: -1 if reverse else 1], strict=True))


def stacked(rows: Sequence[Array]) -> Array:
    """Results that already have their new axis, joined."""
    if len(shapes := {row.shape[1:] for row in rows}) > 1:
        raise ShapeError(
            f"Results of shapes {' and '.join(map(str, sorted(shapes)))} cannot be stacked. Give "
            "each the same shape, as with np.where for a mask."
        )
    return np.concatenate(rows)


_PRETENCES: ContextVar[list[Body] | None] = ContextVar("pretences", default=None)


def pretending[T](trace: Callable[[], T]) -> T:
    """`trace()`, in which each loop takes one turn only, so that its length costs nothing.

    A trace needs shapes, not numbers. But a later op may refuse the made-up ones, as Cholesky's
    would, so a trace that fails is done again with whole loops.
    """
    pretences: list[Body] = []
    token = _PRETENCES.set(pretences)
    try:
        return trace()
    except Exception:
        if not pretences:
            raise
    finally:
        _PRETENCES.reset(token)
    return trace()


def _unrolled(body: Body, operands: Sequence[Tensor]) -> tuple[Tensor, ...]:
    def turn(*inputs: Tensor) -> list[Tensor]:
        return body.program.evaluate(inputs, wrap)

    pretences = _PRETENCES.get()
    carries, scanned, fixed = body.parts(operands)
    if pretences is None:
        return scan(turn, carries, scanned, fixed, body.length, body.reverse)
    pretences.append(body)
    results = turn(*carries, *(x[-body.reverse] for x in scanned), *fixed)
    rows: Any = [np.broadcast_to(y, (body.length, *y.shape)) for y in results[body.carried :]]
    return *results[: body.carried], *rows


def _forward(*operands: np.ndarray, body: Body) -> np.ndarray:
    out = np.empty((), TUPLE)
    with using(grad=False):
        out[()] = tuple([x._value for x in _unrolled(body, [wrap(x) for x in operands])])
    return out


class _Loop(Op):
    def __call__(self, *operands: Any, body: Body) -> tuple[Tensor, ...]:  # type: ignore[override]
        tensors, count = tuple(map(as_tensor, operands)), len(body.program.outputs)
        if not is_tracing():
            return _unrolled(body, tensors)
        needs_grad = tuple(x.requires_grad and current().grad for x in tensors)
        body = _remembering(body, needs_grad) if any(needs_grad) else body
        results = apply(self, tensors, {"body": body})
        flows = body.reached(needs_grad, by_gradient=True)
        picks = [PICK(results, index=i) for i in range(count)]
        pairs = zip(picks, body.program.outputs, strict=False)
        return tuple(y if var in flows or not y.requires_grad else y.detach() for y, var in pairs)


class _Pick(Op):
    def __call__(self, results: Any, *, index: int) -> Tensor:  # type: ignore[override]
        if isinstance(results, tuple):
            return results[index]
        return apply(self, (results,), {"index": index})


class _Seeds(Tensor):
    """The gradient of a loop's node: a gradient for some of its results, by their positions."""

    __slots__ = ("given", "pulled")

    def __init__(self, given: dict[int, Tensor]) -> None:
        self._start(np.empty((), TUPLE))
        self.given = given
        self.pulled: dict[int, Tensor] | None = None  # one loop gives every operand's gradient

    def __add__(self, other: Any) -> _Seeds:  # type: ignore[override]
        both = {i: g + other.given[i] for i, g in self.given.items() if i in other.given}
        return _Seeds(self.given | other.given | both)


class _Rules:
    """A rule for each operand, however many there are."""

    def __len__(self) -> int:
        return 2**31 - 1

    def __getitem__(self, position: int) -> Callable[..., Tensor]:
        return functools.partial(_rule, position)


def _rule(position: int, g: _Seeds, results: Tensor, *operands: Tensor, body: Body) -> Any:
    if g.pulled is None:
        g.pulled = _backward(body, g.given, results, operands)
    return g.pulled.get(position)


LOOP = _Loop("scan", _forward, _Rules())  # type: ignore[arg-type]
PICK = _Pick(
    "pick",
    lambda results, index: results[()][index].view(),
    (lambda g, out, results, index: _Seeds({index: g}),),
)


def _is_costly(step: Instruction) -> bool:
    return not step.op.moves and step.op not in _CHEAP


def _remembering(body: Body, needs_grad: tuple[bool, ...]) -> Body:
    """A body that also stacks all that its backward loop may want. The rest is dead code."""
    program = body.program
    varying = program.reached(program.inputs[: body.carried + body.scanned])
    costly = [
        step.out
        for step in program.instructions
        if step.out in varying and not step.body and _is_costly(step)
    ]
    given = set(program.outputs[body.carried :])
    more = [var for var in program.inputs[: body.carried] + costly if var not in given]
    return replace(
        body, program=replace(program, outputs=program.outputs + more), needs_grad=needs_grad
    )


def _backward(
    body: Body, seeds: dict[int, Tensor], results: Tensor, operands: Sequence[Tensor]
) -> dict[int, Tensor]:
    """The gradient of each operand that gets one, by its position."""
    inputs, outputs = body.program.inputs, body.program.outputs
    flows = body.reached(body.needs_grad, by_gradient=True)
    fed = body.feeding(seeds)
    ends = {i for i in seeds if i < body.carried}
    flowing = {i for i in fed | ends if inputs[i] in flows}
    carried, scanned, fixed = (
        [i for i in positions if i in flowing] for positions in body.parts(range(len(inputs)))
    )
    if not flowing:
        return {}
    seeded = [i for i in sorted(seeds) if i >= body.carried]
    stacks = {var: i for i, var in enumerate(outputs) if i >= body.carried}
    turn = _TurnBack(body, carried, scanned, fixed, seeded, stacks)

    def zeros(i: int) -> Tensor:
        return wrap(np.zeros(inputs[i].shape, inputs[i].dtype))

    starts = [seeds[i] if i in seeds else zeros(i) for i in carried] + list(map(zeros, fixed))
    _, xs, constants = body.parts(operands)
    states = [PICK(results, index=stacks[var]) for var in inputs[: body.carried]]
    rows = [seeds[i] for i in seeded] + states + xs
    arrays = [x._value for x in starts] + [x._value[-body.reverse, ...] for x in rows]
    samples = [sample(x, current().grad) for x in arrays + [x._value for x in constants]]
    staged = stage(turn, samples)
    program, stored = turn.with_stored_rows(staged.program, at=len(arrays))
    rows += [PICK(results, index=stacks[var]) for var in stored]
    back = Body(program, len(starts), len(rows), body.length, not body.reverse)
    found = LOOP(*starts, *rows, *constants, *staged.captured, body=back)
    return {i: g for i, g in zip(carried + fixed + scanned, found, strict=True) if i in fed}


class _TurnBack:
    """One turn of a backward loop. It runs the body again, and pulls the gradients through it.

    It carries the gradients of the body's carries, and the running sums of those of what is fixed.
    """

    def __init__(
        self,
        body: Body,
        carried: list[int],
        scanned: list[int],
        fixed: list[int],
        seeded: list[int],
        stacks: dict[Var, int],
    ) -> None:
        self._body, self._stacks = body, stacks
        self._carried, self._scanned, self._fixed, self._seeded = carried, scanned, fixed, seeded
        self._stored: dict[Var, Var] = {}  # the body's variable for each of this turn's
        self._repeated: set[Instruction] = set()

    def __call__(self, *args: Tensor) -> list[Tensor]:
        rest, recorder = iter(args), current().watcher
        carried, sums, seeds = (
            [next(rest) for _ in kind] for kind in (self._carried, self._fixed, self._seeded)
        )
        wanted = self._carried + self._fixed + self._scanned
        with using(grad=True):
            inputs = [variable(x) if i in wanted else x for i, x in enumerate(rest)]
            outputs = self._again(inputs, recorder)
        outputs = [outputs[i] for i in self._carried + self._seeded]
        order = sorted(wanted)
        found = pull_back(outputs, carried + seeds, [inputs[i] for i in order], current().grad)
        parts = dict(zip(order, found, strict=True))
        parts |= {i: total + parts[i] for i, total in zip(self._fixed, sums, strict=True)}
        return [parts[i] for i in wanted]

    def _again(self, inputs: list[Tensor], recorder: Any) -> list[Tensor]:
        def run(step: Instruction, operands: list[Any]) -> Any:
            result = step.run(operands)
            if step.out in self._stacks and _is_costly(step):
                self._stored.setdefault(recorder.var(result), step.out)
            return result

        outputs = self._body.program.evaluate(inputs, wrap, run)
        self._repeated = set(recorder.instructions)
        return outputs

    def with_stored_rows(self, program: Program, at: int) -> tuple[Program, list[Var]]:
        """The program, loading what the forward loop has stacked and not working it out again."""
        loaded = [step.out for step in program.instructions if step.out in self._stored]
        steps = [step for step in program.instructions if step.out not in self._stored]
        inputs = program.inputs[:at] + loaded + program.inputs[at:]
        lean = Program(inputs, steps, program.outputs).without_dead_code(checked=self._repeated)
        return lean, [self._stored[var] for var in loaded]
