"""Layers with no weights: each holds the settings of one function."""

import math
from dataclasses import KW_ONLY, dataclass, fields
from typing import Any

from ..autograd import Tensor, as_tensor
from ..calls import one_call
from ..errors import ArgumentError
from ..functional import functions, windows
from ..numpy_api.table import one_axis
from .module import Module


@dataclass(eq=False, repr=False)
class Stateless(Module):
    def extra_repr(self) -> str:
        return ", ".join(f"{field.name}={getattr(self, field.name)!r}" for field in fields(self))


class Identity(Stateless):
    """Passes its input on."""

    def forward(self, x: Any) -> Any:
        return x


class Sigmoid(Stateless):
    """`tx.sigmoid` as a layer."""

    forward = staticmethod(functions.sigmoid)


class SiLU(Stateless):
    """`tx.silu` as a layer."""

    forward = staticmethod(functions.silu)


class Tanh(Stateless):
    """`tx.tanh` as a layer."""

    forward = staticmethod(functions.tanh)


class ReLU(Stateless):
    """`tx.relu` as a layer."""

    forward = staticmethod(functions.relu)


@dataclass(eq=False, repr=False)
class LeakyReLU(Stateless):
    """`tx.leaky_relu` as a layer."""

    negative_slope: float = 0.01

    def forward(self, x: Any) -> Any:
        return functions.leaky_relu(x, self.negative_slope)


@dataclass(eq=False, repr=False)
class GELU(Stateless):
    """`tx.gelu` as a layer."""

    approximate: str = "none"

    def forward(self, x: Any) -> Any:
        return functions.gelu(x, self.approximate)


@dataclass(eq=False, repr=False)
class Softplus(Stateless):
    """`tx.softplus(beta * x) / beta`."""

    beta: float = 1.0

    def __post_init__(self) -> None:
        if not self.beta:
            raise ArgumentError("Softplus divides by beta, so it cannot be 0.")

    @one_call
    def forward(self, x: Any) -> Any:
        if self.beta == 1:
            return functions.softplus(x)
        return functions.softplus(as_tensor(x) * self.beta) / self.beta


@dataclass(eq=False, repr=False)
class Softmax(Stateless):
    """`tx.softmax` along the axis `dim`."""

    dim: int = -1

    def forward(self, x: Any) -> Any:
        return functions.softmax(x, self.dim)


class LogSoftmax(Softmax):
    """`tx.log_softmax` along the axis `dim`."""

    def forward(self, x: Any) -> Any:
        return functions.log_softmax(x, self.dim)


@dataclass(eq=False, repr=False)
class Flatten(Stateless):
    """Merge the axes from `start_dim` to `end_dim` into one."""

    start_dim: int = 1
    end_dim: int = -1

    def forward(self, x: Any) -> Tensor:
        x = as_tensor(x)
        start, stop = one_axis(self.start_dim, x.ndim), one_axis(self.end_dim, x.ndim) + 1
        if start >= stop:
            raise ArgumentError(f"{self!r} starts after it ends, for shape {x.shape}.")
        return x.reshape(*x.shape[:start], math.prod(x.shape[start:stop]), *x.shape[stop:])


@dataclass(eq=False, repr=False)
class Dropout(Stateless):
    """`tx.dropout` while training, and the identity after `eval()`."""

    p: float = 0.5

    def __post_init__(self) -> None:
        functions.check_probability(self.p)

    def forward(self, x: Any) -> Any:
        return functions.dropout(x, self.p, self.training)


@dataclass(eq=False, repr=False)
class MaxPool2d(Stateless):
    """`tx.max_pool2d` as a layer."""

    kernel_size: Any
    stride: Any = None
    padding: Any = 0
    dilation: Any = 1

    def forward(self, x: Any) -> Tensor:
        return windows.max_pool2d(x, self.kernel_size, self.stride, self.padding, self.dilation)


@dataclass(eq=False, repr=False)
class AvgPool2d(Stateless):
    """`tx.avg_pool2d` as a layer."""

    kernel_size: Any
    stride: Any = None
    padding: Any = 0
    _: KW_ONLY
    count_include_pad: bool = True

    def forward(self, x: Any) -> Tensor:
        settings = self.kernel_size, self.stride, self.padding
        return windows.avg_pool2d(x, *settings, count_include_pad=self.count_include_pad)
