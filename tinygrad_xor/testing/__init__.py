"""Gradient checks that name the faulty op, and a diagnosis for networks that do not learn."""

import importlib.util
from typing import TYPE_CHECKING, Any

from .diagnosis import diagnose
from .gradients import check_gradients
from .homework import check_layer
from .outcomes import GradientError, Report, UndecidedError

if TYPE_CHECKING:
    from .search import check_op as check_op
    from .strategies import broadcastable_pairs as broadcastable_pairs
    from .strategies import matmul_pairs as matmul_pairs
    from .strategies import networks as networks
    from .strategies import tensors as tensors

__all__ = [
    "GradientError",
    "Report",
    "UndecidedError",
    "check_gradients",
    "check_layer",
    "diagnose",
]

# These need Hypothesis, so they load on first use, and `import *` leaves them out.
_HOMES = {
    "broadcastable_pairs": "strategies",
    "check_op": "search",
    "matmul_pairs": "strategies",
    "networks": "strategies",
    "strategies": "strategies",
    "tensors": "strategies",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    try:
        home = importlib.import_module(f".{_HOMES[name]}", __name__)
    except ModuleNotFoundError as error:
        error.add_note(f"tx.testing.{name} needs Hypothesis: pip install hypothesis")
        raise
    return home if name == _HOMES[name] else getattr(home, name)


def __dir__() -> list[str]:
    # help() and editors fetch every name that is listed.
    return [*__all__, *(_HOMES if importlib.util.find_spec("hypothesis") else ())]
