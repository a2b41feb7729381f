"""The training step, run compiled where it can be and eagerly where it cannot."""

import warnings
from array import array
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
from .data import Batches, accepts, matched, paired, row_by_row

_NOT_FINITE = "The loss became"
_RARE = 16  # a short batch that comes once in this many steps is not worth native code of its own
_WARNED: dict[Any, Any] = {}  # so that fit, called in a loop, says it once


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
        self.compiled = bool(compiled)
        leaves = (model.parameters() if isinstance(model, Module) else []) + optimizer.parameters()
        self.dtype = as_tensor(leaves[0]).dtype
        self.x, self.y = paired(x, y, self.dtype, "features and targets")
        self.forward = model
        if any(isinstance(leaf, Value) for leaf in leaves):
            if accepts(model, self.x[0].tolist()):
                self.forward = row_by_row(model)
            self._fall_back("A model of Values cannot be compiled. Tensors are much faster.")
        # Only the model can tell whether integers are quantities, or indices into a table.
        elif self.x.dtype.kind != "f" and accepts(model, self.x[:2].astype(self.dtype)):
            self.x = self.x.astype(self.dtype)
        self._programs: dict[tuple[int, bool], Any] = {}

    def _fall_back(self, reason: str) -> None:
        if self.compiled:
            self.compiled = False
            message = f"fit is training eagerly; pass compile=False to hide this. {reason}"
            file, line = users_place() or (__file__, 0)
            warnings.warn_explicit(message, RuntimeWarning, file, line, registry=_WARNED)

    def _step(self, is_whole: bool) -> Callable[[Any], Tensor]:
        forward, loss_fn, optimizer = self.forward, self.loss_fn, self.optimizer
        x, y = self.x, self.y

        def step(rows: Any) -> Tensor:
            optimizer.zero_grad()
            features, targets = (x, y) if is_whole else (x[rows], y[rows])
            loss = as_tensor(loss_fn(*matched(forward(features), targets)))
            value = loss.detach()
            require(np.isfinite(value), value, message=_NOT_FINITE + " {}")
            loss.backward()
            if not any(map(has_grad, optimizer.parameters())):
                raise ArgumentError(
                    "The loss depends on none of the optimizer's parameters, so nothing would "
                    "train. Build the optimizer from this model's parameters()."
                )
            optimizer.step()
            return value

        return step

    def take(self, table: np.ndarray, batches: Batches, losses: "array[float]") -> None:
        """One step for each row of indices. `losses` gains a number for each that succeeds."""
        start = len(losses)
        try:
            if self.compiled:
                self._take_compiled(table, batches, losses)
            if not self.compiled:
                self._take_eagerly(table[len(losses) - start :], batches, losses)
        except ArgumentError as error:
            if not str(error).startswith(_NOT_FINITE):
                raise
            failure = NonFiniteLoss(str(error))
            rows = table[len(losses) - start]
            failure.rows = np.arange(batches.rows) if batches.is_whole else rows.copy()
            raise failure from None

    def _take_compiled(self, table: np.ndarray, batches: Batches, losses: "array[float]") -> None:
        key = table.shape[1], batches.is_whole
        if key not in self._programs:
            is_rare = table.shape[1] == batches.rest and batches.full >= _RARE
            backend = "numpy" if is_rare else "native"
            self._programs[key] = compile(self._step(batches.is_whole), backend=backend)
        program, results = self._programs[key], None
        try:
            results = program.scan(table) if len(table) > 1 else program(table[0])
        except Exception as error:
            results = getattr(error, "results", None)
            if len(table) > 1:
                error.__notes__.pop()  # scan's count of steps, which is not the run's
            if not isinstance(error, CompileError):
                raise
            self._fall_back(str(error))
        finally:
            if results is not None:
                losses.frombytes(results.numpy().astype(float).tobytes())

    @quiet
    def _take_eagerly(self, table: np.ndarray, batches: Batches, losses: "array[float]") -> None:
        step = self._step(batches.is_whole)
        # A forward pass moves running statistics and the generator, even if its step then fails.
        state = self.model.named_state() if isinstance(self.model, Module) else {}
        moving = {name: leaf for name, leaf in state.items() if not leaf.requires_grad}
        moving[""] = generator.counter
        for rows in table:
            before = snapshot(moving)
            try:
                losses.append(step(rows).item())
            except Exception:
                load_state(moving, before)
                raise

    def clear_gradients(self) -> None:
        self.optimizer.zero_grad()
        if isinstance(self.model, Module):  # it may have parameters that the optimizer lacks
            self.model.zero_grad()

    def advice(self, rows: np.ndarray) -> str:
        """The likeliest cure for a non-finite loss on these rows."""
        for name, data in ("x", self.x), ("y", self.y):
            is_bad = ~np.isfinite(data[rows].numpy().reshape(len(rows), -1)).all(axis=1)
            if is_bad.any():
                return f"Row {rows[is_bad][0]} of {name} is not finite in {data.dtype}: clean it."
        if any(np.isnan(as_tensor(leaf).numpy()).any() for leaf in self.optimizer.parameters()):
            return "The weights hold NaN, so an earlier gradient did: look for a sqrt or log of 0."
        return "Try a lower learning rate, or standardise the features."
