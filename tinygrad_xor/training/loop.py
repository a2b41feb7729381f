"""`tx.fit`: the loop over epochs."""

import numbers
import os
import time
from array import array
from collections.abc import Callable
from typing import Any

import numpy as np

from ..compiler.interrupts import held_interrupts
from ..errors import ArgumentError, UnsupportedError, whole_number
from ..nn import Module
from ..optim import Optimizer, Schedule
from .checkpoints import load, save
from .data import Batches, switched
from .evaluation import EarlyStopping, Evaluation
from .files import CheckpointError, checked_path
from .history import History
from .progress import Progress
from .steps import NonFiniteLoss, Steps

_INDICES_AT_ONCE = 2**16  # so that more epochs take no more memory
_PIECE = 0.1  # seconds between looks at Ctrl-C and at the progress bar


def fit(
    model: Any,
    loss_fn: Callable[..., Any],
    optimizer: Optimizer,
    x: Any,
    y: Any,
    epochs: int = 1,
    batch_size: int | None = None,
    shuffle: bool = True,
    *,
    drop_last: bool = False,
    validation: Any = None,
    metrics: Any = None,
    schedule: Schedule | None = None,
    patience: int | None = None,
    min_delta: float = 0.0,
    checkpoint: str | os.PathLike[str] | None = None,
    checkpoint_every: int = 1,
    resume: bool = False,
    compile: bool = True,
    progress: bool | None = None,
) -> History:
    """Train `model` to lower `loss_fn(model(x), y)`, in native code wherever it can be compiled.

    - `batch_size`: None takes all rows in each step. `drop_last` leaves out a short last batch.
    - `validation`: a pair (x, y), on which "val_loss" and the metrics are measured each epoch.
    - `metrics`: "accuracy" or a function of (prediction, target), or a list or dict of those.
    - `schedule`: stepped after each epoch.
    - `patience`: stop after this many epochs that fail to beat the best loss by `min_delta`.
      With validation data it watches "val_loss", and ends with the best epoch's weights.
    - `checkpoint`: a file to write every `checkpoint_every` epochs, and after the last.
      With `resume`, a run that finds the file goes on from there, until `epochs` in all.
    - `progress`: whether to show a bar. By default, long runs in a terminal do.

    Ctrl-C or a non-finite loss leaves the model as its last whole step did. The exception holds
    the `.history` so far, and in `.step` the number of steps taken.

    >>> model = tx.nn.MLP([2, 8, 1], tx.nn.Tanh, output=tx.nn.Sigmoid)
    >>> optimizer = tx.optim.Adam(model.parameters(), lr=0.05)
    >>> x, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [[0], [1], [1], [0]]
    >>> history = tx.fit(model, tx.binary_cross_entropy, optimizer, x, y, epochs=300)
    >>> model(x).numpy().round().ravel()
    array([0., 1., 1., 0.])
    """
    _check_roles(model, loss_fn, optimizer)
    steps = Steps(model, loss_fn, optimizer, x, y, compile)
    run = Run(steps, batch_size, shuffle, drop_last, validation, metrics, schedule)
    if patience is not None:
        run.stop_early(patience, min_delta)
    if checkpoint is not None or resume:
        run.write_checkpoints(checkpoint, checkpoint_every, resume)
    return run.train(epochs, progress)


def _check_roles(model: Any, loss_fn: Any, optimizer: Any) -> None:
    if not isinstance(optimizer, Optimizer):
        raise UnsupportedError(
            "fit takes (model, loss_fn, optimizer, x, y), with an optimizer such as "
            f"tx.optim.Adam(model.parameters()), not {optimizer!r:.60}."
        )
    if isinstance(model, type) or not callable(model):
        raise UnsupportedError(f"The model is a Module or a function of x, not {model!r:.60}.")
    if not callable(loss_fn):
        raise UnsupportedError(
            f"loss_fn is a function of (prediction, target), like tx.mse_loss, not {loss_fn!r:.60}"
        )


def check_not_negative(value: Any, name: str) -> None:
    if not (isinstance(value, numbers.Real) and 0 <= float(value) < np.inf):
        raise ArgumentError(f"{name} must be a number from 0 up, not {value!r}.")


class Run:
    """One call of `fit`. It trains in stretches of epochs between which nothing has to happen."""

    def __init__(
        self,
        steps: Steps,
        batch_size: int | None,
        shuffle: bool = True,
        drop_last: bool = False,
        validation: Any = None,
        metrics: Any = None,
        schedule: Schedule | None = None,
    ) -> None:
        if schedule is not None and getattr(schedule, "optimizer", None) is not steps.optimizer:
            raise ArgumentError(
                "schedule must be built on this optimizer, as in tx.optim.StepLR(optimizer, 10), "
                f"unlike {schedule!r:.60}."
            )
        size = None if batch_size is None else whole_number(batch_size, "batch_size")
        self.steps, self.schedule = steps, schedule
        self.batches = Batches(len(steps.x), size, shuffle, drop_last)
        self.evaluation = Evaluation(steps, validation, metrics)
        self.history = History()
        for name in self.evaluation.names:
            self.history.extend(name, [])
        self._stopping: EarlyStopping | None = None
        self._checkpoint: Any = None
        self._checkpoint_every = 1
        self._pace = 1  # steps that take about one piece of time

    def stop_early(self, patience: int, min_delta: float) -> None:
        check_not_negative(min_delta, "min_delta")
        patience, validated = whole_number(patience, "patience"), "val_loss" in self.history
        self._stopping = EarlyStopping(self.steps, patience, min_delta, validated)

    def write_checkpoints(self, path: Any, every: int, resume: bool) -> None:
        if path is None:
            raise ArgumentError("resume=True needs the file to resume from: checkpoint=path.")
        self._checkpoint_every = whole_number(every, "checkpoint_every")
        self._checkpoint = checked_path(path)  # now, and not after hours of training
        if resume and self._checkpoint.exists():
            saved = load({"history": History()}, path)["history"]
            if list(saved) != list(self.history):
                raise CheckpointError(
                    f"The run in {str(path)!r} measured {list(saved)}, and this one measures "
                    f"{list(self.history)}. Resume with the same validation and metrics."
                )
            load(self._state(), path)
            if self._stopping:
                self._stopping.catch_up(self.history)

    def _state(self) -> dict[str, Any]:
        model, optimizer = self.steps.model, self.steps.optimizer
        state = {
            "model": model if isinstance(model, Module) else optimizer.parameters(),
            "optimizer": optimizer,
            "schedule": self.schedule,
            "history": self.history,
            "epoch": self.history.epochs,
            "best": (self._stopping and self._stopping.best) or None,
        }
        return {name: entry for name, entry in state.items() if entry is not None}

    def train(self, epochs: int, progress: bool | None = False) -> History:
        epochs, history = whole_number(epochs, "epochs", least=0), self.history
        bar = Progress(progress, epochs * self.batches.count)
        try:
            with switched(self.steps.model, training=True), held_interrupts() as pressed:
                while history.epochs < epochs and not (pressed or history.stopped_early):
                    self._run_epochs(self._stretch(epochs), pressed, bar)
                    if not pressed:
                        self._save_if_due(epochs)
        except BaseException as error:
            error.step, error.history = history.steps, history  # type: ignore[attr-defined]
            error.add_note(
                f"fit stopped after step {history.steps}, with {history.epochs} of {epochs} epochs "
                "done. The model is as that step left it."
            )
            raise
        finally:
            self.steps.clear_gradients()  # or the next backward() would add to them
            history.compiled = self.steps.compiled
            bar.close(history)
        if self._stopping:
            self._stopping.restore_best()
        return history

    def _stretch(self, epochs: int) -> int:
        """How many epochs can run before something has to happen."""
        if self.schedule or self.evaluation.names:
            return 1
        done, indices = self.history.epochs, 1 if self.batches.is_whole else self.batches.rows
        limits = [epochs - done, _INDICES_AT_ONCE // indices, self._pace // self.batches.count]
        if self._stopping:
            limits.append(self._stopping.epochs_left)
        if self._checkpoint is not None:
            limits.append(self._checkpoint_every - done % self._checkpoint_every)
        return max(min(limits), 1)

    def _run_epochs(self, count: int, pressed: list[int], bar: Progress) -> None:
        history, losses, before = self.history, array("d"), self.history.steps
        try:
            for table in self.batches.upcoming(count):
                while len(table) and not pressed:
                    piece, table = table[: self._pace], table[self._pace :]
                    began = time.perf_counter()
                    self.steps.take(piece, self.batches, losses)
                    if piece.shape[1] != self.batches.rest:  # a short batch would flatter the pace
                        seconds = max(time.perf_counter() - began, 1e-9)
                        self._pace = max(1, int(len(piece) / seconds * _PIECE))
                    history.steps = before + len(losses)
                    bar.show(history)
        except NonFiniteLoss as error:
            step = before + len(losses)
            error.args = (
                f"{error} at step {step + 1}, in epoch {step // self.batches.count + 1}. "
                f"{self.steps.advice(error.rows)} To find the op where it starts, call "
                "tx.diagnose(loss_fn(model(x[rows]), y[rows])) with this error's .rows.",
            )
            raise
        finally:
            history.steps = before + len(losses)
            self._record(np.array(losses))

    def _record(self, losses: np.ndarray) -> None:
        """Close the epochs that these steps have finished."""
        count = len(losses) // self.batches.count
        if not count:
            return
        scores = self.evaluation.measure() if self.evaluation.names else {}
        self.batches.advance(count)
        by_epoch = losses[: count * self.batches.count].reshape(count, -1)
        self.history.extend("loss", (by_epoch * self.batches.shares).sum(axis=1))
        for name, score in scores.items():
            self.history.extend(name, score)
        if self.schedule:
            self.schedule.step()
        if self._stopping:
            self._stopping.catch_up(self.history)

    def _save_if_due(self, epochs: int) -> None:
        done = self.history.epochs
        is_due = done % self._checkpoint_every == 0 or done == epochs or self.history.stopped_early
        if self._checkpoint is not None and is_due:
            save(self._state(), self._checkpoint)
