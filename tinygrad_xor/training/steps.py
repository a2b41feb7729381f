"""The training step, run compiled where it can be and eagerly where it cannot."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from ..autograd import Tensor, Value, as_tensor
from ..autograd.places import users_place
from ..autograd.random import generator
from ..autograd.state import has_grad, load_state, snapshot
from ..compiler import compile
from ..errors import ArgumentError, CompileError, Error
from ..nn import Module
from ..ops.op import quiet, require
from ..optim import Optimizer
from .data import accepts, paired, row_by_row

NOT_FINITE = "The loss became"


class NonFiniteLoss(Error, FloatingPointError):
    """Training met a loss that is infinite or NaN. `rows` holds the indices of its batch."""

    rows: np.ndarray


class Steps:
    """A model with its loss, optimizer and data. `take` trains it on batches of that data."""

    def __init__(
        self,
        model: Any,
        loss_fn: Callable[..., Any],
        optimizer: Optimizer,
        x: Any,
        y: Any,
        compiled: bool = True,
    ) -> None:
        self.model, self.loss_fn, self.optimizer = model, loss_fn, optimizer
        self.compiled = compiled
        own = model.parameters() if isinstance(model, Module) else []
        self.dtype = as_tensor((own or optimizer.parameters())[0]).dtype
        self.x, self.y = paired(x, y, self.dtype, "features and targets")
        self.forward = model
        if any(isinstance(leaf, Value) for leaf in own + optimizer.parameters()):
            if accepts(model, self.x[0].tolist()):
                self.forward = row_by_row(model)
            self._fall_back("A model of Values cannot be compiled. Tensors are much faster.")
        # Only the model can tell whether integers are quantities, or indices into a table.
        elif self.x.dtype.kind != "f" and accepts(model, self.x[:2].astype(self.dtype)):
            self.x = self.x.astype(self.dtype)
        self._programs: dict[tuple[int, bool], Any] = {}  # by batch size

    def _fall_back(self, reason: str) -> None:
        if self.compiled:
            self.compiled = False
            message = f"fit is training eagerly; pass compile=False to hide this. {reason}"
            warnings.warn_explicit(message, RuntimeWarning, *(users_place() or (__file__, 0)))

    def _step(self, is_whole: bool) -> Callable[[Any], Tensor]:
        forward, loss_fn, optimizer = self.forward, self.loss_fn, self.optimizer
        x, y = self.x, self.y

        def step(rows: Any) -> Tensor:
            optimizer.zero_grad()
            features, targets = (x, y) if is_whole else (x[rows], y[rows])
            loss = as_tensor(loss_fn(forward(features), targets))
            value = loss.detach()
            require(np.isfinite(value), value, message=NOT_FINITE + " {}")
            loss.backward()
            if not any(map(has_grad, optimizer.parameters())):
                raise ArgumentError(
                    "The loss depends on none of the optimizer's parameters, so nothing would "
                    "train. Build the optimizer from this model's parameters()."
                )
            optimizer.step()
            return value

        return step

    def take(self, table: np.ndarray, is_whole: bool, losses: list[np.ndarray]) -> None:
        """One step for each row of indices. `losses` gains one number for each that succeeds."""
        if self.compiled:
            key = table.shape[1], is_whole
            if key not in self._programs:
                self._programs[key] = compile(self._step(is_whole))
            try:
                losses.append(self._programs[key].scan(table).numpy().ravel())
                return
            except Exception as error:
                if taken := error.step:  # type: ignore[attr-defined]
                    results = getattr(error, "results", None)
                    losses.append(np.full(taken, np.nan) if results is None else results.numpy())
                error.__notes__.pop()  # scan's count of steps, which is not the run's
                if not isinstance(error, CompileError):
                    raise
                self._fall_back(str(error))
                table = table[taken:]
        self._take_eagerly(table, self._step(is_whole), losses)

    @quiet
    def _take_eagerly(
        self, table: np.ndarray, step: Callable[[Any], Tensor], losses: list[np.ndarray]
    ) -> None:
        # A forward pass moves running statistics and the generator, even if its step then fails.
        state = self.model.named_state() if isinstance(self.model, Module) else {}
        moving = {name: leaf for name, leaf in state.items() if not leaf.requires_grad}
        moving[""] = generator.counter
        for rows in table:
            before = snapshot(moving)
            try:
                losses.append(step(rows).numpy().ravel())
            except Exception:
                load_state(moving, before)
                raise
