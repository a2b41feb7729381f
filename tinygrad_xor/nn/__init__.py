"""Modules: layers, containers and initialisers."""

from . import init
from .containers import MLP, ModuleList, Sequential
from .layers import BatchNorm1d, Conv2d, Embedding, LayerNorm, Linear
from .module import Module, Parameter
from .stateless import (
    GELU,
    Dropout,
    Flatten,
    Identity,
    LeakyReLU,
    LogSoftmax,
    MaxPool2d,
    ReLU,
    Sigmoid,
    Softmax,
    Softplus,
    Tanh,
)

__all__ = [
    "GELU", "MLP", "BatchNorm1d", "Conv2d", "Dropout", "Embedding", "Flatten", "Identity",
    "LayerNorm", "LeakyReLU", "Linear", "LogSoftmax", "MaxPool2d", "Module", "ModuleList",
    "Parameter", "ReLU", "Sequential", "Sigmoid", "Softmax", "Softplus", "Tanh", "init",
]  # fmt: skip
