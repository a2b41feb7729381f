"""Modules: layers, containers and initialisers."""

from functools import partial

from ..habits import no_such_name
from . import init
from .attention import MultiheadAttention
from .containers import MLP, ModuleList, Sequential
from .ensemble import Ensemble
from .layers import BatchNorm1d, BatchNorm2d, Conv1d, Conv2d, Embedding, LayerNorm, Linear
from .module import Module, Parameter
from .recurrent import GRU, LSTM, RNN
from .stateless import (
    GELU,
    AvgPool2d,
    Dropout,
    Flatten,
    Identity,
    LeakyReLU,
    LogSoftmax,
    MaxPool2d,
    ReLU,
    Sigmoid,
    SiLU,
    Softmax,
    Softplus,
    Tanh,
)

__getattr__ = partial(no_such_name, __name__, "nn")

__all__ = [
    "GELU", "GRU", "LSTM", "MLP", "RNN", "AvgPool2d", "BatchNorm1d", "BatchNorm2d", "Conv1d",
    "Conv2d", "Dropout", "Embedding", "Ensemble", "Flatten", "Identity", "LayerNorm", "LeakyReLU",
    "Linear", "LogSoftmax", "MaxPool2d", "Module", "ModuleList", "MultiheadAttention", "Parameter",
    "ReLU", "Sequential", "SiLU", "Sigmoid", "Softmax", "Softplus", "Tanh", "init",
]  # fmt: skip
