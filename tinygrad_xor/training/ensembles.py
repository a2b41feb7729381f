"""Training an Ensemble: a loss for each member, and going on without those that diverge."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..autograd import Tensor, no_grad
from ..autograd.mode import using
from ..errors import ShapeError
from ..functional.state import has_grad
from ..nn import Ensemble
from ..nn.journal import Journal
from ..nn.substitution import substituted
from ..ops.logic import where
from ..ops.op import quiet
from ..trees import map_leaves
from .batches import Batches, Cut
from .history import History, Losses
from .steps import NonFiniteLoss, Steps, descend


class EnsembleSteps(Steps):
    """A member that diverges stays as its last whole step left it, and its loss is NaN from then.

    A living member runs in its place, since NaNs would hand every step back to NumPy.
    """

    def __init__(self, model: Ensemble, *args: Any) -> None:
        self.each = (len(model),)
        self._stand_ins = Tensor(np.arange(len(model)))
        self._has_lost_some = False
        super().__init__(model, *args)

    def _by_samples(self, model: Any) -> Any:
        return lambda x: map_leaves(_second, model(x))

    def scorer(self, score: Callable[..., Any]) -> Callable[[Any, Any], Any]:
        model, terms_of = self.model, super().scorer(score)

        def one(prediction: Any, target: Any) -> dict[str, Tensor]:
            terms = terms_of(prediction, target)
            if (loss := terms["loss"]).size != 1:
                raise ShapeError(f"A member's score must be one number, not of shape {loss.shape}.")
            return {name: term.reshape(()) for name, term in terms.items()}

        return lambda *args: model.for_each(one, *args, in_axes=(1, None))

    def _step(self, cut: Cut) -> Callable[..., list[Any]]:
        if not self._has_lost_some:
            return super()._step(cut)
        model, optimizer, stand_ins = self.model, self.optimizer, self._stand_ins
        loss_of, seed = self._loss(cut), np.ones(self.each)

        def step_with_some(rows: Any, journal: Journal | None = None) -> list[Any]:
            optimizer.zero_grad()
            lives: Any = stand_ins == np.arange(len(model))
            before = {x: x.detach() for x in model.named_state().values()}
            journal, living = (
                journal or Journal(),
                {id(p): p[stand_ins] for p in model.parameters()},
            )
            with using(journal=journal), substituted(model, living):
                terms = loss_of(rows, journal)
            descend(where(lives, terms[0], 0), optimizer, seed)
            with no_grad():
                for x, old in before.items():
                    x.assign(where(lives.reshape(-1, *[1] * (x.ndim - 1)), x, old))
            return [where(lives, term.detach(), np.nan) for term in terms]

        return step_with_some

    def take(self, table: np.ndarray, batches: Batches, losses: Losses) -> None:
        start = len(losses)
        while len(rest := table[len(losses) - start :]):
            try:
                super().take(rest, batches, losses)
            except NonFiniteLoss:
                if not self._lose(self._diverging(table[len(losses) - start], batches.cut)):
                    raise

    @quiet
    def _diverging(self, rows: np.ndarray, cut: Cut) -> np.ndarray:
        """The members whose loss or gradient on these rows is not finite."""
        journal = Journal()
        self.optimizer.zero_grad()
        loss = self._loss(cut)(rows, journal)[0]
        loss.backward(np.ones(loss.shape))
        gradients = [p.grad for p in self.model.parameters() if has_grad(p)]
        self.optimizer.zero_grad()
        journal.undo()
        return _not_finite([loss, *gradients])

    def _lose(self, members: np.ndarray) -> bool:
        """Go on without them. False if that would change nothing, or leave nobody."""
        everyone = np.arange(len(members))
        lived = self._stand_ins.numpy() == everyone
        lives = lived & ~members
        if not lives.any() or (lives == lived).all():
            return False
        self._stand_ins.assign(np.where(lives, everyone, lives.argmax()))
        if not self._has_lost_some:
            self._has_lost_some = True
            self._programs.clear()
        return True

    def is_spoilt(self, bad_weights: int) -> bool:
        return super().is_spoilt(bad_weights) and all(_not_finite(self.model.parameters()))

    def resume(self, history: History) -> None:
        if history.epochs:
            self._lose(np.isnan(history.loss[-1]))


def _second(output: Any) -> Any:
    """With the members on the second axis."""
    return output if output is None else output[None] if output.ndim < 2 else output.swapaxes(0, 1)


def _not_finite(stacks: list[Any]) -> np.ndarray:
    """For each member."""
    flags = [np.isfinite(x.numpy()).reshape(len(x), -1).all(axis=1) for x in stacks]
    return ~np.all(flags, axis=0)
