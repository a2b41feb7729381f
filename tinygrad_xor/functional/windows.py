"""Convolution and pooling: functions of the windows over an image or a sequence."""

import math
from typing import Any

import numpy as np

from ..autograd.tensor import Tensor, as_float
from ..calls import one_call
from ..errors import ArgumentError, ShapeError, whole_number
from ..numpy_api.arranging import with_zeros_round
from ..ops import shapes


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
        widths = [(0, 0)] * (x.ndim - 2) + margins
        x = np.pad(x, widths, constant_values=fill) if fill else with_zeros_round(x, widths)
    patches = shapes.windows(x, size=reach, stride=pair(stride, "stride"))
    return patches if dilation == (1, 1) else patches[..., :: dilation[0], :: dilation[1]]


@one_call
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
    patches = shapes.transpose(patches, axes=(1, 4, 5, 2, 3, 0))
    patches = shapes.reshape(patches, shape=(*lead, depth, rows * columns * batch))
    out = shapes.reshape(weight, shape=(*lead, -1, depth)) @ patches
    out = shapes.reshape(out, shape=(len(weight), rows, columns, batch))
    out = shapes.transpose(out, axes=(3, 0, 1, 2))
    return out if bias is None else out + as_float(bias, weight.dtype).reshape(len(weight), 1, 1)


@one_call
def max_pool2d(
    x: Any, kernel_size: Any, stride: Any = None, padding: Any = 0, dilation: Any = 1
) -> Tensor:
    """The largest entry of each window. Ties share the gradient equally.

    >>> tx.max_pool2d([[[1, 5], [3, 2]]], 2)
    Tensor([[[5.]]])
    """
    return _pools(as_float(x), kernel_size, stride, padding, dilation, -np.inf).max((-2, -1))


@one_call
def avg_pool2d(
    x: Any,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    *,
    count_include_pad: bool = True,
) -> Tensor:
    """The mean of each window.

    >>> tx.avg_pool2d([[[1, 5], [4, 2]]], 2)
    Tensor([[[3.]]])
    """
    x, settings = as_float(x), (kernel_size, stride, padding, 1, 0)
    means = _pools(x, *settings).mean((-2, -1))
    if count_include_pad:
        return means
    return means / _pools(np.ones((1, *x.shape[-2:]), x.dtype), *settings).mean((-2, -1))


def _pools(x: Any, kernel_size: Any, stride: Any, padding: Any, dilation: Any, fill: float) -> Any:
    size = pair(kernel_size, "kernel_size")
    margins = (0, 0) if isinstance(padding, str) else pair(padding, "padding", least=0)
    if margins[0] >= size[0] or margins[1] >= size[1]:
        raise ArgumentError(f"With padding={padding}, a window of {size} would hold only padding.")
    return _patches(x, size, size if stride is None else stride, padding, dilation, fill)


def single(value: Any, name: str, least: int = 1) -> int:
    """A setting for a length, given as a number or a tuple of one."""
    is_wrapped = isinstance(value, tuple | list) and len(value) == 1
    return whole_number(value[0] if is_wrapped else value, name, least)


@one_call
def conv1d(
    x: Any,
    weight: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Tensor:
    """Slide filters of shape (out, in, length) along sequences (batch, in, length).

    >>> tx.conv1d([[[1, 2, 4]]], [[[-1, 1]]]).tolist()
    [[[1.0, 2.0]]]
    """
    weight = as_float(weight)
    x = as_float(x, weight.dtype)
    stride, dilation = (1, single(stride, "stride")), (1, single(dilation, "dilation"))
    padding = padding if isinstance(padding, str) else (0, single(padding, "padding", least=0))
    try:
        images, filters = (np.expand_dims(each, -2) for each in (x, weight))
        return conv2d(images, filters, bias, stride, padding, dilation, groups).squeeze(-2).copy()
    except ShapeError as error:
        raise ShapeError(
            f"Filters of shape {weight.shape} in {groups} group(s) cannot take an input of shape "
            f"{x.shape}. It must be (batch, channels, length), with the filters' channels, and no "
            "shorter than their reach."
        ) from error
