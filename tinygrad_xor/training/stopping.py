"""Early stopping."""

import math

from .history import History
from .state import RunState, Snapshot
from .steps import NonFiniteLoss


class EarlyStopping:
    """Watches the validation loss or, without one, the training loss."""

    def __init__(self, state: RunState, patience: int, min_delta: float, validated: bool) -> None:
        self._state, self._patience, self._min_delta = state, patience, min_delta
        self.keeps_best, self._curve = validated, "val_loss" if validated else "loss"
        self._lowest, self._seen, self._best_epoch = math.inf, 0, 0
        self.epochs_left = patience  # how many more will run even if none of them is better
        self.best: Snapshot | None = state.snapshot() if validated else None

    def catch_up(self, history: History) -> None:
        for loss in history.curves[self._curve][self._seen :]:
            self._seen += 1
            is_progress = loss < self._lowest - self._min_delta
            self.epochs_left = self._patience if is_progress else self.epochs_left - 1
            if loss < self._lowest:
                self._lowest, self._best_epoch = loss, self._seen
        history.best_epoch = self._best_epoch or None
        history.stopped_early = self.epochs_left <= 0
        if self.keeps_best and self._best_epoch == self._seen:
            self.best = self._state.snapshot()
        if history.stopped_early and not self._best_epoch:
            raise NonFiniteLoss(
                f"{self._curve} was not finite in any of {self._seen} epochs, so none is the best. "
                "Call tx.diagnose on the loss of the validation data."
            )

    def restore_best(self) -> None:
        if self.best and self._best_epoch:
            self._state.restore(self.best)
