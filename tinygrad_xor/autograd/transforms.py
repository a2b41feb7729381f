"""Derivatives as functions, as in JAX. They nest to any order and never touch `.grad`.

Arguments may be numbers, arrays, Tensors, or nested lists, tuples and dicts of them. Arrays and
numbers in give arrays and numbers out; Tensors in give Tensors out.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ..errors import ArgumentError, GraphError, ShapeError, UnsupportedError
from ..ops import arithmetic
from ..ops.op import Primitive, quiet
from .backward import ancestors, walk
from .mode import current, is_tracing, using
from .node import Node, next_order
from .numpy_api.table import integers
from .tensor import Tensor, as_float, pull_as_tensors, wrap
from .trees import Structure, flatten, unflatten

Function = Callable[..., Any]
Argnums = int | Sequence[int]
Seeds = Sequence[Tensor | None]  # a gradient for each output, or None for zeros


def _variable(x: Any) -> Tensor:
    """A node of this derivative's own, so that no other use of `x` is mistaken for it."""
    variable = arithmetic.identity(as_float(x))
    variable.requires_grad = True
    return variable


@quiet
def _pull_back(
    outputs: list[Tensor], seeds: Seeds, variables: list[Tensor], record: bool
) -> list[Tensor]:
    """The gradient of `Σ outputs · seeds` at each variable. With `record`, it has a graph too."""
    found: dict[Tensor, Tensor] = {}
    on_tensors, targets = record or is_tracing(), set(variables)
    for output, seed in zip(outputs, seeds, strict=True):
        if seed is None or not variables:
            continue
        nodes = ancestors(output, differentiable=True, since=variables[0].order)
        between: set[Node | None] = set(targets)
        for node in reversed(nodes):
            if not between.isdisjoint(node.inputs):
                between.add(node)
        if output not in between:
            continue
        with using(grad=record):
            start, pull = (seed, pull_as_tensors) if on_tensors else (seed._value, None)
            for node, g in walk(nodes, start, pull, only=between):
                if node in targets:
                    g = arithmetic.identity(g) if on_tensors else wrap(np.array(g))
                    found[node] = found[node] + g if node in found else g
    return [found[x] if x in found else wrap(np.zeros(x.shape, x.dtype)) for x in variables]


def _in_graph(values: Any) -> bool:
    """Whether results must be Tensors: some went in, or an outer transform or trace looks on."""
    nested = current().in_transform or is_tracing()
    return nested or any(isinstance(x, Node) for x in flatten(values)[0])


class _Call:
    """One recorded call of a function, ready to have gradients pulled back through it."""

    aux: Any

    def __init__(self, fn: Function, primals: Any, has_aux: bool = False, others: Any = ()) -> None:
        given, self.structure = flatten(primals)
        outer, self.start = current(), next_order()
        self.gives_tensors = _in_graph([given, others])
        with using(grad=True, in_transform=True):
            self.variables = [_variable(x) for x in given]
            result = fn(*unflatten(self.structure, self.variables))
            if has_aux and not (isinstance(result, tuple | list) and len(result) == 2):
                raise ArgumentError("With has_aux=True, the function must return (value, aux).")
            result, self.aux = result if has_aux else (result, None)
            leaves, self.out_structure = flatten(result)
            if any(leaf is None for leaf in leaves):
                raise UnsupportedError("The function returned None. Return what to differentiate.")
            self.outputs = [as_float(leaf) for leaf in leaves]
        # With nothing outside that needs a gradient, a graph would only keep memory alive.
        self.record = self.gives_tensors and outer.grad and self._reaches_outside()

    def _reaches_outside(self) -> bool:
        own = set(self.variables)
        ends = (x for x in self.nodes() if x.order < self.start or not x.inputs)
        return any(x.requires_grad and x not in own for x in ends)

    def nodes(self) -> Iterator[Node]:
        for result in self.outputs + [x for x in flatten(self.aux)[0] if isinstance(x, Tensor)]:
            yield from ancestors(result, differentiable=True, since=self.start)

    def _records(self, seeds: Seeds) -> bool:
        needed = self.record or any(seed is not None and seed.requires_grad for seed in seeds)
        return needed and current().grad

    def pull_back(self, seeds: Seeds) -> list[Tensor]:
        return _pull_back(self.outputs, seeds, self.variables, self._records(seeds))

    def push_forward(self) -> Callable[[Seeds], list[Tensor]]:
        """Forward mode. A pullback is linear in its seeds, so its own pullback is its transpose."""
        seeds = [_variable(np.zeros(out.shape, out.dtype)) for out in self.outputs]
        pulled = _pull_back(self.outputs, seeds, self.variables, record=True)
        return lambda tangents: _pull_back(pulled, tangents, seeds, self._records(tangents))

    def export(self, structure: Structure, results: list[Any], as_tensors: bool = False) -> Any:
        plain = not (self.gives_tensors or as_tensors)
        return unflatten(structure, map(_plain, results) if plain else results)

    def value(self) -> Any:
        return self._value_of(self.out_structure, self.outputs)

    def aux_value(self) -> Any:
        return self._value_of(*flatten(self.aux)[::-1])

    def _value_of(self, structure: Any, leaves: Any) -> Any:
        return self.export(structure, leaves if self.record else [_detached(x) for x in leaves])


def _plain(x: Any) -> Any:
    if not isinstance(x, Tensor):
        return x
    return x.item() if x.ndim == 0 and x.dtype == np.float64 else x.numpy()[()]


def _detached(x: Any) -> Any:
    return x.detach() if isinstance(x, Node) else x


def _like(given: Any, structure: Structure, models: list[Tensor], what: str) -> list[Tensor]:
    """The leaves of `given`, which must be laid out as `models` are."""
    if structure is not None:
        _, keys, parts = structure
        fits = isinstance(given, dict | list | tuple) and len(given) == len(parts)
        if not fits or (keys and set(keys) != set(given)):
            raise ShapeError(f"The {what} must be nested like the values that they belong to.")
        leaves: list[Tensor] = []
        for item, part in zip([given[key] for key in keys] or given, parts, strict=True):
            leaves += _like(item, part, models[len(leaves) :], what)
        return leaves
    leaf = as_float(given)
    if leaf.shape != models[0].shape:
        raise ShapeError(
            f"One of the {what} has shape {leaf.shape}, where {models[0].shape} is needed."
        )
    return [leaf.astype(models[0].dtype)]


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

    def pull_back(cotangents: Any) -> Any:
        seeds = _like(cotangents, call.out_structure, call.outputs, "cotangents")
        return call.export(call.structure, call.pull_back(seeds), _in_graph(cotangents))

    return call.value(), pull_back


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


def _blocks(linear_map: Function, sources: list[Tensor], targets: list[Tensor]) -> list[list[Any]]:
    """A linear map's matrix, a unit vector at a time. `[s][t]` has shape `s.shape + t.shape`."""
    blocks = []
    for position, source in enumerate(sources):
        rows = []
        for entry in range(source.size):
            unit = wrap(np.eye(1, source.size, entry, source.dtype).reshape(source.shape))
            rows.append(linear_map([unit if i == position else None for i in range(len(sources))]))
        stacks = [as_float([row[t] for row in rows]) for t in range(len(targets))]
        pairs = zip(stacks, targets, strict=True)
        blocks.append([s.reshape(source.shape + t.shape).astype(t.dtype) for s, t in pairs])
    return blocks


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
        # A tall matrix takes fewer passes by columns, but a user's rule may need plain arrays.
        is_tall = sum(y.size for y in outputs) > 2 * sum(x.size for x in variables) > 0
        if is_tall and not any(isinstance(node.op, Primitive) for node in call.nodes()):
            columns = _blocks(call.push_forward(), variables, outputs)
            blocks = [list(map(_swapped, row, variables)) for row in zip(*columns, strict=True)]
        else:
            blocks = _blocks(call.pull_back, outputs, variables)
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
