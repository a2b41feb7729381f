"""The training step, run compiled where it can be and eagerly where it cannot."""

import contextlib
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from ..autograd import Node, Tensor, Value, as_tensor
from ..autograd.mode import is_tracing, using
from ..autograd.node import ancestors
from ..compiler import compile
from ..errors import ArgumentError, CompileError, Error, ShapeError
from ..functional.state import has_grad
from ..nn import BatchNorm1d, Module
from ..nn.journal import Journal
from ..ops import activations, losses
from ..ops.op import is_extreme, quiet, require
from ..optim import Optimizer
from ..places import users_place
from ..trees import flatten
from .batches import Batches, Cut
from .data import (
    as_quantities,
    check_fixed,
    columns_of,
    matched,
    nesting,
    paired,
    row_count,
    rows_not_finite,
    rows_of,
    spreading,
    takes,
    taking_batches,
)
from .history import History, Losses
from .state import Asleep, RunState

_RARE = 16  # a short batch that comes once in this many steps is not worth native code of its own
_WARNED: dict[Any, Any] = {}  # so that fit, called in a loop, says it once
_TAKE_LOGITS = (
    losses.logit_cross_entropy,
    activations.sigmoid,
    activations.softplus,
    activations.logaddexp,
)


class NonFiniteLoss(Error, FloatingPointError):
    """Training met a loss or a gradient that is infinite or NaN. `rows` holds its batch."""

    rows: np.ndarray


class _Findings:
    """What a step has shown about the model's outputs."""

    __unguarded__ = ()

    def __init__(self) -> None:
        self.are_logits: bool | None = None
        self.width = 1  # numbers in a row
        self.terms: list[str] = []  # "loss", and the names of its terms

    def in_order(self, terms: dict[str, Tensor]) -> list[Tensor]:
        self.terms = self.terms or list(terms)
        if set(terms) != set(self.terms):
            raise ArgumentError(
                f"The loss must name the same terms each time, not {self.terms} and {list(terms)}."
            )
        return [terms[name] for name in self.terms]

    def note(self, prediction: Any, loss: Tensor, rows: int) -> None:
        if self.are_logits is None:
            outputs: list[Any] = [x for x in flatten(prediction)[0] if isinstance(x, Node)]
            self.width = max(sum(map(np.size, outputs)) // rows, 1)
            since = max((x.order for x in outputs), default=0) + 1
            later: dict[Node, None] = dict.fromkeys(outputs)  # and what is made from them
            for node in reversed(ancestors(loss, True, since)):
                if any(isinstance(x, Node) and x in later for x in node.inputs):
                    later[node] = None
            self.are_logits = any(x.op in _TAKE_LOGITS for x in later if x.order >= since)


class Steps:
    """A model with its loss, optimizer and data. `take` trains it on batches of that data."""

    each: tuple[int, ...] = ()  # the shape of one step's loss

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
        self.state, self.outputs = RunState(model, optimizer), _Findings()
        self.several = nesting(x, y, model)
        self.columns = columns_of(x), columns_of(y)
        own = model.parameters() if isinstance(model, Module) else []
        leaves = own + optimizer.parameters()
        others = set(leaves).difference(own)
        for data in x, y:
            check_fixed(data, others)
        self.dtype = as_tensor(leaves[0]).dtype
        self.x, self.y = paired(x, y, self.dtype, self.several, "features and targets")
        self.forward = self._by_samples(
            taking_batches(model, spreading(model, self.x), self.x, leaves)
        )
        self._has_values = any(isinstance(leaf, Value) for leaf in leaves)
        self.x = as_quantities(self.forward, self.x, self.dtype)
        self.y = self.x if y is None else self.y
        self.has_targets = y is not None
        self._programs: dict[tuple[Any, Cut], Any] = {}

    def _by_samples(self, model: Any) -> Any:
        """The model as a function whose outputs have the samples first."""
        return model

    def scorer(self, score: Callable[..., Any]) -> Callable[[Any, Any], Any]:
        """A loss or a metric, made to take what `forward` gives. It gives its `terms_of`."""
        if not self.has_targets and takes(score, None):
            return lambda prediction, x: terms_of(score(prediction))
        return lambda prediction, target: terms_of(score(*matched(prediction, target)))

    def _fall_back(self, reason: str) -> None:
        if self.compiled:
            self.compiled = False
            message = f"fit is training eagerly; pass compile=False to hide this. {reason}"
            file, line = users_place() or (__file__, 0)
            warnings.warn_explicit(message, RuntimeWarning, file, line, registry=_WARNED)

    def _loss(self, cut: Cut) -> Callable[[Any, Journal], list[Tensor]]:
        """A function of a batch, for its loss and then that loss's named terms."""
        forward, loss_fn, x, y = self.forward, self.scorer(self.loss_fn), self.x, self.y
        state, outputs = self.state, self.outputs

        def loss_of(rows: Any, journal: Journal) -> list[Tensor]:
            features, targets = cut(x, rows), cut(y, rows)
            with using(journal=journal):
                prediction = forward(features)
                terms = loss_fn(prediction, targets)
            state.note(journal)
            outputs.note(prediction, terms["loss"], row_count(features))
            return outputs.in_order(terms)

        return loss_of

    def _step(self, cut: Cut) -> Callable[..., list[Tensor]]:
        loss_of, optimizer = self._loss(cut), self.optimizer
        seed = np.ones(self.each) if self.each else None

        def step(rows: Any, journal: Journal | None = None) -> list[Tensor]:
            optimizer.zero_grad()
            terms = loss_of(rows, journal or Journal())
            descend(terms[0], optimizer, seed)
            return [term.detach() for term in terms]

        return step

    @quiet
    def try_out(self, rows: np.ndarray, cut: Cut) -> None:
        """Work out the loss on these rows, to learn what that touches, and take it all back."""
        self.state.wake()
        journal = Journal()
        with contextlib.suppress(Asleep), contextlib.ExitStack() as after:
            after.callback(journal.undo)
            self._loss(cut)(rows, journal)
            return
        self.try_out(rows, cut)  # now that its modules are known

    def check_last_batch(self, batches: Batches) -> None:
        modules = self.model.modules() if isinstance(self.model, Module) else []
        if batches.rest == 1 and any(isinstance(module, BatchNorm1d) for module in modules):
            with _naming_the_short_batch(batches):
                self.try_out(np.zeros(1, int), batches.cut)

    def take(self, table: np.ndarray, batches: Batches, losses: Losses) -> None:
        """One step for each row of indices. `losses` gains a number for each that succeeds."""
        start, is_short = len(losses), batches.is_short(table)
        try:
            with _naming_the_short_batch(batches) if is_short else contextlib.nullcontext():
                if self.compiled:
                    self._take_compiled(table, batches, losses)
                if not self.compiled:
                    self._take_eagerly(table[len(losses) - start :], batches, losses)
        except Asleep:
            self.state.wake()
            self.take(table, batches, losses)
        except NonFiniteLoss as error:
            rows = table[len(losses) - start]
            error.rows = batches.cut.indices(rows)
            raise

    def _take_compiled(self, table: np.ndarray, batches: Batches, losses: Losses) -> None:
        key = table.shape[1:], batches.cut
        if key not in self._programs:
            is_rare = batches.is_short(table) and batches.full >= _RARE
            backend = "numpy" if is_rare else "native"
            self._programs[key] = compile(self._step(batches.cut), backend=backend)
        program, results = self._programs[key], None
        try:
            results = program.scan(table) if len(table) > 1 else program(table[0, ...])
        except BaseException as error:
            results = getattr(error, "results", None)
            if len(table) > 1:
                error.__notes__.pop()  # scan's count of steps, which is not the run's
            is_mistaken = self._has_values and isinstance(error, TypeError | AttributeError)
            if not (isinstance(error, CompileError) or is_mistaken):  # a Tensor, for a Value
                raise
            self._fall_back(str(error))
        finally:
            if results is not None:
                losses.extend(results)

    @quiet
    def _take_eagerly(self, table: np.ndarray, batches: Batches, losses: Losses) -> None:
        step = self._step(batches.cut)
        for rows in table:
            journal = Journal()
            try:
                losses.extend(step(rows, journal))
            except BaseException:  # the forward pass has moved running means and the generator
                journal.undo()
                raise

    def is_spoilt(self, bad_weights: int) -> bool:
        """Whether more weights than these are infinite or NaN."""
        return self.state.bad_weights() > bad_weights

    def resume(self, history: History) -> None:
        """Take in what a checkpoint's history shows."""

    def advice(self, rows: np.ndarray) -> str:
        """The likeliest cure for a non-finite loss on these rows."""
        for name, data in ("x", self.x), ("y", self.y):
            bad, dtype = rows_not_finite(rows_of(data, rows))
            if len(bad):
                return f"Row {rows[bad[0]]} of {name} is not finite in {dtype}: clean it."
        return (
            "Try a lower learning rate, standardise the features, or look for a sqrt or log of 0."
        )


def terms_of(result: Any) -> dict[str, Tensor]:
    """What a loss function gave, with the number to lower first, under "loss"."""
    if not isinstance(result, Mapping | tuple):
        return {"loss": as_tensor(result)}
    is_pair = isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping)
    has_loss = isinstance(result, Mapping) and "loss" in result
    if not (has_loss or (is_pair and "loss" not in result[1])):
        raise ArgumentError(
            'A loss function returns the loss; or (loss, {"name": term}), with no term named '
            '"loss"; or a dict of terms, one of which is "loss". This one gave a '
            f"{type(result).__name__} that is none of those."
        )
    given: Any = result
    named = {"loss": given[0], **given[1]} if is_pair else {"loss": given["loss"], **given}
    terms = {str(name): as_tensor(term) for name, term in named.items()}
    for name, term in terms.items():
        if term.size != 1:
            raise ShapeError(f"The term {name!r} must be one number, not of shape {term.shape}.")
    return terms


def descend(loss: Tensor, optimizer: Optimizer, seed: Any = None) -> None:
    """One update, unless the loss or a gradient is not finite."""
    value = loss.detach()
    require(np.isfinite(value), value, message="The loss became {}", error=NonFiniteLoss)
    loss.backward(seed)
    _check_gradients([leaf.grad for leaf in optimizer.parameters() if has_grad(leaf)])
    optimizer.step()
    optimizer.zero_grad()  # so that native code need not hand the gradients out


def _check_gradients(gradients: list[Any]) -> None:
    if not gradients:
        raise ArgumentError(
            "The loss depends on none of the optimizer's parameters, so nothing would "
            "train. Build the optimizer from this model's parameters()."
        )
    floats = [g for g in gradients if not isinstance(g, Tensor)]
    for g in [g for g in gradients if isinstance(g, Tensor)] + [np.array(floats)] * bool(floats):
        if is_tracing() or is_extreme(getattr(g, "_value", g)):
            message = "The loss is finite, but a gradient became {}"
            require(np.isfinite(g), g, message=message, error=NonFiniteLoss)


@contextlib.contextmanager
def _naming_the_short_batch(batches: Batches) -> Iterator[None]:
    try:
        yield
    except ShapeError as error:
        error.args = (
            f"{error} With {batches.rows} rows in batches of {batches.size}, the last batch has "
            f"{batches.rest}: pass drop_last=True, or another batch_size.",
        )
        raise
