"""Activations and the functions behind the layers. They take Tensors, arrays, lists or Values."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..errors import ArgumentError, ShapeError, whole_number
from ..ops import activations, arithmetic, linalg, logic, losses, shapes, transcendental
from .convert import to_dtype
from .numpy_api.table import reduced_axes
from .random import rand
from .tensor import Tensor, as_float, as_tensor
from .value import Value, to_values


def is_values(x: Any) -> bool:
    x = x.tolist() if type(x) is np.ndarray and x.dtype.kind == "O" else x
    while isinstance(x, list | tuple) and x:
        x = x[0]
    return isinstance(x, Value)


def _packed(values: Any, like: Any) -> Any:
    """Lists of Values as an object array, if that is how they came in."""
    return np.array(values) if type(like) is np.ndarray and type(values) is list else values


def also_for_values(function: Callable[..., Any]) -> Callable[..., Any]:
    """Values, or lists or object arrays of them, come back as Values."""

    @functools.wraps(function)
    def call(*args: Any, **options: Any) -> Any:
        out = function(*args, **options)
        if args and type(args[0]) is not Tensor and is_values(args[0]):
            return _packed(to_values(out), like=args[0])
        return out

    return call


def _each(op: Any, x: Any, **settings: Any) -> Any:
    if type(x) is Tensor or not is_values(x):
        return op(as_float(x), **settings)
    if isinstance(x, Value):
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


@also_for_values
def dropout(x: Any, p: float = 0.5, training: bool = True) -> Tensor:
    """Zero each entry with probability `p`, and scale up the rest to keep the mean.

    >>> set(tx.dropout(np.ones(100)).tolist())
    {0.0, 2.0}
    """
    if not 0 <= p <= 1:
        raise ArgumentError(f"The dropout probability must be from 0 to 1, not {p}.")
    x = as_float(x)
    if not training or p == 0:
        return x
    return logic.where(rand(x.shape) >= p, x * (1 / (1 - p) if p < 1 else 1), 0)


def pair(value: Any, name: str, least: int = 1) -> tuple[int, int]:
    """A setting for height and width, given as one number or two."""
    both = value if isinstance(value, tuple | list | np.ndarray) else (value, value)
    if len(both) not in (1, 2):
        raise ArgumentError(f"{name} takes one number, or a height and a width, not {value!r}.")
    return whole_number(both[0], name, least), whole_number(both[-1], name, least)


def _patches(x: Any, size: Any, stride: Any, padding: Any, dilation: Any, fill: float) -> Any:
    """The windows over images, with shape (..., channels, rows, columns, *size)."""
    dilation = pair(dilation, "dilation")
    reach = tuple((n - 1) * d + 1 for n, d in zip(size, dilation, strict=True))
    if isinstance(padding, str) and padding in ("same", "valid"):
        margins = [((n - 1) // 2, n // 2) if padding == "same" else (0, 0) for n in reach]
    else:
        margins = [(n, n) for n in pair(padding, "padding", least=0)]
    if x.ndim not in (3, 4) or any(
        n + sum(margin) < r for n, margin, r in zip(x.shape[-2:], margins, reach, strict=True)
    ):
        raise ShapeError(
            f"A window of {reach[0]}x{reach[1]} needs images of shape (batch, channels, height, "
            f"width) that are at least as large, not {x.shape}. Reshape or pad them."
        )
    if any(map(any, margins)):
        x = np.pad(x, [(0, 0)] * (x.ndim - 2) + margins, constant_values=fill)
    patches = shapes.windows(x, size=reach, stride=pair(stride, "stride"))
    return patches if dilation == (1, 1) else patches[..., :: dilation[0], :: dilation[1]]


def conv2d(
    x: Any,
    weight: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Tensor:
    """Slide filters of shape (out, in, height, width) over images (batch, in, height, width).

    >>> tx.conv2d(np.ones((1, 1, 3, 3)), np.ones((1, 1, 2, 2))).tolist()
    [[[[4.0, 4.0], [4.0, 4.0]]]]
    """
    weight = as_float(weight)
    x = as_float(x, weight.dtype)
    if x.ndim == 3:
        return conv2d(x[None], weight, bias, stride, padding, dilation, groups)[0]
    if weight.ndim != 4 or x.shape[-3:-2] != (weight.shape[1] * groups,) or len(weight) % groups:
        raise ShapeError(
            f"Filters of shape {weight.shape} in {groups} group(s) cannot take an input of shape "
            f"{x.shape}. It must be (batch, channels, height, width), with the filters' channels."
        )
    patches = _patches(x, weight.shape[2:], stride, padding, dilation, fill=0)
    batch, _, rows, columns = patches.shape[:4]
    # One matrix product: each filter against every patch of every image. The batch axis goes last,
    # where it makes long runs of neighbours in memory however small the images are.
    lead, depth = (groups,) if groups > 1 else (), math.prod(weight.shape[1:])
    patches = patches.transpose(1, 4, 5, 2, 3, 0).reshape(*lead, depth, rows * columns * batch)
    out = (weight.reshape(*lead, -1, depth) @ patches).reshape(len(weight), rows, columns, batch)
    out = out.transpose(3, 0, 1, 2)
    return out if bias is None else out + as_float(bias, weight.dtype).reshape(len(weight), 1, 1)


def max_pool2d(
    x: Any, kernel_size: Any, stride: Any = None, padding: Any = 0, dilation: Any = 1
) -> Tensor:
    """The largest entry of each window. Ties share the gradient equally.

    >>> tx.max_pool2d([[[1, 5], [3, 2]]], 2)
    Tensor([[[5.]]])
    """
    size = pair(kernel_size, "kernel_size")
    margins = (0, 0) if isinstance(padding, str) else pair(padding, "padding", least=0)
    if margins[0] >= size[0] or margins[1] >= size[1]:
        raise ArgumentError(f"With padding={padding}, a window of {size} would hold only padding.")
    stride = size if stride is None else stride
    return _patches(as_float(x), size, stride, padding, dilation, fill=-np.inf).max((-2, -1))


def one_hot(labels: Any, classes: int, dtype: Any = np.float64) -> Tensor:
    """A row for each label, with a 1 in that label's column.

    >>> tx.one_hot([2, 0], 3)
    Tensor([[0., 0., 1.],
            [1., 0., 0.]])
    """
    classes = whole_number(classes, "The number of classes")
    return losses.one_hot(as_tensor(labels), classes=classes, dtype=to_dtype(dtype))
