"""What happens between epochs: validation and metrics."""

import math
from typing import Any

import numpy as np

from ..autograd import Tensor, as_tensor, no_grad
from ..errors import ArgumentError, ShapeError
from ..functional.random import preserved_random_state
from ..nn.journal import evaluating
from ..ops import Shape
from ..ops.op import quiet
from ..trees import flatten, leaves_as, map_leaves, unflatten
from .data import (
    in_order,
    joined,
    keeps_rows_apart,
    paired,
    pieces,
    predict,
    row_count,
    rows_not_finite,
    rows_of,
)
from .history import History
from .metrics import Metric, accuracy, is_yes_or_no, named_metrics, share_of_answers
from .steps import Steps

_ALL_AT_ONCE = 2**22  # predictions of up to this many numbers are scored in one piece
_PIECE = 2**18  # and larger ones in pieces of about this many


class Evaluation:
    """The metrics on the training data, and the loss and the metrics on the validation data."""

    def __init__(self, steps: Steps, validation: Any, metrics: Any) -> None:
        self._steps = steps
        named = {} if metrics is None else named_metrics(metrics)
        self._metrics, self._parts = named, {"": (steps.x, steps.y)} if named else {}
        if accuracy in named.values() and not isinstance(steps.y, Tensor):
            raise ArgumentError(
                "accuracy needs one array of labels, and y is several. Give a metric that picks "
                "them, as in lambda p, y: tx.training.accuracy(p[0], y[0])."
            )
        self.names = list(named)
        if validation is not None:
            self._parts["val_"] = self._checked(validation)
            self.names += [f"val_{name}" for name in ("loss", *named)]

    def check_terms(self, history: History) -> None:
        for name in self._steps.outputs.terms:
            if history.epochs and name not in history:
                raise ArgumentError(f"The resumed run had no term {name!r}. Use the same loss.")
            if name in self._metrics or name.startswith("val_"):
                raise ArgumentError(f"A term of the loss cannot be called {name!r}. Rename it.")

    def _checked(self, validation: Any) -> tuple[Any, Any]:
        """The pair as the model takes it. A misfit shows now, before any training."""
        steps, what = self._steps, "validation features and targets"
        is_pair = isinstance(validation, list | tuple) and len(validation) == 2
        if not steps.has_targets and not (is_pair and validation[1] is None):
            validation = validation, None
        elif not is_pair:
            raise ArgumentError(f"validation is a pair (x, y), not {validation!r:.60}.")
        x, y = (in_order(*pair, what) for pair in zip(validation, steps.columns, strict=True))
        x, y = paired(x, y, steps.dtype, steps.several, what)
        x = _laid_out_as(steps.x, x, "x")
        y = _laid_out_as(steps.y, y, "y") if steps.has_targets else x
        self._trial_loss(x, y, slice(2))
        for name, data in ("x", x), ("y", y):  # a model may well expect gaps in its data
            rows, dtype = rows_not_finite(data)
            some = [*rows[:64], *range(min(row_count(x), 2))]
            if len(rows) and not np.isfinite(self._trial_loss(x, y, some)).all():
                raise ArgumentError(
                    f"Row {rows[0]} of the validation {name} is not finite in {dtype}, and so "
                    "neither is val_loss. Clean it, or leave it out."
                )
        return x, y

    @quiet
    def _trial_loss(self, x: Any, y: Any, rows: Any) -> np.ndarray:
        with no_grad(), preserved_random_state(), evaluating():
            loss_of = self._steps.scorer(self._steps.loss_fn)
            return loss_of(self._steps.forward(rows_of(x, rows)), rows_of(y, rows))["loss"].numpy()

    def measure(self) -> dict[str, float]:
        results: dict[str, float] = {}
        with no_grad(), evaluating():
            for prefix, (x, y) in self._parts.items():
                scores = {"loss": self._steps.loss_fn} if prefix else {}
                scores |= {
                    n: self._accuracy(y) if f is accuracy else f for n, f in self._metrics.items()
                }
                scores = {name: self._steps.scorer(f) for name, f in scores.items()}
                found = {} if self._steps.each else self._in_pieces(x, y, scores)
                if whole := {name: f for name, f in scores.items() if name not in found}:
                    found |= _scored(whole, predict(self._steps.forward, x), y, self._steps.each)
                results |= {prefix + name: score for name, score in found.items()}
        return results

    def _accuracy(self, y: Tensor) -> Metric:
        """The loss has shown whether outputs are logits, and all of `y` what they stand for."""
        threshold = 0.0 if self._steps.outputs.are_logits else None

        def score(prediction: Any, target: Tensor) -> float:
            if is_yes_or_no((len(y), *as_tensor(prediction).shape[1:]), y._value):
                return share_of_answers(prediction, target, threshold)
            return accuracy(prediction, target, threshold=threshold)

        return score

    def _in_pieces(self, x: Any, y: Any, scores: dict[str, Metric]) -> dict[str, float]:
        """For predictions too large to hold: the scores that prove to be a mean or a sum."""
        count, width = row_count(x), self._steps.outputs.width
        parts = pieces(count, max(_PIECE // width, 1))
        if count * width <= _ALL_AT_ONCE or len(parts) < 2:
            return {}
        if not keeps_rows_apart(self._steps.forward, x):
            return {}
        alone, together, last = [], [], None
        for rows in parts:
            prediction = predict(self._steps.forward, rows_of(x, rows))
            alone.append(_scored(scores, prediction, rows_of(y, rows)))
            if last is not None:
                both = joined([last[0], prediction], rows.start - last[1])
                together.append(_scored(scores, both, rows_of(y, slice(last[1], rows.stop))))
            last = prediction, rows.start
        sizes = np.array([len(range(count)[rows]) for rows in parts])
        noise = np.finfo(self._steps.dtype).eps
        totals = {
            name: _total([s[name] for s in alone], [s[name] for s in together], sizes, noise)
            for name in alone[0]
        }
        if any(total is None and name not in scores for name, total in totals.items()):
            del totals["loss"]  # so that it is worked out whole, with its terms
        return {name: total for name, total in totals.items() if total is not None}


def _laid_out_as(training: Any, validation: Any, name: str) -> Any:
    """With the nesting of the training data, and with floats where that has them."""
    models, structure = flatten(training)
    parts = leaves_as(structure, validation)
    if parts is None or not all(isinstance(part, Tensor) for part in parts):
        raise ShapeError(f"The validation {name} must have the same parts as the training {name}.")
    pairs = zip(parts, models, strict=True)
    is_cast = name == "x"
    return unflatten(
        structure, [x.astype(m.dtype) if is_cast and m.dtype.kind == "f" else x for x, m in pairs]
    )


def _scored(scores: dict[str, Metric], prediction: Any, y: Any, each: Shape = ()) -> dict[str, Any]:
    """Each score, and after the loss its terms."""
    results = {}
    for name, score in scores.items():
        # Copies, since a score may change them in place.
        terms = score(
            *map_leaves(lambda x: x.copy() if isinstance(x, Tensor) else x, (prediction, y))
        )
        for key, term in (terms if name == "loss" else {name: terms["loss"]}).items():
            if term.size != math.prod(each):
                raise ShapeError(f"{key} must be one number, not of shape {term.shape}.")
            results[key] = term.numpy().astype(float).reshape(each)[()]
    return results


@quiet
def _total(alone: Any, together: Any, sizes: np.ndarray, noise: Any) -> float | None:
    """The score of all the pieces, if that of each two neighbours is their mean, or their sum."""
    alone = np.array(alone)
    weighted, tolerance = alone * sizes, 30 * float(noise)
    means = (weighted[:-1] + weighted[1:]) / (sizes[:-1] + sizes[1:])
    if np.allclose(together, means, tolerance, 0, equal_nan=True):
        return float(weighted.sum() / sizes.sum())
    if np.allclose(together, alone[:-1] + alone[1:], tolerance, 0, equal_nan=True):
        return float(alone.sum())
    return None
