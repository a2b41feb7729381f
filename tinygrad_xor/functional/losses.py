"""Loss functions, with PyTorch's names and numbers. Each checks its targets."""

from typing import Any

import numpy as np

from ..autograd.mode import is_tracing
from ..autograd.tensor import Tensor, as_float, as_tensor, recall_logits
from ..errors import ArgumentError, ShapeError
from ..numpy_api.table import cast, roomy
from ..ops import activations, arithmetic, logic, reductions
from ..ops import losses as ops
from ..ops.op import quiet, require
from .functions import also_for_values, one_hot

IGNORED = -100  # the label that is skipped by default


def _reduce(losses: Tensor, reduction: str) -> Tensor:
    if not isinstance(reduction, str) or reduction not in ("mean", "sum", "none"):
        raise ArgumentError(f"reduction is 'mean', 'sum' or 'none', not {reduction!r}.")
    if reduction == "none" or losses.ndim == 0:
        return losses
    if losses.dtype.char == "e":  # float16 needs the methods' care
        return losses.mean() if reduction == "mean" else losses.sum()
    op = reductions.mean if reduction == "mean" else reductions.total
    return op(losses, axis=tuple(range(losses.ndim)), keepdims=False)


def _is_plain_mean(prediction: Tensor, reduction: Any) -> bool:
    """Whether one op can take the loss and its mean together."""
    array = prediction._value
    return (
        isinstance(reduction, str)
        and reduction == "mean"
        and array.ndim > 0
        and array.dtype.char != "e"
    )


def _matched(prediction: Any, target: Any) -> tuple[Tensor, Tensor]:
    prediction = as_float(prediction)
    target = as_float(target, prediction._value.dtype)
    if prediction._value.shape != target._value.shape:
        raise ShapeError(
            f"The prediction has shape {prediction.shape} but the target has shape {target.shape}. "
            "Broadcasting would compare the wrong pairs: reshape the target to match."
        )
    return prediction, target


def _check_probabilities(p: Tensor, message: str) -> None:
    p = p.detach()
    require((p >= 0) & (p <= 1), p, message=message)


@also_for_values
def mse_loss(prediction: Any, target: Any, reduction: str = "mean") -> Tensor:
    """The squared error, `(prediction - target)²`.

    >>> tx.mse_loss([1, 2], [0, 0])
    Tensor(2.5)
    """
    y, t = _matched(prediction, target)
    if _is_plain_mean(y, reduction):
        return ops.mean_squared_error(y, t)
    if y.dtype.char == t.dtype.char == "e":  # a square of float16 overflows from 256 up
        return _reduce(ops.squared_error(roomy(y), roomy(t)), reduction).astype(y.dtype)
    return _reduce(ops.squared_error(y, t), reduction)


@also_for_values
def l1_loss(prediction: Any, target: Any, reduction: str = "mean") -> Tensor:
    """The absolute error.

    >>> tx.l1_loss([1, -2], [0, 0])
    Tensor(1.5)
    """
    return _reduce(abs(arithmetic.subtract(*_matched(prediction, target))), reduction)


@also_for_values
def huber_loss(prediction: Any, target: Any, reduction: str = "mean", delta: float = 1.0) -> Tensor:
    """Half the squared error up to `delta`, and a straight line beyond.

    >>> tx.huber_loss([0.5, 3], [0, 0], reduction="none")
    Tensor([0.125, 2.5  ])
    """
    if not delta > 0:
        raise ArgumentError(f"delta must be above 0, not {delta}.")
    return _reduce(ops.huber(*_matched(prediction, target), delta=float(delta)), reduction)


_BAD_TARGET = "A binary target must be from 0 to 1, not {}. For labels -1 and 1, use (t + 1) / 2."


def _weighted(losses: Tensor, weight: Any) -> Tensor:
    if weight is None:
        return losses
    return _times(np.broadcast_to(cast(as_tensor(weight), losses.dtype), losses.shape), losses)


_times = quiet(arithmetic.times)


@also_for_values
def binary_cross_entropy(
    prediction: Any, target: Any, reduction: str = "mean", *, weight: Any = None
) -> Tensor:
    """`-t log(y) - (1 - t) log(1 - y)`. After a sigmoid, it is exact for any logit.

    >>> tx.binary_cross_entropy(tx.sigmoid(60.0), 0)
    Tensor(60.)
    """
    y, t = _matched(prediction, target)
    _check_probabilities(t, _BAD_TARGET)
    if y.logits is None:
        losses = _of_probabilities(y, t)
    elif y.logits.is_whole:
        losses = ops.sigmoid_cross_entropy(y, t, recall_logits(y.logits))
    else:
        z = recall_logits(y.logits)
        is_plain = np.isnan(z)
        exact = ops.sigmoid_cross_entropy(y, t, logic.where(is_plain, 0.0, z))
        losses = logic.where(is_plain, _of_probabilities(logic.where(is_plain, y, 0.5), t), exact)
    return _reduce(_weighted(losses, weight), reduction)


def _of_probabilities(y: Tensor, t: Tensor) -> Tensor:
    message = "A probability must be from 0 to 1, not {}. Apply a sigmoid to the prediction first."
    require(~((y.detach() < 0) | (y.detach() > 1)), y, message=message)  # a NaN just flows on
    return ops.binary_cross_entropy(y, t)


@also_for_values
def binary_cross_entropy_with_logits(
    prediction: Any,
    target: Any,
    reduction: str = "mean",
    *,
    weight: Any = None,
    pos_weight: Any = None,
) -> Tensor:
    """Binary cross-entropy of `sigmoid(prediction)`. `pos_weight` scales the positive term.

    >>> tx.binary_cross_entropy_with_logits(-60.0, 1)
    Tensor(60.)
    """
    z, t = _matched(prediction, target)
    _check_probabilities(t, _BAD_TARGET)
    if pos_weight is None:
        losses = ops.logit_cross_entropy(z, t)
    else:
        positive = _weighted(_times(t, activations.softplus(-z)), pos_weight)
        losses = positive + _times(1 - t, activations.softplus(z))
    return _reduce(_weighted(losses, weight), reduction)


def _class_loss(
    per_row: Any,
    scores: Any,
    target: Any,
    reduction: str,
    weight: Any,
    smoothing: float,
    ignored: int,
) -> Tensor:
    """Turn any target into weighted rows of probabilities, and score each row against them."""
    scores, target = as_float(scores), as_tensor(target)
    if scores.ndim == 0:
        raise ShapeError("A loss over classes needs a score for each class, not a single number.")
    axis = min(scores.ndim - 1, 1)  # as in PyTorch
    classes, label_shape = scores.shape[axis], scores.shape[:axis] + scores.shape[axis + 1 :]
    counts: Any = None  # whether each row does, if some may not
    if target.shape == label_shape:
        counts = target != ignored if _may_hold(target, ignored) else None
        labels = target if counts is None else np.where(counts, target, 0)
        rows: Any = one_hot(labels, classes, scores.dtype)
        rows = rows if scores.ndim <= 2 else np.moveaxis(rows, -1, axis)
    elif target.shape == scores.shape:
        rows = as_float(target, scores.dtype)
        _check_probabilities(rows, "A target probability must be from 0 to 1, not {}.")
    else:
        raise ShapeError(
            f"Scores of shape {scores.shape}, with the classes along axis {axis}, need labels of "
            f"shape {label_shape} or probabilities of shape {scores.shape}, not {target.shape}."
        )
    smooth = rows * (1 - smoothing) + smoothing / classes if smoothing else rows
    if weight is not None:
        weight = as_tensor(weight).astype(scores.dtype)
        if weight.shape != (classes,):
            raise ShapeError(
                f"Give one weight for each of the {classes} classes, not {weight.shape}."
            )
        weight = weight.reshape(classes, *[1] * (scores.ndim - axis - 1))
    losses = per_row(scores, smooth if weight is None else smooth * weight, axis=(axis,))
    losses = losses if counts is None else logic.where(counts, losses, 0)
    is_mean = isinstance(reduction, str) and reduction == "mean"
    if not is_mean or target.shape != label_shape or (weight is counts is None):
        return _reduce(losses, reduction)
    shares = counts if weight is None else (rows * weight).sum(axis)
    shares = shares if weight is None or counts is None else np.where(counts, shares, 0)
    return (roomy(losses).sum() / shares.sum(dtype=roomy(losses).dtype)).astype(losses.dtype)


def _may_hold(labels: Tensor, ignored: int) -> bool:
    """A trace must allow for later labels. Otherwise the graph shows no step that is not needed."""
    if isinstance(ignored, bool) or not isinstance(ignored, int | np.integer):
        raise ArgumentError(f"ignore_index is a label, such as -100, not {ignored!r}.")
    if is_tracing():
        return ignored >= 0 or labels.dtype.kind in "if"
    return bool(np.count_nonzero(labels._value == ignored))


@also_for_values
def cross_entropy(
    prediction: Any,
    target: Any,
    reduction: str = "mean",
    *,
    weight: Any = None,
    ignore_index: int = IGNORED,
    label_smoothing: float = 0.0,
) -> Tensor:
    """Cross-entropy of `softmax(prediction)` against class labels or rows of probabilities.

    A row whose label is `ignore_index` has no loss, and does not count in the mean.

    >>> tx.cross_entropy([[0, 1000]], [0])
    Tensor(1000.)
    """
    if not 0 <= label_smoothing <= 1:
        raise ArgumentError(f"label_smoothing must be from 0 to 1, not {label_smoothing}.")
    scores, target = as_float(prediction), as_tensor(target)
    is_plain = weight is None and not label_smoothing and _is_plain_mean(scores, reduction)
    are_labels = target.dtype.kind in "iu" and target.shape == scores.shape[:-1]
    is_fused = is_plain and are_labels and scores.ndim == 2 and not is_tracing()  # as a trace is
    if is_fused and not _may_hold(target, ignore_index):
        return ops.label_cross_entropy(scores, target)
    options = reduction, weight, label_smoothing, ignore_index
    return _class_loss(ops.cross_entropy, scores, target, *options)


@also_for_values
def nll_loss(
    prediction: Any,
    target: Any,
    reduction: str = "mean",
    *,
    weight: Any = None,
    ignore_index: int = IGNORED,
) -> Tensor:
    """Minus the log-probability of the right class. The prediction comes from `log_softmax`.

    >>> tx.nll_loss([[-0.25, -1.5]], [1])
    Tensor(1.5)
    """

    def per_row(scores: Tensor, rows: Tensor, axis: tuple[int]) -> Tensor:
        return -_times(rows, scores).sum(axis)

    return _class_loss(per_row, prediction, target, reduction, weight, 0, ignore_index)
