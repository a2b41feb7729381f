"""Run a model for a picture, and leave no trace of it."""

import contextlib
from collections.abc import Iterator
from typing import Any

from ..nn import Module


@contextlib.contextmanager
def evaluating(model: Any) -> Iterator[None]:
    """Put a Module in evaluation mode for a while: no mask is drawn and no running mean moves."""
    modules = model.modules() if isinstance(model, Module) else []
    modes = [(module, module.training) for module in modules]
    try:
        for module in modules:
            module.training = False
        yield
    finally:
        for module, training in modes:
            module.training = training
