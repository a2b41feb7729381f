"""Activations and the functions behind the layers. They take Tensors, arrays, lists or Values."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..autograd.tensor import Tensor, as_float, as_tensor
from ..autograd.value import to_values
from ..calls import next_order, noted, one_call
from ..errors import ArgumentError, ShapeError, whole_number
from ..habits import check_keywords
from ..numpy_api.convert import to_dtype
from ..numpy_api.table import reduced_axes
from ..ops import activations, arithmetic, linalg, logic, losses, transcendental
from .random import rand


def is_values(x: Any) -> bool:
    x = x.tolist() if type(x) is np.ndarray and x.dtype.kind == "O" else x
    while isinstance(x, list | tuple) and x:
        x = x[0]
    return hasattr(x, "is_value")


def _packed(values: Any, like: Any) -> Any:
    """Lists of Values as an object array, if that is how they came in."""
    return np.array(values) if type(like) is np.ndarray and type(values) is list else values


def also_for_values(function: Callable[..., Any]) -> Callable[..., Any]:
    """Values, or lists or object arrays of them, come back as Values. It shows as one step."""

    @functools.wraps(function)
    def call(*args: Any, **options: Any) -> Any:
        if options:
            check_keywords(options)
        since = next_order()
        out = function(*args, **options)
        if args and type(args[0]) is not Tensor and is_values(args[0]):
            out = _packed(to_values(out), like=args[0])
        return noted(out, function, args, options, since)

    return call


def _each(op: Any, x: Any, **settings: Any) -> Any:
    if type(x) is Tensor or not is_values(x):
        return op(as_float(x), **settings)
    if hasattr(x, "is_value"):
        return op(x, **settings)
    return _packed([_each(op, item, **settings) for item in x], like=x)


def sigmoid(x: Any) -> Any:
    """`1 / (1 + exp(-x))`, without overflow.

    >>> tx.sigmoid([-800, 0, 800])
    Tensor([0. , 0.5, 1. ])
    """
    return _each(activations.sigmoid, x)


def tanh(x: Any) -> Any:
    """The hyperbolic tangent.

    >>> tx.tanh([-800, 0, 800])
    Tensor([-1.,  0.,  1.])
    """
    return _each(transcendental.tanh, x)


def relu(x: Any) -> Any:
    """`max(x, 0)`, with slope 0 at 0.

    >>> tx.relu([-2.0, 3.0])
    Tensor([0., 3.])
    """
    return _each(activations.relu, x)


def leaky_relu(x: Any, negative_slope: float = 0.01) -> Any:
    """`x` where it is positive, and `negative_slope * x` elsewhere.

    >>> tx.leaky_relu([-2.0, 3.0], 0.1)
    Tensor([-0.2,  3. ])
    """
    return _each(activations.leaky_relu, x, slope=float(negative_slope))


@one_call
def gelu(x: Any, approximate: str = "none") -> Any:
    """`x` times the standard normal distribution function at `x`, or its "tanh" approximation.

    >>> round(tx.gelu(1.0).item(), 6)
    0.841345
    """
    if approximate not in ("none", "tanh"):
        raise ArgumentError(f"approximate is 'none' or 'tanh', not {approximate!r}.")
    return _each(activations.gelu if approximate == "none" else _tanh_gelu, x)


def _tanh_gelu(x: Any) -> Any:
    near = np.clip(x, -30, 30)  # the gate is fully shut or open long before the cube overflows
    gate = activations.sigmoid(math.sqrt(8 / math.pi) * (near + 0.044715 * near * near * near))
    with np.errstate(invalid="ignore"):
        return arithmetic.absorbing_multiply(x, gate)


def silu(x: Any) -> Any:
    """`x * sigmoid(x)`, also called swish.

    >>> tx.silu([-800, 0, 800])
    Tensor([ -0.,   0., 800.])
    """
    return _each(activations.silu, x)


def erf(x: Any) -> Any:
    """The error function. `scipy.special.erf` of a Tensor comes here too.

    >>> round(tx.erf(1.0).item(), 6)
    0.842701
    """
    return _each(activations.erf, x)


def softplus(x: Any) -> Any:
    """`log(1 + exp(x))`, without overflow.

    >>> tx.softplus([-800, 800])
    Tensor([  0., 800.])
    """
    return _each(activations.softplus, x)


def _over(op: Any, x: Any, axis: Any, **settings: Any) -> Tensor:
    x = as_float(x)
    return op(x, axis=reduced_axes(axis, x.ndim), **settings)


@also_for_values
def softmax(x: Any, axis: Any = -1) -> Tensor:
    """Turn scores into probabilities that sum to 1 along `axis`.

    >>> tx.softmax([1000, 1000, -1000])
    Tensor([0.5, 0.5, 0. ])
    """
    return _over(activations.softmax, x, axis)


@also_for_values
def log_softmax(x: Any, axis: Any = -1) -> Tensor:
    """`log(softmax(x))`, accurate however unlikely an entry is.

    >>> tx.log_softmax([0, -1000])
    Tensor([    0., -1000.])
    """
    return _over(activations.log_softmax, x, axis)


@also_for_values
def logsumexp(x: Any, axis: Any = None, keepdims: bool = False) -> Tensor:
    """`log(sum(exp(x)))` over `axis`, or over everything, without overflow.

    >>> tx.logsumexp([1000, -1000])
    Tensor(1000.)
    """
    return _over(activations.logsumexp, x, axis, keepdims=bool(keepdims))


@also_for_values
def linear(x: Any, weight: Any, bias: Any = None) -> Tensor:
    """`x @ weight.T + bias`, for a weight of shape (out, in).

    >>> tx.linear([1, 2], [[3, 4]], [10])
    Tensor([21.])
    """
    weight = as_float(weight)
    shape, dtype = weight._value.shape, weight._value.dtype
    x = as_float(x, dtype)
    if len(shape) != 2 or x._value.shape[-1:] != shape[1:]:
        raise ShapeError(
            f"A linear layer with a weight of shape {weight.shape}, that is (out, in), cannot take "
            f"an input of shape {x.shape}. The input's last axis must hold the `in` features."
        )
    if bias is None:
        return linalg.linear(x, weight)
    bias = as_float(bias, dtype)
    if bias._value.shape not in (shape[:1], (1,), ()):
        raise ShapeError(f"The bias must have shape {weight.shape[:1]}, not {bias.shape}.")
    return linalg.linear(x, weight, bias)


def check_probability(p: float) -> None:
    if not 0 <= p <= 1:
        raise ArgumentError(f"The dropout probability must be from 0 to 1, not {p}.")


@also_for_values
def dropout(x: Any, p: float = 0.5, training: bool = True) -> Tensor:
    """Zero each entry with probability `p`, and scale up the rest to keep the mean.

    >>> set(tx.dropout(np.ones(100)).tolist())
    {0.0, 2.0}
    """
    check_probability(p)
    x = as_float(x)
    if not training or p == 0:
        return x
    return logic.where(rand(x.shape) >= p, x * (1 / (1 - p) if p < 1 else 1), 0)


def one_hot(labels: Any, classes: int, dtype: Any = np.float64) -> Tensor:
    """A row for each label, with a 1 in that label's column.

    >>> tx.one_hot([2, 0], 3)
    Tensor([[0., 0., 1.],
            [1., 0., 0.]])
    """
    classes = whole_number(classes, "The number of classes")
    return losses.one_hot(as_tensor(labels), classes=classes, dtype=to_dtype(dtype))
