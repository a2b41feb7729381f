"""A small reverse-mode autodiff framework: build models from ops, see their graphs, verify them."""

import importlib
import sys
from typing import TYPE_CHECKING, Any

from . import nn, optim
from .autograd import Tensor, Value, no_grad
from .errors import CompileError, Error
from .functional.functions import (
    dropout,
    erf,
    gelu,
    leaky_relu,
    linear,
    log_softmax,
    logsumexp,
    one_hot,
    relu,
    sigmoid,
    silu,
    softmax,
    softplus,
    tanh,
)
from .functional.losses import (
    binary_cross_entropy,
    binary_cross_entropy_with_logits,
    cross_entropy,
    huber_loss,
    l1_loss,
    mse_loss,
    nll_loss,
)
from .functional.random import manual_seed, multinomial, rand, randint, randn
from .functional.windows import avg_pool2d, conv1d, conv2d, max_pool2d
from .habits import no_such_name
from .nn.substitution import functional_call
from .ops import primitive
from .transforms.derivatives import grad, hessian, jacobian, jvp, value_and_grad, vjp
from .transforms.maps import vmap
from .transforms.scans import scan
from .transforms.vectors import as_vector

if TYPE_CHECKING:
    from . import testing, training, viz
    from .compiler import compile
    from .derivation import explain
    from .exporting import export
    from .testing import diagnose
    from .training import History, fit, load, save
    from .viz import draw

__version__ = "0.1.0"

# A model that an earlier release pickled names its activations and losses by their home then.
for _name in ("functions", "losses"):
    sys.modules[f"{__name__}.autograd.{_name}"] = sys.modules[f"{__name__}.functional.{_name}"]

# The upper floors load on first use, so that importing this package costs little more than NumPy.
_HOMES = {
    "compile": "compiler",
    "diagnose": "testing",
    "draw": "viz",
    "explain": "derivation",
    "History": "training",
    "export": "exporting",
    "fit": "training",
    "load": "training",
    "save": "training",
    "testing": "testing",
    "training": "training",
    "viz": "viz",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        no_such_name(__name__, "torch", name)
    home = importlib.import_module(f".{_HOMES[name]}", __name__)
    globals()[name] = home if name == _HOMES[name] else getattr(home, name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__


__all__ = [
    "CompileError", "Error", "History", "Tensor", "Value", "as_vector", "avg_pool2d",
    "binary_cross_entropy", "binary_cross_entropy_with_logits", "compile", "conv1d", "conv2d",
    "cross_entropy", "diagnose", "draw", "dropout", "erf", "explain", "export", "fit",
    "functional_call", "gelu", "grad", "hessian", "huber_loss", "jacobian", "jvp", "l1_loss",
    "leaky_relu", "linear", "load", "log_softmax", "logsumexp", "manual_seed", "max_pool2d",
    "mse_loss", "multinomial", "nll_loss", "nn", "no_grad", "one_hot", "optim", "primitive", "rand",
    "randint", "randn", "relu", "save", "scan", "sigmoid", "silu", "softmax", "softplus", "tanh",
    "testing", "training", "value_and_grad", "viz", "vjp", "vmap",
]  # fmt: skip
