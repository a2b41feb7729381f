"""A function on each row of some Tensors: batched where it can be, and looped where not."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..autograd import Tensor, as_tensor
from ..autograd.backward import conform
from ..autograd.mode import is_tracing, no_grad
from ..autograd.tensor import wrap
from ..errors import ShapeError
from ..functional.random import generator
from ..ops import Array, Rule
from ..ops.op import Primitive, quiet
from ..staging.batching import Batch, Rows, example
from ..staging.bodies import Layout, laid_out, stage_body
from ..staging.loops import stacked
from ..staging.program import Instruction
from ..staging.staged import Staged
from ..staging.tracer import refusal
from ..trees import flatten

Function = Callable[..., Any]
FEW_ROWS = 16  # up to here, a plain loop is done before a function could be staged


Result = tuple[Any, bool]  # with its rows last, and whether they are known to be the same


def map_rows(
    call: Function, leaves: list[Any], count: int, users: Any
) -> tuple[list[Result], Layout]:
    """`call` on each row of the `Rows` among `leaves`. `users` is the user's function in it.

    Whatever cannot be batched is run row by row, which is also how its errors come out.
    """
    if is_tracing():
        return _batched(call, leaves, count, users)
    if count > FEW_ROWS:
        with contextlib.suppress(Exception):  # the user's code can fail on a stand-in in any way
            return _batched(call, leaves, count, users)
    return _looped(call, leaves)


def _batched(call: Function, leaves: list[Any], count: int, users: Any) -> Any:
    return _evaluated(*_staged(call, leaves, users), count)


def _staged(call: Function, leaves: list[Any], users: Any) -> tuple[Staged, list[Any], Layout]:
    tensors, layout = laid_out([x.tensor if type(x) is Rows else None for x in leaves])
    inputs, layouts = list(map(Rows, tensors)), []

    def flat(*row: Tensor) -> list[Tensor]:
        pairs = zip(layout.build(row), leaves, strict=True)
        results, result_layout = laid_out(call(*(x if own is None else own for own, x in pairs)))
        layouts.append(result_layout)
        return results

    shared = [x for x in leaves if type(x) is not Rows]
    counter = generator.counter  # a new thread's is made now, not in the body
    staged = stage_body(flat, list(map(example, inputs)), users, *shared)
    for place in (place for tensor, place in staged.written.items() if tensor is not counter):
        raise refusal(
            "the body of a vmap changes a Tensor that all rows share",
            "Return the new value instead. For batch norm, call eval() first.",
            place,
        )
    return staged, inputs, layouts[0]


@quiet
def _evaluated(
    staged: Staged, inputs: list[Any], layout: Layout, count: int
) -> tuple[list[Result], Layout]:
    batch, inputs = Batch(count, by_rows), inputs + staged.captured
    if staged.written:  # each row starts where the row before it would have left the generator
        (counter,) = staged.written
        program = staged.program
        draws = replace(program, outputs=program.outputs[-1:])
        draws = draws.without_dead_code(checked=set(program.instructions))
        stride = draws.evaluate(inputs, wrap)[0] - counter
        starts = Rows(counter + np.arange(count, dtype=np.uint64) * stride)
        inputs = [starts if x is counter else x for x in inputs]
    results = batch.evaluate(staged.program, inputs)
    if staged.written:
        with no_grad():
            counter.assign(results.pop().tensor[-1])
    return [(batch.whole(y), type(y) is not Rows) for y in results], layout


def _looped(call: Function, leaves: list[Any]) -> tuple[list[Result], Layout]:
    count = next(x.tensor.shape[-1] for x in leaves if type(x) is Rows)
    columns = [np.moveaxis(x.tensor, -1, 0) if type(x) is Rows else [x] * count for x in leaves]
    rows, kinds = [], set()
    for row in zip(*columns, strict=True):
        own = (x.copy() if type(leaf) is Rows else x for x, leaf in zip(row, leaves, strict=True))
        results, structure = flatten(call(*own))
        rows.append([as_tensor(y)[None] for y in results if y is not None])
        kinds.add(Layout(structure, tuple(y is not None for y in results), ()))
    if len(kinds) > 1:
        raise ShapeError("The function gave results that are nested differently from row to row.")
    stacks = [stacked(column) for column in zip(*rows, strict=True)]
    return [(np.moveaxis(y, 0, -1), False) for y in stacks], kinds.pop()


def by_rows(batch: Batch, step: Instruction, operands: Sequence[Any]) -> Tensor:
    """An op with no rule for batches, as a new op: its function and its rules, each mapped."""
    op, varies = step.op, [type(x) is Rows for x in operands]
    users = op.forward if isinstance(op, Primitive) else op

    def forward(*args: Array) -> Array:
        def one_row(*row: Array) -> Array:
            is_raw = not any(isinstance(x, Tensor) for x in row)
            function = op.on_copies if is_raw and isinstance(op, Primitive) else op.forward
            return function(*row, **step.settings)

        return _mapped(one_row, args, varies, batch.count, users)

    def mapped_rule(position: int, rule: Rule, *args: Array) -> Array:
        def one_row(g: Array, out: Array, *row: Array) -> Array:
            part, arg = rule(g, out, *row, **step.settings), row[position]
            if isinstance(g, Tensor):
                return conform(as_tensor(part), as_tensor(arg)._value, op.name, raw=False)
            return conform(part, np.asarray(arg), op.name)

        parts = _mapped(one_row, args, [True, True, *varies], batch.count, rule)
        return parts if varies[position] else parts.sum(-1)

    pairs = enumerate([*op.rules, *[None] * len(operands)][: len(operands)])
    rules = tuple(rule and functools.partial(mapped_rule, i, rule) for i, rule in pairs)
    wide = Primitive(op.name, forward, rules, composite=True, may_refuse=True, poles=op.poles)
    return wide(*(x.tensor if type(x) is Rows else x for x in operands))


def _mapped(
    function: Function, args: Sequence[Array], varies: Sequence[bool], count: int, users: Any
) -> Array:
    """A function that was written for arrays. Given arrays, a loop over them is always right."""
    is_raw = not any(isinstance(x, Tensor) for x in args)
    tensors = [wrap(x) if type(x) is np.ndarray else x for x in args]
    leaves = [Rows(x) if flag else x for x, flag in zip(tensors, varies, strict=True)]
    if not is_raw:
        return map_rows(function, leaves, count, users)[0][0][0]
    if count > FEW_ROWS * FEW_ROWS:
        with contextlib.suppress(Exception), no_grad():  # as it may on Tensors, in any way
            return _batched(function, leaves, count, users)[0][0][0]._value
    columns = (
        np.moveaxis(x, -1, 0) if f else [x] * count for x, f in zip(args, varies, strict=True)
    )
    rows = [np.asarray(function(*row))[None] for row in zip(*columns, strict=True)]
    return np.moveaxis(stacked(rows), 0, -1)
