"""Derivatives as functions, as in JAX. They nest to any order and never touch `.grad`.

Arguments may be numbers, arrays, Tensors, or nested lists, tuples and dicts of them. Arrays and
numbers in give arrays and numbers out. Tensors in give Tensors out, and so does a function that
depends on something outside that needs a gradient.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ..autograd.mode import current, using
from ..autograd.node import Node, ancestors
from ..autograd.tensor import Tensor, as_float, wrap
from ..calls import next_order
from ..errors import ArgumentError, GraphError, ShapeError, UnsupportedError
from ..functional.pullback import Seeds, pull_back, variable
from ..numpy_api.table import integers
from ..ops import arithmetic
from ..ops.op import Primitive
from ..staging.loops import LOOP
from ..trees import Structure, flatten, leaves_as, unflatten
from .matrices import matrix_blocks
from .results import as_plain, in_graph

Function = Callable[..., Any]
Argnums = int | Sequence[int]

_MOST_DERIVATIVES = 2**28  # in one Jacobian: 2 GB, and three times that on the way


class _Call:
    """One recorded call of a function, ready to have gradients pulled back through it."""

    aux: Any

    def __init__(self, fn: Function, primals: Any, has_aux: bool = False, others: Any = ()) -> None:
        given, self.structure = flatten(primals)
        outer, self.start = current(), next_order()
        self.gives_tensors = in_graph([given, others])
        with using(grad=True, in_transform=True):
            self.variables = [variable(x) for x in given]
            begun = next_order()
            result = fn(*unflatten(self.structure, self.variables))
            self.variables = [x._as_of(begun) for x in self.variables]  # `fn` may write to them
            if has_aux and not (isinstance(result, tuple | list) and len(result) == 2):
                raise ArgumentError("With has_aux=True, the function must return (value, aux).")
            result, self.aux = result if has_aux else (result, None)
            leaves, self.out_structure = flatten(result)
            if any(leaf is None for leaf in leaves):
                raise UnsupportedError("The function returned None. Return what to differentiate.")
            self.outputs = [as_float(leaf) for leaf in leaves]
        for x in self.variables:
            x._keeps_grad = False  # it is ours, and no parameter for a later backward() to fill in
        # With nothing outside that needs a gradient, a graph would only keep memory alive.
        self.record = outer.grad and self._reaches_outside()
        self.gives_tensors |= self.record

    def _reaches_outside(self) -> bool:
        own = set(self.variables)
        ends = (x for x in self.nodes() if x.order < self.start or not x.inputs)
        return any(x.requires_grad and x not in own for x in ends)

    def nodes(self) -> Iterator[Node]:
        for result in self.outputs + [x for x in flatten(self.aux)[0] if isinstance(x, Tensor)]:
            yield from ancestors(result, differentiable=True, since=self.start)

    def has_users_ops(self) -> bool:
        bodies = [node.settings["body"] for node in self.nodes() if node.op is LOOP]
        steps = [*self.nodes(), *(step for body in bodies for step in body.program.all_steps())]
        return any(isinstance(step.op, Primitive) for step in steps)  # type: ignore[attr-defined]

    def _records(self, seeds: Seeds) -> bool:
        needed = self.record or any(seed is not None and seed.requires_grad for seed in seeds)
        return needed and current().grad

    def pull_back(self, seeds: Seeds) -> list[Tensor]:
        return pull_back(self.outputs, seeds, self.variables, self._records(seeds))

    def push_forward(self) -> Callable[[Seeds], list[Tensor]]:
        """Forward mode. A pullback is linear in its seeds, so its own pullback is its transpose."""
        seeds = [variable(np.zeros(out.shape, out.dtype)) for out in self.outputs]
        pulled = pull_back(self.outputs, seeds, self.variables, record=True)
        return lambda tangents: pull_back(pulled, tangents, seeds, self._records(tangents))

    def export(self, structure: Structure, results: list[Any], as_tensors: bool = False) -> Any:
        nest = unflatten(structure, results)
        return nest if self.gives_tensors or as_tensors else as_plain(nest)

    def value(self) -> Any:
        return self._value_of(self.out_structure, self.outputs)

    def aux_value(self) -> Any:
        return self._value_of(*flatten(self.aux)[::-1])

    def _value_of(self, structure: Any, leaves: Any) -> Any:
        return self.export(structure, [_handed_out(x, self.record) for x in leaves])


def _handed_out(x: Any, with_graph: bool) -> Any:
    if not isinstance(x, Node):
        return x
    return arithmetic.identity(x) if with_graph else x.detach()


def _like(given: Any, structure: Structure, models: list[Tensor], what: str) -> list[Tensor]:
    """The leaves of `given`, which must be laid out as `models` are."""
    leaves = leaves_as(structure, given)
    if leaves is None:
        raise ShapeError(f"The {what} must be nested like the values that they belong to.")
    pairs = list(zip(map(as_float, leaves), models, strict=True))
    for leaf, model in pairs:
        if leaf.shape != model.shape:
            raise ShapeError(
                f"One of the {what} has shape {leaf.shape}, where {model.shape} is needed."
            )
    return [leaf.astype(model.dtype) for leaf, model in pairs]


def _call_with(
    fn: Function, argnums: Argnums, args: tuple[Any, ...], options: Any, has_aux: bool = False
) -> _Call:
    positions = integers(argnums)
    distinct = {i % len(args) for i in positions if -len(args) <= i < len(args)}
    if len(distinct) < len(positions):
        raise ArgumentError(
            f"argnums={argnums} must name different positional arguments, "
            f"of which this call has {len(args)}."
        )

    def partial(*chosen: Any) -> Any:
        merged = list(args)
        for position, value in zip(positions, chosen, strict=True):
            merged[position] = value
        return fn(*merged, **options)

    return _Call(partial, tuple(args[i] for i in positions), has_aux, others=(args, options))


def value_and_grad(fn: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """A function that gives both `fn`'s value, one number, and its gradient.

    >>> tx.value_and_grad(lambda x: np.sum(x**2))(np.array([1.0, 2.0]))
    (5.0, array([2., 4.]))
    """

    @functools.wraps(fn, updated=())
    def both(*args: Any, **options: Any) -> Any:
        call = _call_with(fn, argnums, args, options, has_aux)
        if call.out_structure is not None or call.outputs[0].size != 1:
            got = call.out_structure[0].__name__ if call.out_structure else call.outputs[0].shape
            raise GraphError(
                f"A gradient needs a function that returns one number, not {got}. "
                "Sum the result, or use tx.jacobian, or has_aux=True for extra results."
            )
        seed = wrap(np.ones_like(call.outputs[0]._value))
        gradients = call.export(call.structure, call.pull_back([seed]))
        value = (call.value(), call.aux_value()) if has_aux else call.value()
        return value, gradients if np.iterable(argnums) else gradients[0]

    return both


def grad(fn: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """A function that gives the gradient of `fn`, which returns one number.

    >>> tx.grad(tx.grad(lambda x: x**3))(2.0)
    12.0
    """
    both = value_and_grad(fn, argnums, has_aux)

    @functools.wraps(fn, updated=())
    def gradient(*args: Any, **options: Any) -> Any:
        value, gradients = both(*args, **options)
        return (gradients, value[1]) if has_aux else gradients

    return gradient


def vjp(fn: Function, *primals: Any) -> tuple[Any, Function]:
    """`fn(*primals)`, and a function from a gradient of that result to one for each primal.

    >>> value, pull_back = tx.vjp(lambda x, y: x * y, 2.0, 3.0)
    >>> value, pull_back(1.0)
    (6.0, (3.0, 2.0))
    """
    call = _Call(fn, primals)

    def pulled(cotangents: Any) -> Any:
        seeds = _like(cotangents, call.out_structure, call.outputs, "cotangents")
        return call.export(call.structure, call.pull_back(seeds), in_graph(cotangents))

    return call.value(), pulled


def jvp(fn: Function, primals: Sequence[Any], tangents: Sequence[Any]) -> tuple[Any, Any]:
    """`fn(*primals)`, and its rate of change as the primals move along `tangents`.

    >>> tx.jvp(np.sqrt, (4.0,), (1.0,))
    (2.0, 0.25)
    """
    if not isinstance(primals, tuple | list):
        raise UnsupportedError(
            "jvp takes a tuple of primals and one of tangents: jvp(f, (x,), (v,))."
        )
    call = _Call(fn, tuple(primals), others=tangents)
    pushed = call.push_forward()(_like(tangents, call.structure, call.variables, "tangents"))
    return call.value(), call.export(call.out_structure, pushed)


def _swapped(block: Any, x: Tensor) -> Any:
    """`block` with the axes of `x` moved from the front to the back."""
    return np.moveaxis(block, range(x.ndim), range(-x.ndim, 0))


def jacobian(fn: Function, argnums: Argnums = 0) -> Function:
    """A function that gives every derivative of `fn`, with shape `result.shape + argument.shape`.

    >>> tx.jacobian(lambda x: x * x[0])(np.array([2.0, 3.0]))
    array([[4., 0.],
           [3., 2.]])
    """

    @functools.wraps(fn, updated=())
    def derivatives(*args: Any, **options: Any) -> Any:
        call = _call_with(fn, argnums, args, options)
        outputs, variables = call.outputs, call.variables
        rows, columns = (sum(x.size for x in side) for side in (outputs, variables))
        if rows * columns > _MOST_DERIVATIVES:
            raise ArgumentError(
                f"There are {rows:,} × {columns:,} derivatives, which would take "
                f"{8e-9 * rows * columns:.1f} GB; the limit is {_MOST_DERIVATIVES:,}. Take "
                "products instead: tx.jvp(tx.grad(f), (x,), (v,)) gives the Hessian times v."
            )
        # A tall matrix takes fewer passes by columns, but a user's rule may need plain arrays.
        is_tall = rows > 2 * columns > 0
        with using(grad=call.record):
            if is_tall and not call.has_users_ops():
                turned = matrix_blocks(call.push_forward(), variables, outputs)
                blocks = [
                    list(map(_swapped, row, variables, strict=True))
                    for row in zip(*turned, strict=True)
                ]
            else:
                blocks = matrix_blocks(call.pull_back, outputs, variables)
        trees = [call.export(call.structure, row) for row in blocks]
        return unflatten(call.out_structure, [t if np.iterable(argnums) else t[0] for t in trees])

    return derivatives


def hessian(fn: Function, argnums: Argnums = 0) -> Function:
    """A function that gives every second derivative of `fn`.

    >>> tx.hessian(lambda x: x[0] ** 2 * x[1])(np.array([1.0, 3.0]))
    array([[6., 2.],
           [2., 0.]])
    """
    return jacobian(jacobian(fn, argnums), argnums)
