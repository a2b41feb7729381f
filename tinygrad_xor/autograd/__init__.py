"""The core: `Value`, `Tensor`, the graph that they build, and the chain rule."""

from .mode import no_grad
from .node import Node
from .tensor import Tensor, as_tensor
from .value import Value

__all__ = ["Node", "Tensor", "Value", "as_tensor", "no_grad"]
