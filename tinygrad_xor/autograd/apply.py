"""Run an op on Tensors, and record it in the graph."""

from typing import Any

import numpy as np
from numpy import ndarray

from ..errors import ArgumentError, Error, OutOfRangeError, ShapeError, UnsupportedError
from ..ops import Array, Op
from ..ops.activations import sigmoid
from ..ops.op import Primitive
from . import history
from .convert import holds_nodes, to_array
from .mode import current
from .node import Node, next_order
from .tensor import Tensor, as_tensor

NUMBERS = (float, int, bool)  # kept as they are, since NumPy lets them adopt an array's dtype


def apply(op: Op, operands: tuple[Any, ...], settings: dict[str, Any]) -> Tensor:
    if watcher := current().watcher:
        operands = tuple(as_tensor(x) if holds_nodes(x) else x for x in operands)
        return watcher.apply(run, op, operands, settings)
    return run(op, operands, settings)


def run(op: Op, operands: tuple[Any, ...], settings: dict[str, Any]) -> Tensor:
    inputs: list[Node | None] = []
    args = []
    needs_grad = has_numbers = False
    for x in operands:
        if isinstance(x, Tensor):
            x._private = False
            needs_grad |= x._requires_grad
            arg = x._value
        elif type(x) in NUMBERS:
            x, arg, has_numbers = None, x, True
        elif isinstance(x, Node) or holds_nodes(x):
            x = as_tensor(x)
            needs_grad |= x._requires_grad
            arg = x._value
        else:
            x, arg = None, to_array(x)
        inputs.append(x)
        args.append(arg)

    out = forward(op, args, settings)

    # The hottest lines of eager code, so the slots are filled here and not by `Tensor._start`.
    node = object.__new__(Tensor)
    node._value, node.op, node.settings, node.order = out, op, settings, next_order()
    node._grad = node.label = None
    node._keeps_grad = node._private = False
    mode = current()
    node.scope = mode.scope
    is_float = out.dtype.kind == "f"
    node._requires_grad = needs_grad = needs_grad and mode.grad and is_float and bool(op.rules)
    if needs_grad or (mode.grad and op.name != "detach" and out.size <= history.MAX_ENTRIES):
        if has_numbers and op.elementwise and is_float:  # so that `1 / 0` in a rule is NumPy's
            args = [out.dtype.type(arg) if type(arg) in NUMBERS else arg for arg in args]
        node.inputs, node.saved = tuple(inputs), (out, *args)
        if not needs_grad:
            history.put_on_trial(node)
            return node
        for x in inputs:
            if x is not None and x.inputs and not x._requires_grad:  # type: ignore[attr-defined]
                history.keep(x)
    else:  # binary_cross_entropy wants a sigmoid's logits, with or without a graph
        node.inputs, node.saved = (), (out, *args) if op is sigmoid else ()
    return node


def forward(op: Op, args: list[Array], settings: dict[str, Any]) -> ndarray:
    if isinstance(op, Primitive):  # it may reuse its last result
        return to_array(op.on_copies(*args, **settings))
    try:
        out = op.forward(*args, **settings)
    except (ValueError, IndexError, TypeError, OverflowError) as error:
        if isinstance(error, Error):
            raise
        raise refusal(op, args, error) from error
    return out if type(out) is ndarray else np.asarray(out)


def refusal(op: Op, args: list[Array], error: Exception) -> Error:
    shapes = " and ".join(str(np.shape(arg)) for arg in args)
    if isinstance(error, IndexError):
        return OutOfRangeError(f"Bad index into a Tensor of shape {np.shape(args[0])}: {error}.")
    if isinstance(error, np.linalg.LinAlgError):
        return ArgumentError(
            f"{op.name} needs a square matrix of full rank, not {shapes}. {error}."
        )
    if not isinstance(error, ValueError) or "Integers to negative" in str(error):
        dtypes = " and ".join(np.asarray(arg).dtype.name for arg in args)
        return UnsupportedError(f"{op.name} cannot work on {dtypes}; try .astype(float). {error}")
    if op.name == "matmul":
        cause = (
            "The last axis of the first must match the second-to-last axis of the second, and any "
            "batch axes must broadcast. Is a transpose missing?"
        )
    elif "broadcast" in str(error) and op.elementwise:
        cause = "Counted from the right, each pair of lengths must be equal or hold a 1."
    else:
        cause = f"NumPy says: {error}"
    return ShapeError(f"{op.name} cannot work on shape{'s' * (len(args) > 1)} {shapes}. {cause}")


Tensor.__apply_op__ = staticmethod(apply)  # type: ignore[method-assign]
