"""A small reverse-mode autodiff framework: build models from ops, see their graphs, verify them."""

import importlib
from typing import TYPE_CHECKING, Any

from . import nn, optim
from .autograd import Tensor, Value, no_grad
from .autograd.functions import (
    conv2d,
    dropout,
    gelu,
    leaky_relu,
    linear,
    log_softmax,
    logsumexp,
    max_pool2d,
    one_hot,
    relu,
    sigmoid,
    softmax,
    softplus,
    tanh,
)
from .autograd.losses import (
    binary_cross_entropy,
    binary_cross_entropy_with_logits,
    cross_entropy,
    huber_loss,
    l1_loss,
    mse_loss,
    nll_loss,
)
from .autograd.random import manual_seed, rand, randn
from .autograd.transforms import grad, hessian, jacobian, jvp, value_and_grad, vjp
from .errors import CompileError, Error
from .ops import primitive

if TYPE_CHECKING:
    from . import testing, training, viz
    from .compiler import compile
    from .derivation import explain
    from .testing import diagnose
    from .training import History, fit, load, save
    from .viz import draw

__version__ = "0.1.0"

# The upper floors load on first use, so that importing this package costs little more than NumPy.
_HOMES = {
    "compile": "compiler",
    "diagnose": "testing",
    "draw": "viz",
    "explain": "derivation",
    "History": "training",
    "fit": "training",
    "load": "training",
    "save": "training",
    "testing": "testing",
    "training": "training",
    "viz": "viz",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    home = importlib.import_module(f".{_HOMES[name]}", __name__)
    globals()[name] = home if name == _HOMES[name] else getattr(home, name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__


__all__ = [
    "CompileError", "Error", "History", "Tensor", "Value", "binary_cross_entropy",
    "binary_cross_entropy_with_logits", "compile", "conv2d", "cross_entropy", "diagnose", "draw",
    "dropout", "explain", "fit", "gelu", "grad", "hessian", "huber_loss", "jacobian", "jvp",
    "l1_loss", "leaky_relu", "linear", "load", "log_softmax", "logsumexp", "manual_seed",
    "max_pool2d", "mse_loss", "nll_loss", "nn", "no_grad", "one_hot", "optim", "primitive", "rand",
    "randn", "relu", "save", "sigmoid", "softmax", "softplus", "tanh", "testing", "training",
    "value_and_grad", "viz", "vjp",
]  # fmt: skip
