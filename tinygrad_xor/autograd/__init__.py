"""`Value`, `Tensor`, the graph that they build, and the derivatives that come from it."""

from . import apply
from .mode import no_grad
from .node import Node
from .tensor import Tensor, as_tensor
from .value import Value

__all__ = ["Node", "Tensor", "Value", "apply", "as_tensor", "no_grad"]
