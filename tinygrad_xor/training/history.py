"""`History`: what `fit` measured, epoch by epoch."""

from array import array
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from ..errors import ArgumentError


class History(Mapping[str, np.ndarray]):
    """Curves by name, with one number for each epoch: "loss", "val_loss" and any metrics.

    >>> model = tx.nn.Linear(1, 1)
    >>> optimizer = tx.optim.SGD(model.parameters(), lr=0.1)
    >>> history = tx.fit(model, tx.mse_loss, optimizer, [[1], [2]], [[2], [4]], 3, batch_size=1)
    >>> list(history), history.loss.shape, history.steps
    (['loss'], (3,), 6)
    """

    def __init__(self) -> None:
        self.curves = {"loss": array("d")}
        self.steps = 0  # updates of the weights
        self.compiled = False
        self.stopped_early = False
        self.best_epoch: int | None = None  # counted from 1, and kept only under early stopping

    def extend(self, name: str, values: Any) -> None:
        self.curves.setdefault(name, array("d")).frombytes(np.asarray(values, float).tobytes())

    def __getitem__(self, name: str) -> np.ndarray:
        return np.array(self.curves[name])

    def __iter__(self) -> Iterator[str]:
        return iter(self.curves)

    def __len__(self) -> int:
        return len(self.curves)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, History) and self.curves == other.curves

    @property
    def epochs(self) -> int:
        return len(self.curves["loss"])

    @property
    def loss(self) -> np.ndarray:
        """Each epoch's batch losses, averaged by the batches' sizes."""
        return self["loss"]

    def state_dict(self) -> dict[str, Any]:
        return {"names": list(self), "curves": np.array(list(self.values())), "steps": self.steps}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        pairs = zip(state["names"], state["curves"], strict=True)
        self.curves = {name: array("d", curve) for name, curve in pairs}
        self.steps = int(state["steps"])

    def latest(self) -> str:
        return ", ".join(f"{name}={curve[-1]:.4g}" for name, curve in self.curves.items() if curve)

    def __repr__(self) -> str:
        parts = [f"epochs={self.epochs}", self.latest(), "stopped early" * self.stopped_early]
        return f"History({', '.join(filter(None, parts))})"

    def plot(self, *names: str, ax: Any = None) -> Any:
        """Plot the named curves: by default, the training and validation losses."""
        from ..viz import plot_losses

        if unknown := [name for name in names if name not in list(self)]:
            raise ArgumentError(f"There is no curve {unknown[0]!r:.60}. Choose from {list(self)}.")
        names = names or tuple(name for name in ("loss", "val_loss") if name in self.curves)
        return plot_losses({name: self[name] for name in names}, ax=ax)
