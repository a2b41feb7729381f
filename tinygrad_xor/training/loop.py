"""`tx.fit`: the loop over epochs."""

import numbers
import os
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from ..compiler.interrupts import held_interrupts, interruptibly
from ..errors import ArgumentError, UnsupportedError, whole_number
from ..files import checked_path
from ..nn import Ensemble
from ..optim import Optimizer, Schedule
from ..terminal import Progress
from .batches import Batches
from .data import row_count
from .ensembles import EnsembleSteps
from .evaluation import Evaluation
from .history import History, Losses
from .resuming import Checkpoint
from .steps import NonFiniteLoss, Steps
from .stopping import EarlyStopping

_INDICES_AT_ONCE = 2**16  # so that more epochs take no more memory
_PIECE = 0.1  # seconds between looks at Ctrl-C and at the progress bar


def fit(
    model: Any,
    loss_fn: Callable[..., Any],
    optimizer: Optimizer,
    x: Any,
    y: Any = None,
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
    callback: Callable[[History], Any] | None = None,
) -> History:
    """Train `model` to lower `loss_fn(model(x), y)`, in native code wherever it can be compiled.

    - `x`: an array, or a tuple or dict of them for a model with several inputs.
    - `y`: with None, the loss takes the prediction alone; or if it takes two, `x` as the target.
    - `loss_fn`: it may return `(loss, {"name": term})`, and the history then keeps each term.
    - `batch_size`: None takes all rows in each step. `drop_last` leaves out a short last batch.
    - `validation`: a pair (x, y), on which "val_loss" and the metrics are measured each epoch.
    - `metrics`: "accuracy" or a function of (prediction, target), or a list or dict of those.
    - `schedule`: stepped after each epoch.
    - `patience`: stop after this many epochs that fail to beat the best loss by `min_delta`.
      With validation data it watches "val_loss", and ends with the best epoch's weights.
    - `checkpoint`: a file to write every `checkpoint_every` epochs, and after the last.
      With `resume`, a run that finds the file goes on from there, until `epochs` in all.
    - `progress`: whether to show a bar. By default, long runs in a terminal do.
    - `callback`: called with the history after each epoch. If it returns True, the run stops.

    Ctrl-C, or a loss or gradient that is not finite, leaves the model as its last whole step did.
    The exception holds the `.history` so far, and in `.step` the number of steps taken.

    >>> model = tx.nn.MLP([2, 8, 1], tx.nn.Tanh, output=tx.nn.Sigmoid)
    >>> optimizer = tx.optim.Adam(model.parameters(), lr=0.05)
    >>> x, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [[0], [1], [1], [0]]
    >>> history = tx.fit(model, tx.binary_cross_entropy, optimizer, x, y, epochs=300)
    >>> model(x).numpy().round().ravel()
    array([0., 1., 1., 0.])
    """
    _check_roles(model, loss_fn, optimizer)
    steps = (EnsembleSteps if isinstance(model, Ensemble) else Steps)(
        model, loss_fn, optimizer, x, y, compile
    )
    run = Training(steps, batch_size, shuffle, drop_last, validation, metrics, schedule)
    if callback is not None:
        run.call_back(callback)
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


class Training:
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
        self.batches = Batches(row_count(steps.x), size, shuffle, drop_last)
        self.evaluation = Evaluation(steps, validation, metrics)
        self.history = History(steps.each)
        for name in self.evaluation.names:
            self.history.extend(name, [])
        self._stopping: EarlyStopping | None = None
        self._checkpoint: Checkpoint | None = None
        self._checkpoint_every = 1
        self._callback: Callable[[History], Any] | None = None
        self._pace = 1  # steps that take about one piece of time

    def call_back(self, callback: Callable[[History], Any]) -> None:
        if not callable(callback):
            raise UnsupportedError(f"callback is a function of the history, not {callback!r:.60}.")
        self._callback = callback

    def stop_early(self, patience: int, min_delta: float) -> None:
        if self.steps.each:
            raise ArgumentError(
                "patience= would stop an Ensemble's members at different epochs. Train them all "
                'to the end, and find the best epoch of each with history["val_loss"].argmin(0).'
            )
        check_not_negative(min_delta, "min_delta")
        patience, validated = whole_number(patience, "patience"), "val_loss" in self.history
        self._stopping = EarlyStopping(self.steps.state, patience, min_delta, validated)

    def write_checkpoints(self, path: Any, every: int, resume: bool) -> None:
        if path is None:
            raise ArgumentError("resume=True needs the file to resume from: checkpoint=path.")
        self._checkpoint_every = whole_number(every, "checkpoint_every")
        # The path is checked now, and not after hours of training.
        self._checkpoint = Checkpoint(checked_path(path), self.steps, self.schedule)
        if resume and self._checkpoint.path.exists():
            stopping = self._stopping
            wants_best = stopping is not None and stopping.keeps_best
            best = self._checkpoint.resume(self.history, wants_best, self.batches)
            self.steps.resume(self.history)
            if stopping:
                stopping.best = best
                stopping.catch_up(self.history)

    def train(self, epochs: int, progress: bool | None = False) -> History:
        epochs, history = whole_number(epochs, "epochs", least=0), self.history
        state, bar = self.steps.state, Progress("step", epochs * self.batches.count, progress)
        bad_weights = state.bad_weights()  # a mask may hold -inf on purpose
        try:
            with bar, held_interrupts() as pressed:
                state.wake()
                self.steps.check_last_batch(self.batches)
                while history.epochs < epochs and not (pressed or history.stopped_early):
                    self._run_epochs(self._stretch(epochs), pressed, bar)
                    if not pressed:
                        self._ask_callback()
                        self._hand_over(epochs, bad_weights)
        except BaseException as error:
            error.step, error.history = history.steps, history  # type: ignore[attr-defined]
            error.add_note(
                f"fit stopped after step {history.steps}, with {history.epochs} of {epochs} epochs "
                "done. The model is as that step left it."
            )
            raise
        finally:
            state.end()
            history.compiled = self.steps.compiled
        if self._stopping:
            self._stopping.restore_best()
        return history

    def _ask_callback(self) -> None:
        if (callback := self._callback) is not None:
            self.history.compiled = self.steps.compiled
            answer = interruptibly(lambda: callback(self.history))
            is_truth = isinstance(answer, bool) or getattr(answer, "dtype", None) == np.bool_
            self.history.stopped_early |= is_truth and bool(answer)
            self.steps.state.wake()  # it may have called eval()

    def _stretch(self, epochs: int) -> int:
        """How many epochs can run before something has to happen."""
        if self.schedule or self.evaluation.names or self._callback is not None:
            return 1
        done, batches = self.history.epochs, self.batches
        indices = batches.rows if batches.shuffle else batches.count + batches.rest
        limits = [epochs - done, _INDICES_AT_ONCE // indices, self._pace // self.batches.count]
        if self._stopping:
            limits.append(self._stopping.epochs_left)
        if self._checkpoint is not None:
            limits.append(self._checkpoint_every - done % self._checkpoint_every)
        return max(min(limits), 1)

    def _run_epochs(self, count: int, pressed: list[int], bar: Progress) -> None:
        history, losses, before = self.history, Losses(self.steps.each), self.history.steps
        try:
            for table in self.batches.upcoming(count):
                while len(table) and not pressed:
                    piece, table = table[: self._pace], table[self._pace :]
                    began = time.perf_counter()
                    self.steps.take(piece, self.batches, losses)
                    if not self.batches.is_short(piece):  # which would flatter the pace
                        seconds = max(time.perf_counter() - began, 1e-9)
                        self._pace = max(1, int(len(piece) / seconds * _PIECE))
                    history.steps = before + len(losses)
                    self._show(bar)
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
            self._record(losses)
        self._show(bar)

    def _show(self, bar: Progress) -> None:
        history = self.history
        bar.advance(history.steps - bar.done, lambda: f"epoch {history.epochs} {history.latest()}")

    def _record(self, losses: Losses) -> None:
        """Close the epochs that these steps have finished."""
        count, batches = len(losses) // self.batches.count, self.batches
        if not count:
            return
        self.evaluation.check_terms(self.history)
        scores = self.evaluation.measure() if self.evaluation.names else {}
        batches.advance(count)
        for name, steps in zip(self.steps.outputs.terms, losses.by_term(), strict=True):
            by_epoch = steps[: count * batches.count].reshape(count, -1, *self.steps.each)
            if batches.count > 1:
                by_epoch = (np.moveaxis(by_epoch, 1, -1) * batches.shares).sum(-1)
            self.history.extend(name, by_epoch)
        for name, score in scores.items():
            self.history.extend(name, score)
        if self.schedule:
            self.schedule.step()
        if self._stopping:
            self._stopping.catch_up(self.history)

    def _hand_over(self, epochs: int, bad_weights: int) -> None:
        """Write the checkpoint if one is due. Neither it nor the caller gets spoilt weights."""
        done = self.history.epochs
        is_last = done == epochs or self.history.stopped_early
        is_due = self._checkpoint is not None and (is_last or done % self._checkpoint_every == 0)
        if (is_last or is_due) and self.steps.is_spoilt(bad_weights):
            raise NonFiniteLoss(
                f"The update of step {self.history.steps} made weights infinite or NaN, from "
                "finite gradients. Lower the learning rate, or keep the optimizer's eps above 0."
            )
        if is_due and self._checkpoint:
            self._checkpoint.write(self.history, self._stopping.best if self._stopping else None)
