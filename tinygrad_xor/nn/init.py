"""Initialisers. Each fills a Tensor in place and returns it, as in PyTorch.

>>> layer = tx.nn.Linear(3, 4)
>>> bool(abs(tx.nn.init.xavier_uniform_(layer.weight)).max() <= (6 / (3 + 4)) ** 0.5)
True
"""

import math
from typing import Any

from ..autograd import Tensor, no_grad
from ..errors import ArgumentError, ShapeError, UnsupportedError
from ..functional.random import rand, randn
from .module import StackedParameter


def constant_(tensor: Tensor, val: Any) -> Tensor:
    if not isinstance(tensor, Tensor):
        raise UnsupportedError(f"An initialiser fills a Tensor, not a {type(tensor).__name__}.")
    with no_grad():
        return tensor.assign(val)


def zeros_(tensor: Tensor) -> Tensor:
    return constant_(tensor, 0)


def ones_(tensor: Tensor) -> Tensor:
    return constant_(tensor, 1)


def uniform_(tensor: Tensor, a: float = 0.0, b: float = 1.0) -> Tensor:
    if not a <= b:
        raise ArgumentError(f"uniform_ needs a <= b, not {a} and {b}.")
    return constant_(tensor, a + (b - a) * rand(tensor.shape))


def normal_(tensor: Tensor, mean: float = 0.0, std: float = 1.0) -> Tensor:
    if not std >= 0:
        raise ArgumentError(f"normal_ needs std >= 0, not {std}.")
    return constant_(tensor, mean + std * randn(tensor.shape))


def _fans(tensor: Tensor) -> dict[str, int]:
    shape = tensor.shape[isinstance(getattr(tensor, "owner", tensor), StackedParameter) :]
    if len(shape) < 2:
        raise ShapeError(
            f"This initialiser needs a weight of shape (out, in, ...), not {shape}. "
            "For a bias, use zeros_ or uniform_."
        )
    field = math.prod(shape[2:])
    return {"fan_in": max(shape[1] * field, 1), "fan_out": max(shape[0] * field, 1)}


def calculate_gain(nonlinearity: str, param: float = 0.01) -> float:
    """How much to scale weights up to make up for an activation. `param` is a leaky slope."""
    gains = {
        "linear": 1,
        "sigmoid": 1,
        "tanh": 5 / 3,
        "relu": math.sqrt(2),
        "leaky_relu": math.sqrt(2 / (1 + param**2)),
    }
    if nonlinearity not in gains:
        raise ArgumentError(f"nonlinearity is one of {', '.join(gains)}, not {nonlinearity!r}.")
    return gains[nonlinearity]


def _xavier_std(tensor: Tensor, gain: float) -> float:
    return gain * math.sqrt(2 / sum(_fans(tensor).values()))


def _he_std(tensor: Tensor, a: float, mode: str, nonlinearity: str) -> float:
    if mode not in _fans(tensor):
        raise ArgumentError(f"mode is 'fan_in' or 'fan_out', not {mode!r}.")
    return calculate_gain(nonlinearity, a) / math.sqrt(_fans(tensor)[mode])


def _uniform_with_std(tensor: Tensor, std: float) -> Tensor:
    return uniform_(tensor, -math.sqrt(3) * std, math.sqrt(3) * std)


def xavier_uniform_(tensor: Tensor, gain: float = 1.0) -> Tensor:
    """Variance `2 / (n_in + n_out)`, which keeps activations and gradients in scale under tanh."""
    return _uniform_with_std(tensor, _xavier_std(tensor, gain))


def xavier_normal_(tensor: Tensor, gain: float = 1.0) -> Tensor:
    return normal_(tensor, std=_xavier_std(tensor, gain))


def kaiming_uniform_(
    tensor: Tensor, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu"
) -> Tensor:
    """Kaiming He's variance, `2 / n_in`, which makes up for the half that ReLU drops."""
    return _uniform_with_std(tensor, _he_std(tensor, a, mode, nonlinearity))


def kaiming_normal_(
    tensor: Tensor, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu"
) -> Tensor:
    return normal_(tensor, std=_he_std(tensor, a, mode, nonlinearity))
