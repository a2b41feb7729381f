"""Layers with weights. Names, defaults, weight layouts and `state_dict` keys are PyTorch's."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..autograd import Tensor, as_tensor, no_grad
from ..autograd.tensor import as_float
from ..calls import one_call
from ..errors import ArgumentError, ShapeError, UnsupportedError, whole_number
from ..functional import functions, windows
from ..ops import reductions
from ..ops.op import require
from . import init
from .module import Buffer, Module, Parameter


def filled(shape: Any, value: float, dtype: Any) -> Parameter:
    return Parameter(np.full(shape, float(value)), dtype=dtype)


def _weight_and_bias(shape: tuple[int, ...], bias: bool, dtype: Any) -> tuple[Any, Any]:
    bound = 1 / math.sqrt(math.prod(shape[1:]))
    weight = init.uniform_(filled(shape, 0, dtype), -bound, bound)
    return weight, init.uniform_(filled(shape[0], 0, dtype), -bound, bound) if bias else None


class Linear(Module):
    """`x @ weight.T + bias`.

    >>> tx.nn.Linear(3, 2)(np.ones((5, 3))).shape
    (5, 2)
    """

    def __init__(
        self, in_features: int, out_features: int, bias: bool = True, dtype: Any = None
    ) -> None:
        self.in_features = whole_number(in_features, "in_features")
        self.out_features = whole_number(out_features, "out_features")
        self.weight, self.bias = _weight_and_bias((out_features, in_features), bias, dtype)

    def forward(self, x: Any) -> Tensor:
        return functions.linear(x, self.weight, self.bias)

    def extra_repr(self) -> str:
        return f"{self.in_features}, {self.out_features}" + ", bias=False" * (self.bias is None)


class _Convolution(Module):
    _lengths: Callable[[Any, str], tuple[int, ...]]
    _convolve: Callable[..., Tensor]

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
        bias: bool = True,
        dtype: Any = None,
    ) -> None:
        self.in_channels = whole_number(in_channels, "in_channels")
        self.out_channels = whole_number(out_channels, "out_channels")
        self.groups = whole_number(groups, "groups")
        if in_channels % groups or out_channels % groups:
            raise ArgumentError(
                f"groups={groups} must divide both {in_channels} and {out_channels} channels."
            )
        self.kernel_size = self._lengths(kernel_size, "kernel_size")
        self.stride = self._lengths(stride, "stride")
        self.dilation = self._lengths(dilation, "dilation")
        self.padding = padding
        shape = (out_channels, in_channels // groups, *self.kernel_size)
        self.weight, self.bias = _weight_and_bias(shape, bias, dtype)

    def forward(self, x: Any) -> Tensor:
        return self._convolve(
            x, self.weight, self.bias, self.stride, self.padding, self.dilation, self.groups
        )

    def extra_repr(self) -> str:
        return (
            f"{self.in_channels}, {self.out_channels}, kernel_size={self.kernel_size}, "
            f"stride={self.stride}, padding={self.padding!r}"
        )


class Conv1d(_Convolution):
    """Filters that slide along sequences of shape (batch, channels, length).

    >>> tx.nn.Conv1d(1, 4, 3, padding=1)(np.ones((5, 1, 8))).shape
    (5, 4, 8)
    """

    _lengths = staticmethod(lambda value, name: (windows.single(value, name),))
    _convolve = staticmethod(windows.conv1d)


class Conv2d(_Convolution):
    """Filters that slide over images of shape (batch, channels, height, width).

    >>> tx.nn.Conv2d(1, 4, 3, padding=1)(np.ones((5, 1, 8, 8))).shape
    (5, 4, 8, 8)
    """

    _lengths, _convolve = staticmethod(windows.pair), staticmethod(windows.conv2d)


class Embedding(Module):
    """A table with one trainable row for each integer.

    >>> tx.nn.Embedding(10, 4)([[1, 2, 3]]).shape
    (1, 3, 4)
    """

    def __init__(self, num_embeddings: int, embedding_dim: int, *, dtype: Any = None) -> None:
        self.num_embeddings = whole_number(num_embeddings, "num_embeddings")
        self.embedding_dim = whole_number(embedding_dim, "embedding_dim")
        self.weight = init.normal_(filled((num_embeddings, embedding_dim), 0, dtype))

    @one_call
    def forward(self, indices: Any) -> Tensor:
        indices, rows = as_tensor(indices), self.num_embeddings
        if indices.dtype.kind not in "iu":
            raise UnsupportedError(
                f"An Embedding takes integers, not {indices.dtype}. Use .astype(int)."
            )
        message = f"An Embedding of {rows} rows takes indices from 0 to {rows - 1}, not {{}}."
        require((indices >= 0) & (indices < rows), indices, message=message)
        return self.weight[indices]

    def extra_repr(self) -> str:
        return f"{self.num_embeddings}, {self.embedding_dim}"


class LayerNorm(Module):
    """Give each sample mean 0 and variance 1 over its last axes, then scale and shift it.

    >>> tx.nn.LayerNorm(2, eps=0)([[1, 3]]).tolist()
    [[-1.0, 1.0]]
    """

    def __init__(
        self,
        normalized_shape: Any,
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        dtype: Any = None,
    ) -> None:
        lengths = np.ravel(normalized_shape).tolist()
        shape = tuple(whole_number(n, "normalized_shape") for n in lengths)
        self.normalized_shape, self.eps = shape, float(eps)
        self.weight = filled(shape, 1, dtype) if elementwise_affine else None
        self.bias = filled(shape, 0, dtype) if elementwise_affine and bias else None

    @one_call
    def forward(self, x: Any) -> Tensor:
        x = as_float(x, np.float64 if self.weight is None else self.weight.dtype)
        axes = tuple(range(x.ndim - len(self.normalized_shape), x.ndim))
        if x.shape[-len(axes) :] != self.normalized_shape:
            raise ShapeError(
                f"This LayerNorm needs a shape that ends in {self.normalized_shape}, not {x.shape}."
            )
        centred = x - x.mean(axes, keepdims=True)
        out = centred / reductions.spread(centred, axis=axes, eps=self.eps)
        out = out if self.weight is None else out * self.weight
        return out if self.bias is None else out + self.bias

    def extra_repr(self) -> str:
        return str(self.normalized_shape)


class _BatchNorm(Module):
    _ranks: tuple[int, ...]
    _layout: str  # of its input, in words

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        *,
        dtype: Any = None,
    ) -> None:
        self.num_features = whole_number(num_features, "num_features")
        self.eps, self.momentum = float(eps), momentum
        self.weight = filled(num_features, 1, dtype) if affine else None
        self.bias = filled(num_features, 0, dtype) if affine else None
        self.running_mean = Buffer(np.zeros(num_features), dtype=dtype)
        self.running_var = Buffer(np.ones(num_features), dtype=dtype)
        self.num_batches_tracked = Buffer(0)

    @one_call
    def forward(self, x: Any) -> Tensor:
        x, n = as_float(x, self.running_mean.dtype), self.num_features
        if x.ndim not in self._ranks or x.shape[1] != n:
            raise ShapeError(
                f"This {type(self).__name__} takes {self._layout.format(n)}, not {x.shape}."
            )
        axes, column = (0, *range(2, x.ndim)), (n, *[1] * (x.ndim - 2))
        if self.training:
            mean = x.mean(axes, keepdims=True)
            centred = x - mean
            self._track(mean, centred, axes)
            out = centred / reductions.spread(centred, axis=axes, eps=self.eps)
        else:
            spread = np.sqrt(self.running_var + self.eps)
            out = (x - self.running_mean.reshape(column)) / spread.reshape(column)
        if self.weight is None or self.bias is None:
            return out
        return out * self.weight.reshape(column) + self.bias.reshape(column)

    @no_grad()
    def _track(self, mean: Tensor, centred: Tensor, axes: tuple[int, ...]) -> None:
        count = centred.size // self.num_features
        if count < 2:
            raise ShapeError(
                f"Batch norm cannot train on one value per feature, as in shape {centred.shape}. "
                "Use a larger batch, or call eval() first."
            )
        self.num_batches_tracked += 1
        share = 1 / self.num_batches_tracked if self.momentum is None else self.momentum
        variance = (centred * centred).sum(axes) / (count - 1)
        self.running_mean.assign((1 - share) * self.running_mean + share * mean.ravel())
        self.running_var.assign((1 - share) * self.running_var + share * variance)

    def extra_repr(self) -> str:
        return str(self.num_features)


class BatchNorm1d(_BatchNorm):
    """Standardise each feature over the batch; after `eval()`, by its running mean and variance.

    >>> tx.nn.BatchNorm1d(1, eps=0)([[1], [3]]).tolist()
    [[-1.0], [1.0]]
    """

    _ranks, _layout = (2, 3), "(batch, {0}) or (batch, {0}, length)"


class BatchNorm2d(_BatchNorm):
    """The same for each channel of images.

    >>> tx.nn.BatchNorm2d(1, eps=0)([[[[1, 3]]]]).tolist()
    [[[[-1.0, 1.0]]]]
    """

    _ranks, _layout = (4,), "(batch, {0}, height, width)"
