"""`History`: what `fit` measured, epoch by epoch."""

import math
from array import array
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from ..autograd import Tensor
from ..errors import ArgumentError


class History(Mapping[str, np.ndarray]):
    """Curves by name, with one number for each epoch: "loss", "val_loss", terms and metrics.

    For an Ensemble, each curve has a column for each member.

    >>> model = tx.nn.Linear(1, 1)
    >>> optimizer = tx.optim.SGD(model.parameters(), lr=0.1)
    >>> history = tx.fit(model, tx.mse_loss, optimizer, [[1], [2]], [[2], [4]], 3, batch_size=1)
    >>> list(history), history.loss.shape, history.steps
    (['loss'], (3,), 6)
    """

    def __init__(self, each: tuple[int, ...] = ()) -> None:
        self.each = each  # the shape of one epoch's entry
        self.curves = {"loss": array("d")}
        self.steps = 0  # updates of the weights
        self.compiled = False
        self.stopped_early = False
        self.best_epoch: int | None = None  # counted from 1, and kept only under early stopping

    def extend(self, name: str, values: Any) -> None:
        self.curves.setdefault(name, array("d")).frombytes(
            np.ravel(values).astype(float, copy=False).view("B").data
        )

    def __getitem__(self, name: str) -> np.ndarray:
        return np.array(self.curves[name]).reshape(-1, *self.each)

    def __contains__(self, name: object) -> bool:
        return name in self.curves

    def __iter__(self) -> Iterator[str]:
        return iter(self.curves)

    def __len__(self) -> int:
        return len(self.curves)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, History) and self.curves == other.curves

    @property
    def epochs(self) -> int:
        return len(self.curves["loss"]) // math.prod(self.each)

    @property
    def loss(self) -> np.ndarray:
        """Each epoch's batch losses, averaged by the batches' sizes."""
        return self["loss"]

    def state_dict(self) -> dict[str, Any]:
        return {"names": list(self), "curves": np.array(list(self.values())), "steps": self.steps}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        pairs = zip(state["names"], state["curves"], strict=True)
        self.curves = {name: array("d", np.ravel(curve)) for name, curve in pairs}
        self.each = np.shape(state["curves"])[2:]
        self.steps = int(state["steps"])

    def latest(self) -> str:
        """The last epoch's numbers: for an Ensemble, the medians over the members that are left."""
        lasts = {name: np.array(x[-math.prod(self.each) :]) for name, x in self.curves.items() if x}
        left = {name: x if np.isnan(x).all() else x[~np.isnan(x)] for name, x in lasts.items()}
        return ", ".join(f"{name}={np.median(x):.4g}" for name, x in left.items())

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


class Losses:
    """The loss of each step that has been taken, and its terms. An Ensemble has a row of each."""

    def __init__(self, each: tuple[int, ...]) -> None:
        self._pieces: list[list[np.ndarray]] = []
        self._each, self._count = each, 0

    def __len__(self) -> int:
        return self._count

    def extend(self, terms: list[Tensor]) -> None:
        self._pieces.append([np.reshape(term._value, (-1, *self._each)) for term in terms])
        self._count += len(self._pieces[-1][0])

    def by_term(self) -> list[np.ndarray]:
        return [np.concatenate(column) for column in zip(*self._pieces, strict=True)]
