"""`tx.scan`: a loop that is differentiated and compiled as a loop."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from ..autograd import Tensor, as_tensor
from ..autograd.mode import current, is_tracing, no_grad
from ..calls import next_order, noted
from ..errors import ArgumentError, ShapeError, UnsupportedError, whole_number
from ..places import quote, users_place
from ..staging.bodies import Layout, laid_out, stage_body
from ..staging.loops import LOOP, stacked
from ..staging.program import Body
from ..staging.staged import Staged, sample
from ..trees import flatten, leaves_as, map_leaves, unflatten
from .results import like_given

_SETTLING = 3  # turns in which a carry may still find its shape and dtype, as a first 0 does


def scan(
    f: Callable[[Any, Any], Any],
    init: Any,
    xs: Any = None,
    length: int | None = None,
    reverse: bool = False,
) -> tuple[Any, Any]:
    """`carry, y = f(carry, x)` for each row `x` of `xs`. Gives the last carry and the stacked ys.

    As in JAX, each of them may be a nest of lists, tuples and dicts. `y` may be None, and so may
    `xs` if `length` is given. Under `tx.compile` it is one native loop, however long.

    >>> tx.scan(lambda total, x: (total + x, total), 0.0, np.array([1.0, 2.0, 3.0]))
    (6.0, array([0., 1., 3.]))
    """
    if not callable(f):
        raise UnsupportedError(f"tx.scan takes a function first, not a {type(f).__name__}.")
    given = init, xs
    xs = _tensors(xs)
    loop = _Scan(f, _first_carry(init, xs), xs, _length(xs, length), bool(reverse))
    if is_tracing():
        loop.stage()
    loop.take_turns(loop.left)
    return like_given((loop.carry, loop.results()), given)


def _length(xs: Any, length: int | None) -> int:
    shapes = [x.shape for x in flatten(xs)[0] if x is not None]
    lengths = {shape[:1] for shape in shapes}
    lengths |= set() if length is None else {(whole_number(length, "length"),)}
    if len(lengths) != 1 or lengths & {(), (0,)}:
        raise ShapeError(
            "scan takes one turn for each row, so it needs a length from 1 up that all of xs "
            f"agree with, not length={length} and shapes {shapes!r:.100}. A list counts as so "
            "many separate sequences: make it an array."
        )
    return lengths.pop()[0]


def _first_carry(init: Any, xs: Any) -> Any:
    """Tensors of the loop's own. As in NumPy, a Python float leaves float32 data as it is."""
    dtypes = [x.dtype for x in flatten(xs)[0] if x is not None and x.dtype.kind == "f"]

    def own(x: Any) -> Any:
        if dtypes and type(x) is float:
            return Tensor(x, dtype=np.result_type(*dtypes))
        return x if x is None else x.copy() if isinstance(x, Tensor) else as_tensor(x)

    return map_leaves(own, init)


def _rows(x: Any, reverse: bool) -> Iterator[Tensor]:
    """Each is cut as its turn comes, so that a picture shows it as part of that turn."""
    for row in x[::-1] if reverse else x:
        row._base = None  # the body may change it, as it may a copy
        yield row


def _joined(pieces: tuple[Any, ...]) -> Tensor:
    """The stacked ys, which show as one `np.stack` of them."""
    since = next_order()
    out = (pieces[0] if len(pieces) == 1 else stacked(pieces)).copy()
    return noted(out, np.stack, [[y.inputs[0] for y in pieces if y.inputs]], {}, since)


class _Scan:
    """A loop that is under way."""

    def __init__(self, f: Any, carry: Any, xs: Any, length: int, reverse: bool) -> None:
        self._f, self.carry, self._xs, self._reverse = f, carry, xs, reverse
        self.left = length
        self._pieces: list[list[Any]] = []  # of the stacked results, in the order of their turns
        self._structure: Any = None

    def _turn(self, carry: Any, x: Any) -> tuple[Any, Any]:
        result = self._f(carry, x)
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise ArgumentError(
                f"The body of a scan returns a pair (carry, y), not a {type(result).__name__}. "
                f"With nothing to stack, return (carry, None).{self._place()}"
            )
        (after, y), (before, structure) = _tensors(tuple(result)), flatten(carry)
        leaves = leaves_as(structure, after)
        if leaves is None or list(map(_is_tensor, leaves)) != list(map(_is_tensor, before)):
            raise ShapeError(
                "The body of a scan must return a carry that is nested as the one that it took: "
                f"{_described(carry)}, not {_described(after)}.{self._place()}"
            )
        return unflatten(structure, leaves), y

    def _place(self) -> str:
        code = getattr(self._f, "__code__", None)
        return quote((code.co_filename, code.co_firstlineno) if code else users_place())

    def _take(self, count: int) -> Any:
        """The rows of the next `count` turns, which are then no longer left."""
        rows, cut = self._xs, self.left - count if self._reverse else count
        if count < self.left:
            first, last = _cut(rows, slice(cut)), _cut(rows, slice(cut, None))
            rows, self._xs = (last, first) if self._reverse else (first, last)
        self.left -= count
        return rows

    def _add(self, ys: Any) -> None:
        leaves, structure = flatten(ys)
        kind = structure, [leaf is None for leaf in leaves]
        if self._pieces and kind != self._structure:
            raise ShapeError(f"The ys of a scan must be nested alike in each turn.{self._place()}")
        self._structure = kind
        self._pieces.append(leaves)

    def take_turns(self, count: int) -> None:
        if not count:
            return
        leaves, structure = flatten(self._take(count))
        columns = [itertools.repeat(None) if x is None else _rows(x, self._reverse) for x in leaves]
        for _ in range(count):
            row = [next(rows) for rows in columns]
            self.carry, y = self._turn(self.carry, unflatten(structure, row))
            self._add(_cut(y, None))

    def results(self) -> Any:
        columns = zip(*self._pieces[:: -1 if self._reverse else 1], strict=True)
        return unflatten(
            self._structure[0], [None if c[0] is None else _joined(c) for c in columns]
        )

    def stage(self) -> None:
        """Take all the turns as one op, but for any first few in which the carry changes."""
        for _ in range(_SETTLING):
            if self.left < 2 or self._try_to_stage():
                return
            before = _described(self.carry)
            self.take_turns(1)
        tracer: Any = current().watcher
        tracer.refuse(
            f"the carry of a scan keeps changing, as from {before} to {_described(self.carry)}",
            "Give it its full shape from the start, and fill it in.",
        )

    def _try_to_stage(self) -> bool:
        (carries, carry_layout), (scanned, xs_layout) = laid_out(self.carry), laid_out(self._xs)
        count, layouts = len(carries), list[Layout]()

        def flat(*args: Tensor) -> list[Tensor]:
            pair = self._turn(carry_layout.build(args[:count]), xs_layout.build(args[count:]))
            (after, after_layout), (ys, ys_layout) = map(laid_out, pair)
            layouts[:] = after_layout, ys_layout
            return after + ys

        rows = [sample(x._value[-self._reverse, ...], x.requires_grad) for x in scanned]
        needs_grad, known = [x.requires_grad for x in carries], None
        while needs_grad != known:  # a carry that gains a gradient has one in the next turn
            known = needs_grad
            starts = [sample(x._value, flag) for x, flag in zip(carries, known, strict=True)]
            staged = stage_body(flat, starts + rows, self._f)
            ends = staged.samples[:count]
            if layouts[0] != carry_layout or list(map(_kind, ends)) != list(map(_kind, carries)):
                return False
            needs_grad = [flag or x.requires_grad for x, flag in zip(ends, known, strict=True)]
        ends, ys = _repeat(staged, carries, scanned, self.left, self._reverse)
        self.carry, self.left = carry_layout.build(ends), 0
        self._add(layouts[1].build(ys))
        return True


def _repeat(
    staged: Staged, carries: list[Tensor], scanned: list[Tensor], length: int, reverse: bool
) -> tuple[list[Tensor], list[Tensor]]:
    """Outside Tensors that the body writes, such as the generator's counter, are carried too."""
    program, state, count = staged.program, staged.written, len(carries)
    own = count + len(scanned)
    outside = dict(zip(staged.captured, program.inputs[own:], strict=True))
    state_vars = [outside.pop(tensor) for tensor in state]
    end = len(program.outputs) - len(state)
    program = replace(
        program,
        inputs=[*state_vars, *program.inputs[:own], *outside.values()],
        outputs=program.outputs[end:] + program.outputs[:end],
    )
    body = Body(program, len(state) + count, len(scanned), length, reverse)
    results = list(LOOP(*state, *carries, *scanned, *outside, body=body))
    with no_grad():
        for tensor in state:
            tensor.assign(results.pop(0))
    return results[:count], results[count:]


def _kind(x: Any) -> str:
    return "None" if x is None else f"{x.dtype}{list(x.shape)}"


def _described(nest: Any) -> str:
    return repr(map_leaves(_kind, nest)).replace("'", "")


def _cut(nest: Any, index: Any) -> Any:
    return map_leaves(lambda x: x if x is None else x[index], nest)


def _tensors(nest: Any) -> Any:
    return map_leaves(lambda x: x if x is None else as_tensor(x), nest)


def _is_tensor(x: Any) -> bool:
    return isinstance(x, Tensor)
